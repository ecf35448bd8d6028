"""Proposals for one photograph, as NumPy arrays in its own pixels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from retrieval.data.images import read_image
from retrieval.errors import InputError
from retrieval.models.proposals.proposer import Proposer

Picture = np.ndarray | str | Path


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Proposals with their segments. Masks are made on request, since each is as large as the image."""

    boxes: np.ndarray  # (n, 4), in pixels
    seeds: np.ndarray  # (seeds, 2): x, y in pixels, best first
    members: np.ndarray  # (n, superpixels) bool
    labels: np.ndarray  # each pixel's superpixel, at the working size
    shape: tuple[int, int]  # the image's height and width

    def superpixels(self, shape: tuple[int, int] | None = None) -> np.ndarray:
        """Each pixel's superpixel, at the image's (height, width) or at another."""
        return _stretch(self.labels, shape or self.shape)

    def mask(self, index: int, shape: tuple[int, int] | None = None) -> np.ndarray:
        """The segment of one proposal, cut to its box and never empty: (height, width) bool."""
        shape = shape or self.shape
        x0, y0, x1, y1 = self.boxes[index] * np.tile(np.divide(shape, self.shape)[::-1], 2)
        window = slice(int(y0), int(np.ceil(y1))), slice(int(x0), int(np.ceil(x1)))
        inside = _stretch(self.members[index][self.labels], shape)[window]
        mask = np.zeros(shape, bool)
        mask[window] = inside if inside.any() else True
        return mask


def propose(
    image: Picture, n: int = 100, method: str = "learned", weights: str | Path | None = None
) -> np.ndarray:
    """Up to `n` boxes x0, y0, x1, y1 in pixels, best first, for a path or (height, width, 3) uint8 RGB."""
    proposer, pixels = Proposer(n, method, weights), _as_batch(image)
    boxes, valid = proposer(pixels)
    return _in_pixels(boxes.numpy()[valid.numpy()], pixels)


def segment(
    image: Picture, n: int = 100, method: str = "learned", weights: str | Path | None = None
) -> Segmentation:
    """The boxes of `propose`, with their masks and the superpixels and seeds behind them."""
    proposer, pixels = Proposer(n, method, weights), _as_batch(image)
    boxes, valid, members, labels, seeds = (part[0].numpy() for part in proposer.segments(pixels))
    shape = pixels.shape[2], pixels.shape[3]
    return Segmentation(
        _in_pixels(boxes[valid], pixels), _in_pixels(seeds, pixels), members[valid], labels, shape
    )


def _as_batch(image: Picture) -> torch.Tensor:
    pixels = read_image(image) if isinstance(image, str | Path) else np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"An image must be a path or a non-empty (height, width, 3) uint8 RGB array, "
            f"not {pixels.shape} {pixels.dtype}."
        )
    if not pixels.flags.writeable or min(pixels.strides) < 0:  # torch can share neither
        pixels = pixels.copy()
    return torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)


def _in_pixels(fractions: np.ndarray, pixels: torch.Tensor) -> np.ndarray:
    return fractions * np.resize(np.array(pixels.shape[:1:-1], np.float32), fractions.shape[1])


def _stretch(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape, shape, strict=True)
    )
    return values[:, columns][rows]
