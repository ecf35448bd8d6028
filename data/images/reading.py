"""From a file to its pixels, its size and its digest."""

import ctypes
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from retrieval.data.images import jpeg
from retrieval.data.images.budget import DECODING
from retrieval.data.images.colour import in_srgb, is_srgb, opaque
from retrieval.data.images.dates import time_within
from retrieval.data.images.errors import ImageError, explained
from retrieval.data.images.fingerprints import fingerprint_of
from retrieval.data.images.formats import START, open_image
from retrieval.data.images.sidecars import raw_orientation
from retrieval.errors import InputError

READ_WHOLE = 2**24  # A file of up to this many bytes is read in one piece, and opened without waiting.
BYTES_A_PIXEL = 12  # that decoding may take: the picture, and two copies on its way to RGB
FILE_COPIES = 3  # that a decoder may hold of a file, as its metadata can be all of it
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# glibc keeps Pillow's freed blocks for the thread that had them, so every thread would hold a picture.
TRIMMED_PIXELS = 2**22
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: str | Path, max_side: int | None = None) -> np.ndarray:
    """Read (height, width, 3) uint8. `max_side` shrinks a larger picture, and decodes it faster."""
    if max_side is not None and max_side < 1:
        raise InputError(f"max_side must be at least 1, not {max_side}.")
    with opened(path) as picture:
        return np.array(picture.shrunk(max_side))


