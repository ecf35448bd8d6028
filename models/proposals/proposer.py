"""The module that turns a batch of images into ranked boxes."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from retrieval.errors import InputError
from retrieval.models.proposals import grid, heuristic
from retrieval.models.proposals.boxes import take
from retrieval.models.proposals.kernels import kernels_for
from retrieval.models.proposals.pixels import resize

METHODS = ("heuristic", "grid")
REVISION = 1  # raise it with any change of code that moves boxes: caches and collections are keyed by it
CUDA_GROUP = 32


class Proposer(nn.Module):
    """Up to `n` boxes for each image, best first. Deterministic, with no parameters and no state."""

    def __init__(self, n: int = 100, method: str = "heuristic") -> None:
        super().__init__()
        if method not in METHODS:
            raise InputError(f"The proposal method must be one of {', '.join(METHODS)}, not {method!r}.")
        self.n, self.method = n, method
        self.fingerprint = hashlib.sha256(f"{REVISION} {method} {n}".encode()).hexdigest()[:16]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 3, H, W) uint8 gives boxes (batch, n, 4) as fractions, and valid (batch, n).

        The first box is always valid. Padding is the whole image.
        """
        boxes, valid = in_groups(self._propose, pixels)
        return boxes, valid

    def _propose(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if self.method == "grid":
            boxes, scores = (part.expand(len(pixels), *part.shape) for part in grid.windows(pixels.device))
            fade = grid.FADE
        else:
            boxes, scores, *_ = heuristic.heuristic_candidates(resize(pixels), self.n)
            fade = heuristic.FADE
        whole = (torch.arange(4, device=pixels.device) // 2).float().expand(len(pixels), 1, 4)
        boxes = torch.cat([boxes, whole], 1)
        scores = torch.cat([scores, scores.amax(1, keepdim=True) / 2 + 1e-6], 1)
        chosen = kernels_for(boxes).select(boxes, scores, self.n, *fade)
        return take(boxes, chosen % boxes.shape[1]), chosen >= 0


def in_groups(function: Callable[[Tensor], tuple[Tensor, ...]], pixels: Tensor) -> list[Tensor]:
    """Apply a batched function to groups of a fixed size, so that rounding cannot depend on the batch."""

    def run(group: Tensor) -> tuple[Tensor, ...]:
        with torch.no_grad(), torch.autocast(group.device.type, enabled=False):
            return function(group)

    if pixels.is_cuda and find_spec("triton"):
        filler = pixels[:1].expand(-len(pixels) % CUDA_GROUP, -1, -1, -1)
        results = [run(group) for group in torch.cat([pixels, filler]).split(CUDA_GROUP)]
    else:
        images, threads = pixels.cpu().split(1), torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with ThreadPoolExecutor(threads) as pool:
                results = list((pool.map if min(threads, len(images)) > 1 else map)(run, images))
        finally:
            torch.set_num_threads(threads)
    return [torch.cat(parts)[: len(pixels)].to(pixels.device) for parts in zip(*results, strict=True)]
