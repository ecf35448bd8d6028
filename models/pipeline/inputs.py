"""From what a caller passes to `Model.encode` to the squares that the network takes. No torch."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retrieval.data.images import ImageError, opened, squash
from retrieval.errors import InputError

Picture = str | Path | np.ndarray
Frame = tuple[float, float, float, float]  # x0, y0, x1, y1 of the part of the image that a square shows


class Crop(NamedTuple):
    picture: Picture
    box: np.ndarray  # in pixels


class Read(NamedTuple):
    """A picture that has been read."""

    frame: Frame | None  # None if its digest was known, so that it was not decoded
    digest: str = ""  # of a whole file
    taken: str | None = None  # when, or "NaT", for a whole file that was decoded
    fingerprint: bytes | None = None  # of its pixels, likewise

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height of a whole picture that was decoded."""
        assert self.frame is not None
        return int(self.frame[2]), int(self.frame[3])


@dataclass(frozen=True)
class Reader:
    """Makes squares of `side` pixels, except of files whose digest is `known`. It is sent to workers."""

    side: int
    known: Container[str] = ()

    def __call__(self, pictures: Sequence[Picture | Crop], squares: np.ndarray) -> list[Read | ImageError]:
        """Write each picture into its row of the (pictures, side, side, 3) uint8 `squares`."""
        reads: list[Read | ImageError] = []
        for picture, square in zip(pictures, squares, strict=True):
            try:
                reads.append(self._read(picture, square))
            except ImageError as error:
                reads.append(error)
        return reads

    def _read(self, picture: Picture | Crop, square: np.ndarray) -> Read:
        if not isinstance(picture, str | Path):
            whole, box = picture if isinstance(picture, Crop) else (picture, None)
            square[:], frame = _square_of(whole, box, self.side)
            return Read(frame)
        with opened(picture, whole=True) as file:
            if (digest := file.digest()) in self.known:
                return Read(None, digest)
            return Read((0, 0, *file.header()[0]), digest, file.taken(), file.square_into(square))


def _square_of(picture: Picture, box: np.ndarray | None, side: int) -> tuple[np.ndarray, Frame]:
    if isinstance(picture, str | Path):
        with opened(picture) as file:
            size = file.header()[0]
            frame = inside(box, size)
            # Decode only as finely as the box needs.
            shrink = min(1, side / min(frame[2] - frame[0], frame[3] - frame[1]))
            image = file.shrunk(math.ceil(max(size) * shrink))
            square = squash(image.crop(_covering(frame, size, image.size)), side)
            image.close()
            return square, frame
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"An image must be a path or a (height, width, 3) uint8 array, not {pixels.shape} {pixels.dtype}."
        )
    size = pixels.shape[1], pixels.shape[0]
    if box is None and size == (side, side):
        return pixels, (0, 0, side, side)
    x0, y0, x1, y1 = _covering(frame := inside(box, size), size, size)
    return squash(pixels[y0:y1, x0:x1], side), frame


def _covering(frame: Frame, size: tuple[int, int], shrunk: tuple[int, int]) -> tuple[int, int, int, int]:
    """The whole pixels that a frame touches in a picture of `size` that has been shrunk."""
    x0, y0, x1, y1 = np.array(frame) * np.tile(shrunk, 2) / np.tile(size, 2)
    return math.floor(x0), math.floor(y0), min(math.ceil(x1), shrunk[0]), min(math.ceil(y1), shrunk[1])


def inside(box: np.ndarray | None, size: tuple[int, int]) -> Frame:
    if box is None:
        return 0, 0, *size
    x0, y0, x1, y1 = np.clip(box, 0, np.tile(size, 2)).tolist()
    if not (x0 < x1 and y0 < y1):
        raise InputError(
            f"The box {box.tolist()} holds nothing of a {size[0]} x {size[1]} image. "
            "Give x0, y0, x1, y1 in pixels, with x0 < x1 and y0 < y1."
        )
    return x0, y0, x1, y1
