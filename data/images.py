"""The one image reader: upright 8-bit sRGB, first frame, transparency laid over white.

A file's content decides its format. The EXIF orientation is applied once; unreadable EXIF is ignored.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from retrieval.data import jpeg
from retrieval.data.budget import DECODING
from retrieval.data.colour import in_srgb, opaque
from retrieval.data.suffixes import RAW_SUFFIXES, UNSUPPORTED_SUFFIXES
from retrieval.errors import InputError

# glibc keeps freed blocks of up to 32 MB for the thread that had them, so every thread would hold a picture.
Image.core.set_block_size(2**26)
# Editors leave histories in a PNG that are far above Pillow's limit of 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 2**28

# A JPEG can be decoded at an eighth of its size; other formats must fit in memory whole.
MAX_JPEG_PIXELS = 250_000_000
MAX_PIXELS = 175_000_000
# Pillow's own limit is for the whole process, and below the 200 megapixels that some phones take.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS)
READ_WHOLE = 2**24  # A file of up to this many bytes is read in one piece.
BYTES_A_PIXEL = 12  # that decoding may take: the picture, and two copies on its way to RGB

# Naming the formats keeps Pillow from handing a file to an outside program, as it would for EPS.
_FORMATS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "HEIF")
_SIGNATURES = (jpeg.SIGNATURE, b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_RAW_START = re.compile(rb"II\*\0.{4}CR|.{4}ftypcrx|FUJIFILM|IIR[OS]|MMOR|IIU\0", re.DOTALL)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(InputError):
    """A file that gives no picture.

    `cause` is missing_image, unreadable, empty, sidecar, not_an_image, unsupported_format, truncated or
    too_large; `detail` says it in words.
    """

    def __init__(self, path: str | Path, cause: str, detail: str) -> None:
        super().__init__(str(path), cause, detail)  # All three, so that it survives a worker process.
        self.path, self.cause, self.detail = str(path), cause, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}."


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
    """The upright (width, height) and the EXIF orientation, without decoding where the format allows."""
    with opened(path) as picture:
        return picture.header()


def content_digest(path: str | Path) -> str:
    """Sixteen hex digits that depend on the file's bytes alone."""
    with _file(path) as file:
        return _digest(file)


