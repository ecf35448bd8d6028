"""The module that turns a batch of images into ranked boxes."""

import hashlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from retrieval.common import devices
from retrieval.common.threads import default_threads
from retrieval.errors import InputError
from retrieval.models.proposals import grid, heuristic, learned
from retrieval.models.proposals.boxes import areas, iou, take
from retrieval.models.proposals.geodesic import Candidates, critical_sets
from retrieval.models.proposals.kernels import kernels_for
from retrieval.models.proposals.pixels import SIDE, resize
from retrieval.models.proposals.stored import SHIPPED, Weights, read_weights

METHODS = ("learned", "heuristic", "grid")
MOST_BOXES = 2000
FEW_BOXES = 128  # up to here every n draws on the same candidates, so a shorter list starts a longer one
REVISION = 1  # raise it with any change of code that moves boxes: the cache is keyed by it


class Segments(NamedTuple):
    """Boxes with their segments, which are sets of superpixels."""

    boxes: Tensor  # (batch, n, 4)
    valid: Tensor  # (batch, n)
    members: Tensor  # (batch, n, superpixels) bool
    labels: Tensor  # (batch, SIDE, SIDE): each pixel's superpixel
    seeds: Tensor  # (batch, seeds, 2): x, y as fractions, best first


class Proposer(nn.Module):
    """Up to `n` boxes for each image, best first. Deterministic, with no parameters and no state.

    `weights` names a file written by `retrieval train-proposals`, to use in place of the shipped one.
    """

    def __init__(
        self, n: int = 100, method: str = "learned", weights: str | Path | Weights | None = None
    ) -> None:
        super().__init__()
        if method not in METHODS:
            raise InputError(f"The proposal method must be one of {', '.join(METHODS)}, not {method!r}.")
        if not isinstance(n, int | np.integer) or not 1 <= n <= MOST_BOXES:
            raise InputError(
                f"The number of proposals must be a whole number from 1 to {MOST_BOXES}, not {n!r}."
            )
        if weights is not None and method != "learned":
            raise InputError(f"Only the learned proposal method takes weights, not {method!r}.")
        self.n, self.method = int(n), method
        # Kept out of the module tree, so that casts, optimisers and checkpoints never reach the weights.
        self.weights = weights if isinstance(weights, Weights) else None
        if method == "learned" and not isinstance(weights, Weights):
            self.weights = read_weights(Path(weights or SHIPPED))
        self.fingerprint = self.digest(REVISION)

    def digest(self, revision: int = 1) -> str:
        """Of the settings and the weights. Stored models hold it at revision 1, whatever the code's."""
        settings = f"{revision} {self.method} {self.n}" + (self.weights.digest if self.weights else "")
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    def extra_repr(self) -> str:
        return f"n={self.n}, method={self.method!r}"

    def forward(self, pixels: Tensor, threads: int | None = None) -> tuple[Tensor, Tensor]:
        """(batch, 3, H, W) uint8 gives boxes (batch, n, 4) as fractions, and valid (batch, n).

        The first box is always valid. Padding is the whole image. On the CPU, `threads` replaces torch's.
        """
        _check(pixels)
        if self.method == "grid":
            boxes, valid = (
                part.repeat_interleave(len(pixels), 0) for part in grid.windows(self.n, pixels.device)
            )
        else:
            boxes, valid = _in_groups(lambda group: self._choose(self._candidates(group)), pixels, threads)
        return boxes, valid

    def runs_on(self, device: torch.device) -> bool:
        """If not, a pipeline for that device calls `on_host` before it sends a batch there."""
        return self.method == "grid" or not devices.is_accelerator(device) or devices.has_triton(device)

    def on_host(self, pixels: Tensor, remaining: int = 0) -> list[Tensor]:
        """As a `Runner` would, with all the cores."""
        return list(self(pixels, default_threads()))

    def segments(self, pixels: Tensor) -> Segments:
        """The same boxes, each with the critical level set that fits it best."""
        _check(pixels)
        if self.method == "grid":
            raise InputError("Grid proposals have no superpixels or segments. Use learned or heuristic.")
        return Segments(*_in_groups(self._segments, pixels))

    def _candidates(self, pixels: Tensor) -> Candidates:
        many = self.n > FEW_BOXES
        if self.weights is None:
            return heuristic.heuristic_candidates(resize(pixels), many)
        return self.weights.on(pixels.device)(resize(pixels), many)

    def _choose(self, found: Candidates) -> tuple[Tensor, Tensor]:
        """Remove duplicates. The whole image is always on offer, since no level set can stand for it."""
        whole = (torch.arange(4, device=found.boxes.device) // 2).float().expand(len(found.boxes), 1, 4)
        boxes = torch.cat([found.boxes, whole], 1)
        rules = learned if self.method == "learned" else heuristic
        scores = torch.cat([found.scores, found.scores.amax(1, keepdim=True) * rules.WHOLE_IMAGE + 1e-12], 1)
        chosen = kernels_for(boxes).soft_nms(boxes, scores, self.n, *rules.SOFT_NMS)
        return take(boxes, chosen % boxes.shape[1]), chosen >= 0

    def _segments(self, pixels: Tensor) -> Segments:
        found = self._candidates(pixels)
        boxes, valid = self._choose(found)
        levels, superpixels = found.levels, found.superpixels
        maps = levels.signed[:, :, None]
        low, high = (level.view(*maps.shape[:2], -1) for level in (levels.low, levels.high))
        sets = critical_sets(maps.expand(*low.shape, -1), low, high).flatten(1, 2)
        # Scattered superpixels can have the right box too, so a set must also fill its box.
        filled = (sets * superpixels.areas[:, None]).sum(2) / (areas(levels.boxes) * SIDE**2 + 1)
        fits = iou(boxes[:, :, None], levels.boxes[:, None])
        best = (fits * filled.sqrt()[:, None]).argmax(2)
        # A box that no level set resembles, such as one smaller than a superpixel, is its own segment.
        members = take(sets, best) | (fits.gather(2, best[..., None]) < 0.3)
        return Segments(boxes, valid, members, superpixels.labels, take(superpixels.positions, found.seeds))


def _check(pixels: Tensor) -> None:
    if pixels.dtype != torch.uint8 or pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.numel():
        raise InputError(
            f"Proposals need non-empty (batch, 3, height, width) uint8 pixels, "
            f"not {tuple(pixels.shape)} {pixels.dtype}."
        )


def _in_groups(
    function: Callable[[Tensor], tuple[Tensor, ...]], pixels: Tensor, threads: int | None = None
) -> list[Tensor]:
    """Apply a batched function to groups of a fixed size, so that rounding cannot depend on the batch.

    On the CPU a group is one image on one thread, whose work then stays in the core's cache.
    """

    def run(group: Tensor) -> tuple[Tensor, ...]:
        with torch.inference_mode(), torch.autocast(group.device.type, enabled=False):
            return function(group)

    if pixels.is_cuda and devices.has_triton(pixels.device):
        size = devices.largest_batch(pixels.device)
        filler = pixels[:1].expand(-len(pixels) % size, -1, -1, -1)
        with devices.selected(pixels.device):
            results = [run(group) for group in torch.cat([pixels, filler]).split(size)]
    else:
        threads = threads or torch.get_num_threads()
        results = list(
            (map if threads == 1 else _serial_threads(threads, os.getpid()).map)(run, pixels.cpu().split(1))
        )
    return [torch.cat(parts)[: len(pixels)].to(pixels.device) for parts in zip(*results, strict=True)]


@cache
def _serial_threads(count: int, _process: int) -> ThreadPoolExecutor:
    """Lasting threads on which torch uses no others, so that no call has to change its caller's setting."""
    own, started = torch.get_num_threads(), threading.Barrier(count)
    pool = ThreadPoolExecutor(count, initializer=devices.use_threads, initargs=(1,))
    list(pool.map(lambda _: started.wait(), range(count)))
    torch.set_num_threads(own)  # torch also takes the latest setting for threads yet to start.
    return pool
