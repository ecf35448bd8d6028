"""Search over binary codes. Nothing here imports torch."""