class OpenPicture:
    """A file whose header has been read. It can be decoded once."""

    def __init__(self, file: BinaryIO, image: Image.Image, held: ExitStack) -> None:
        self._file, self._image, self._held = file, image, held
        self._is_counted = False

    def tags(self) -> Image.Exif:
        """A PNG's own method would decode it, to look for EXIF tags behind the pixels."""
        return Image.Image.getexif(self._image)

    def digest(self) -> str:
        """The same as `content_digest`. Ask before decoding."""
        position = self._file.tell()
        self._file.seek(0)
        digest = _digest(self._file)
        self._file.seek(position)
        return digest

    def header(self) -> tuple[tuple[int, int], int]:
        if self._image.format == "PNG":  # Its EXIF may follow the pixels, so Pillow decodes them.
            self._take_room(self._image.size)
        image, orientation = self._image, _orientation(self._image)
        # Pillow already reports a TIFF's upright size.
        turned = orientation > 4 and image.format != "TIFF"
        return ((image.height, image.width) if turned else image.size), orientation

    def square(self, side: int) -> tuple[np.ndarray, tuple[int, int]]:
        image, size = self._decode((side, side))
        return np.array(image), size

    def shrunk(self, max_side: int | None) -> Image.Image:
        image = self._image
        scale = 1.0 if max_side is None else min(1.0, max_side / max(image.size))
        return self._decode((max(1, round(image.width * scale)), max(1, round(image.height * scale))))[0]

    def _take_room(self, size: tuple[int, int]) -> None:
        """Wait for the memory to decode in, and keep it until the picture is closed."""
        if not self._is_counted:
            self._held.enter_context(DECODING.holding(BYTES_A_PIXEL * size[0] * size[1]))
            self._held.callback(self._image.close)
            self._is_counted = True

    def _decode(self, size: tuple[int, int]) -> tuple[Image.Image, tuple[int, int]]:
        """Upright RGB at `size`, which is given before turning, and the upright full size."""
        image = self._image
        width, height = image.size
        drafted = image.draft(None, size)
        # A progressive JPEG is held whole, however small its draft.
        self._take_room((width, height) if image.info.get("progressive") else image.size)
        try:
            image.load()
        except OSError:
            if image.format != "JPEG" or image.info.get("progressive"):
                raise
            image = jpeg.without_trailer(self._file)
            image.draft(None, size)
            image.load()
        orientation = _orientation(image)  # After loading, when Pillow has turned a TIFF and dropped its tag.
        profile = image.info.get("icc_profile")
        image = opaque(image)
        if image.size != size:
            image = _resize(image, size, drafted[1] if drafted else None)
        image = in_srgb(image, profile)
        if orientation in _TURNS:
            image = image.transpose(_TURNS[orientation])
        return image, ((height, width) if orientation > 4 else (width, height))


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
        in_memory = whole and os.fstat(stored.fileno()).st_size <= READ_WHOLE
        file = BytesIO(stored.read()) if in_memory else stored
        start = file.read(16)
        file.seek(0)
        is_jpeg = start.startswith(jpeg.SIGNATURE)
        limit = MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS
        try:
            image = JpegImagePlugin.JpegImageFile(file) if is_jpeg else _open_other(file, path, start)
            if image.width * image.height > limit:
                raise Image.DecompressionBombError
            if is_jpeg and jpeg.ends_in_zeros(file):
                raise EOFError("its later part is zeros")
            yield OpenPicture(file, image, held)
        except InputError:
            raise
        except Image.DecompressionBombError:
            detail = f"it is too large; the limit for its format is {limit // 10**6} megapixels"
            raise ImageError(path, "too_large", detail) from None
        except UnidentifiedImageError:
            raise ImageError(path, *_diagnose(path, start)) from None
        except MemoryError:
            raise ImageError(path, "too_large", "it is too large for the free memory") from None
        except Exception as error:  # Pillow's decoders raise nearly every type on damaged input.
            raise ImageError(path, "truncated", f"it is truncated or damaged ({error})") from None


def _open_other(file: BinaryIO, path: str | Path, start: bytes) -> Image.Image:
    """Many RAW files are TIFF files whose first picture is a thumbnail, which is all that Pillow sees."""
    is_named_raw = str(path).lower().endswith(RAW_SUFFIXES) and start[:2] not in (b"", b"\0\5", b"\x89P")
    if not (is_named_raw or _RAW_START.match(start)):
        image = Image.open(file, formats=_formats())
        tags = getattr(image, "tag_v2", {})
        if not (ExifTags.Base.SubIFDs in tags and tags.get(ExifTags.Base.NewSubfileType) == 1):
            return image
    from retrieval.data.raw import open_raw

    if (raw := open_raw(file)) is None:
        detail = "it is not a RAW file of a camera that LibRaw knows; export it as JPEG"
        raise ImageError(path, "unsupported_format", detail)
    return raw


@cache
def _formats() -> list[str]:
    import pi_heif

    Image.init()
    if "HEIF" not in Image.OPEN:  # The program may have its own, from pillow-heif.
        pi_heif.register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


def _diagnose(path: str | Path, start: bytes) -> tuple[str, str]:
    """Why no decoder took a file, from its first bytes."""
    if not start:
        return "empty", "the file is empty"
    if start.startswith(b"\0\5\x16\7"):
        return "sidecar", "it is a macOS sidecar file, not a picture"
    is_unsupported = start.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL", b"8BPS")) or start[4:11] == b"ftypavi"
    if is_unsupported or str(path).lower().endswith(UNSUPPORTED_SUFFIXES):
        return "unsupported_format", "its format is unsupported; convert it to JPEG or PNG"
    is_heif = start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf")
    if start.startswith(_SIGNATURES) or start[8:12] == b"WEBP" or is_heif:
        return "truncated", "it is truncated or damaged (its header cannot be read)"
    return "not_an_image", "it is not an image"


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _TURNS:
            return int(orientation)
    return 1


def _resize(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3.0)
