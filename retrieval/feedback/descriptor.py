"""The paper's 192-dimension descriptor: a histogram of colour and two of texture.

The paper gives only the sizes. Here colour is an 8 × 8 grid on CIELAB's a* and b*, and texture is
8 orientations × 8 strengths of Gabor response, once at a fine scale and once at a coarse one.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from retrieval.data.images import read_square, squash

SIDE = 128
CHROMA_EDGES = [-24, -10, -3, 2, 8, 18, 36]  # closer near grey, where most pixels lie
STRENGTH_EDGES = 0.12 * 2.0 ** np.arange(7)  # in units of L*
ORIENTATIONS = 8


def describe(images: Sequence[str | Path | np.ndarray]) -> np.ndarray:
    """(n, 192) float32 for paths or RGB uint8 arrays. Each of the three histograms sums to one."""
    squares = (squash(x, SIDE) if isinstance(x, np.ndarray) else read_square(x, SIDE)[0] for x in images)
    return np.array([_histograms(pixels) for pixels in squares], np.float32).reshape(-1, 192)


def _histograms(pixels: np.ndarray) -> np.ndarray:
    lightness, a, b = cv2.split(cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2Lab))
    coarse = cv2.pyrDown(cv2.pyrDown(lightness))
    bins = [8 * _levels(a, CHROMA_EDGES) + _levels(b, CHROMA_EDGES), _texture(lightness), _texture(coarse)]
    return np.concatenate([np.bincount(x.ravel(), minlength=64) / x.size for x in bins])


def _texture(lightness: np.ndarray) -> np.ndarray:
    """The bin of each pixel's response at each orientation."""
    strengths = [
        cv2.magnitude(cv2.filter2D(lightness, -1, even), cv2.filter2D(lightness, -1, odd))
        for even, odd in _gabor_pairs()
    ]
    orientations = np.arange(ORIENTATIONS, dtype=np.uint8)[:, None, None]
    return 8 * orientations + _levels(np.stack(strengths), STRENGTH_EDGES.tolist())


def _levels(values: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    return np.stack([values > edge for edge in edges]).sum(0, dtype=np.uint8)


@cache
def _gabor_pairs() -> np.ndarray:
    """(orientations, 2, 9, 9): filters in quadrature, of wavelength 4, that ignore flat areas."""
    angles = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
    filters = np.array(
        [[cv2.getGaborKernel((9, 9), 2, x, 4, 1, phase) for phase in (0, np.pi / 2)] for x in angles]
    )
    filters -= filters.mean((2, 3), keepdims=True)
    return (filters / np.abs(filters).sum((2, 3), keepdims=True)).astype(np.float32)
