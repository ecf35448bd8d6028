"""From what a caller passes to `Model.encode` to the squares that the network takes."""

import math
from pathlib import Path

import numpy as np

from retrieval.data.images import read_header, read_image, read_square, squash
from retrieval.errors import InputError

Picture = str | Path | np.ndarray
Frame = tuple[float, float, float, float]  # x0, y0, x1, y1 of the part of the image that a square shows


def square_of(picture: Picture, side: int, box: np.ndarray | None = None) -> tuple[np.ndarray, Frame]:
    """The picture, or a box of it in pixels, as (side, side, 3) uint8."""
    if isinstance(picture, str | Path):
        if box is None:
            square, (width, height) = read_square(picture, side)
            return square, (0, 0, width, height)
        size = read_header(picture)[0]
        frame = _inside(box, size)
        # Decode only as finely as the box needs.
        shrink = min(1, side / min(frame[2] - frame[0], frame[3] - frame[1]))
        pixels = read_image(picture, math.ceil(max(size) * shrink))
    else:
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise InputError(
                "An image must be a path or a (height, width, 3) uint8 array, "
                f"not {pixels.shape} {pixels.dtype}."
            )
        size = pixels.shape[1], pixels.shape[0]
        if box is None and size == (side, side):
            return pixels, (0, 0, side, side)
        frame = (0, 0, *size) if box is None else _inside(box, size)
    scaled = np.array(frame) * np.tile(pixels.shape[1::-1], 2) / np.tile(size, 2)
    (x0, y0), (x1, y1) = np.floor(scaled[:2]).astype(int), np.ceil(scaled[2:]).astype(int)
    return squash(pixels[y0:y1, x0:x1], side), frame


def _inside(box: np.ndarray, size: tuple[int, int]) -> Frame:
    x0, y0, x1, y1 = np.clip(box, 0, np.tile(size, 2)).tolist()
    if not (x0 < x1 and y0 < y1):
        raise InputError(
            f"The box {box.tolist()} holds nothing of a {size[0]} x {size[1]} image. "
            "Give x0, y0, x1, y1 in pixels, with x0 < x1 and y0 < y1."
        )
    return x0, y0, x1, y1
