"""Search over binary codes. Only the GPU modules import torch."""
