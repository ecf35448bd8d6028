"""Taking a batch from the host through a stage of the network, and its results back."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

# One batch is queued at a time, so the GPU holds one batch's activations however many threads feed it.
_QUEUEING = threading.Lock()


def stack_pixels(squares: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """(side, side, 3) uint8 arrays give (batch, 3, side, side) on the host, ready to be sent to `device`."""
    pixels = torch.empty(
        (len(squares), *squares[0].shape), dtype=torch.uint8, pin_memory=device.type == "cuda"
    )
    np.stack(squares, out=pixels.numpy())
    return pixels.permute(0, 3, 1, 2)


def run_on(device: torch.device, stage: Callable[..., Iterable[Tensor]], *inputs: Tensor) -> list[Tensor]:
    """`stage(*inputs)` on the device, from host tensors to host tensors.

    On a GPU the upload overlaps the batch before, and the one wait is for this batch's own results.
    """
    if device.type != "cuda":
        return list(stage(*inputs))
    computing, uploading = torch.cuda.current_stream(device), _upload_stream(device)
    pinned = [part.pin_memory() for part in inputs]
    with _QUEUEING, torch.cuda.device(device):  # A new thread starts on GPU 0, whichever is its rank's.
        with torch.cuda.stream(uploading):
            uploaded = [part.to(device, non_blocking=True) for part in pinned]
        computing.wait_stream(uploading)
        for part in uploaded:
            part.record_stream(computing)
        results = [part.to("cpu", non_blocking=True) for part in stage(*uploaded)]
        done = computing.record_event(torch.cuda.Event(blocking=True))
    done.synchronize()
    return [part.clone() for part in results]  # Callers keep them, and pinned memory is scarce.


@cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
