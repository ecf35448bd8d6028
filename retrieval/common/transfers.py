"""What differs on a GPU, where a launch and a wait cost more than the work in a small array."""

import numpy as np
import torch
from torch import Tensor

GPU_BLOCKS = 16  # of the processor's, in one launch


def moved(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on that device. An upload is queued, and waits for nothing."""
    if isinstance(values, np.ndarray):  # torch wants its arrays writable and in this machine's byte order
        values = torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))
    return values.to(device, non_blocking=device.type == "cuda")


def block_on(device: torch.device, block: int) -> int:
    """How much to take at once on that device, where a processor would take `block`."""
    return block * GPU_BLOCKS if device.type == "cuda" else block