def read_square(path: str | Path, side: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Read (side, side, 3) uint8, squashed, and the (width, height) of the upright full-size picture."""
    with opened(path) as picture:
        return picture.square(side)


def squash(pixels: np.ndarray | Image.Image, side: int) -> np.ndarray:
    """Resample an image, or (height, width, 3) uint8, to a square, as `read_square` does."""
    return np.array(
        _resize(Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels, (side, side))
    )


def read_header(path: str | Path) -> tuple[tuple[int, int], int]:
    """The upright (width, height) and the EXIF orientation, without decoding."""
    with opened(path) as picture:
        return picture.header()


def content_digest(path: str | Path) -> str:
    """Sixteen hex digits of the file's bytes. The last changes if a sidecar turns the picture."""
    if raw_orientation(path):
        with opened(path) as picture:
            return picture.digest()
    with _file(path) as file:
        return _digest(file)


class OpenPicture:
    """A file whose header has been read. It can be decoded once."""

    def __init__(self, file: BinaryIO, path: str | Path, start: bytes, length: int, held: ExitStack) -> None:
        self._file, self._path, self._start, self._length, self._held = file, path, start, length, held
        if length > READ_WHOLE:
            held.enter_context(DECODING.holding(FILE_COPIES * length))
        self._image = open_image(file, path, start)
        self._own_orientation = _orientation(self._image)
        self._orientation = (self._image.format == "RAW" and raw_orientation(path)) or self._own_orientation

    def taken(self) -> str:
        """When, by the file's own metadata, or "NaT". Ask before decoding."""
        return time_within(self._image)

    def digest(self) -> str:
        """The same as `content_digest`. Ask before decoding."""
        position = self._file.tell()
        self._file.seek(0)
        digest = _digest(self._file)
        self._file.seek(position)
        return f"{int(digest, 16) ^ self._own_orientation ^ self._orientation:016x}"

    def header(self) -> tuple[tuple[int, int], int]:
        image = self._image
        # Pillow already reports a TIFF's upright size.
        turned = self._orientation > 4 and image.format != "TIFF"
        return ((image.height, image.width) if turned else image.size), self._orientation

    @property
    def format(self) -> str | None:
        """As Pillow names it, or RAW."""
        return self._image.format

    def is_plain(self) -> bool:
        """Whether any program reads it as we do: an upright sRGB JPEG or PNG, with nothing after its end."""
        ending, image = _ENDINGS.get(self.format or ""), self._image
        if not ending or self._orientation != 1 or getattr(image, "is_animated", False):
            return False
        position = self._file.tell()
        self._file.seek(self._length - len(ending))
        is_whole = self._file.read() == ending
        self._file.seek(position)
        return is_whole and is_srgb(image)

    def square(self, side: int) -> tuple[np.ndarray, tuple[int, int]]:
        size = self.header()[0]
        return np.array(self._turned(self._decode((side, side)))), size

    def square_into(self, square: np.ndarray) -> bytes:
        """Fill (side, side, 3) uint8 with the pixels that `square` gives, and give their fingerprint."""
        size, image = self._image.size, self._decode((len(square), len(square)))
        square[:] = np.frombuffer(self._turned(image).tobytes(), np.uint8).reshape(square.shape)
        return fingerprint_of(image, size)

    def shrunk(self, max_side: int | None) -> Image.Image:
        width, height = self._image.size
        scale = 1.0 if max_side is None else min(1.0, max_side / max(width, height))
        return self._turned(self._decode((max(1, round(width * scale)), max(1, round(height * scale)))))

    def _turned(self, image: Image.Image) -> Image.Image:
        """Pillow turns a TIFF itself."""
        turn = None if self._image.format == "TIFF" else _TURNS.get(self._orientation)
        return image if turn is None else image.transpose(turn)

    def _make_room(self, size: tuple[int, int]) -> tuple[float, float, float, float] | None:
        """Wait for the memory to decode in, and keep it until the file is closed. Gives the draft's box."""
        pixels, drafted = self._image.width * self._image.height, self._image.draft(None, size)
        if not self._image.info.get("progressive"):  # Such a JPEG is held whole, however small its draft.
            pixels = self._image.width * self._image.height
        if is_large := self._length > READ_WHOLE:  # Two that waited with a part of the budget could deadlock.
            del self._image
            self._held.close()
        self._held.enter_context(DECODING.holding(BYTES_A_PIXEL * pixels + FILE_COPIES * self._length))
        if pixels > TRIMMED_PIXELS and _trim:
            self._held.callback(_trim, 0)
        if is_large:
            self._image = open_image(self._file, self._path, self._start)
            self._image.draft(None, size)
        self._held.callback(self._image.close)
        return drafted[1] if drafted else None

    def _decode(self, size: tuple[int, int]) -> Image.Image:
        """RGB at `size`, and not yet turned."""
        box, image = self._make_room(size), self._image
        try:
            image.load()
        except OSError as error:
            if error.errno or image.format != "JPEG" or image.info.get("progressive"):
                raise
            image = jpeg.without_trailer(self._file)
            image.draft(None, size)
            image.load()
        info, image = image.info, opaque(image)
        return in_srgb(image if image.size == size else _resize(image, size, box), info)


def _digest(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def _file(path: str | Path) -> Iterator[BufferedReader]:
    try:
        # Opening a pipe would wait for ever.
        if not Path(path).is_file() and Path(path).exists():
            raise ImageError(path, "not_an_image", "it is a folder or a special file, not a picture")
        with Path(path).open("rb") as file:
            yield file
    except FileNotFoundError:
        raise ImageError(path, "missing_image", "there is no such file") from None
    except OSError as error:
        raise ImageError(path, "unreadable", f"it cannot be read ({error.strerror})") from None


@contextmanager
def opened(path: str | Path, whole: bool = False) -> Iterator[OpenPicture]:
    """Open a picture within the pixel limit, and turn whatever decoding it raises into an ImageError.

    `whole` first copies a file of ordinary size to memory, so that its digest and pixels take one read.
    """
    with _file(path) as stored, ExitStack() as held:
        length = os.fstat(stored.fileno()).st_size
        file = BytesIO(stored.read()) if whole and length <= READ_WHOLE else stored
        with explained(path, start := file.read(START)):
            yield OpenPicture(file, path, start, length, held)


def _orientation(image: Image.Image) -> int:
    """By EXIF, or else by XMP. Tags that cannot be read are ignored."""
    with suppress(Exception):
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _TURNS:
            return int(orientation)
    return 1


def _resize(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3.0)
