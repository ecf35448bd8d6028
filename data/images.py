"""The one image reader: upright 8-bit RGB, first frame, transparency laid over white.

A file's content decides its format. The EXIF orientation is applied once; unreadable EXIF is ignored.
"""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from retrieval.data.budget import DECODING
from retrieval.errors import InputError

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

# glibc keeps freed blocks of up to 32 MB for the thread that had them, so every thread would hold a picture.
Image.core.set_block_size(2**26)

# A JPEG can be decoded at an eighth of its size; other formats must fit in memory whole.
MAX_JPEG_PIXELS = 250_000_000
MAX_PIXELS = 175_000_000
READ_WHOLE = 2**24  # A file of up to this many bytes is read in one piece.
BYTES_A_PIXEL = 12  # that decoding may take: the picture, and two copies on its way to RGB

# Naming the formats keeps Pillow from handing a file to an outside program, as it would for EPS.
_FORMATS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "HEIF")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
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
    if os.path.isfile(path) and (size := _plain_jpeg_size(path)):  # noqa: PTH113
        return size, 1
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
        image.load()
        orientation = _orientation(image)  # After loading, when Pillow has turned a TIFF and dropped its tag.
        image = _opaque(image)
        if image.size != size:
            image = _resize(image, size, drafted[1] if drafted else None)
        if image.mode != "RGB":
            image = image.convert("RGB")
        if orientation in _TURNS:
            image = image.transpose(_TURNS[orientation])
        return image, ((height, width) if orientation > 4 else (width, height))


def _digest(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _plain_jpeg_size(path: str | Path) -> tuple[int, int] | None:
    """The size of a JPEG that has no metadata to turn it, several times faster than opening it in Pillow."""
    with suppress(OSError, struct.error), open(path, "rb") as file:  # noqa: PTH123
        if file.read(2) != b"\xff\xd8":
            return None
        size = None
        while True:
            marker, length = struct.unpack(">HH", file.read(4))
            if marker == 0xFFDA:  # The pixels start.
                return size
            if marker < 0xFFC0 or marker in (0xFFE1, 0xFFFF) or length < 2:  # EXIF, XMP, padding or damage.
                return None
            segment = file.read(length - 2)
            if marker in (0xFFC0, 0xFFC2):
                height, width = struct.unpack_from(">HH", segment, 1)
                size = (width, height) if 0 < width * height <= MAX_JPEG_PIXELS else None
    return None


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
        is_jpeg = start.startswith(b"\xff\xd8\xff")
        limit = MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS
        try:
            # Opened directly, a JPEG escapes Pillow's lower limit without our lifting it for the process.
            image = JpegImagePlugin.JpegImageFile(file) if is_jpeg else _open_other(file)
            if image.width * image.height > limit:
                raise Image.DecompressionBombError
            if is_jpeg and _ends_in_zeros(file):
                raise EOFError("its later part is zeros")
            yield OpenPicture(file, image, held)
        except InputError:
            raise
        except Image.DecompressionBombError:
            detail = f"it is too large; the limit for its format is {limit // 10**6} megapixels"
            raise ImageError(path, "too_large", detail) from None
        except UnidentifiedImageError:
            raise ImageError(path, *_diagnose(start)) from None
        except MemoryError:
            raise ImageError(path, "too_large", "it is too large for the free memory") from None
        except Exception as error:  # Pillow's decoders raise nearly every type on damaged input.
            raise ImageError(path, "truncated", f"it is truncated or damaged ({error})") from None


def _open_other(file: BinaryIO) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _diagnose(start: bytes) -> tuple[str, str]:
    """Why no decoder took a file, from its first bytes."""
    if not start:
        return "empty", "the file is empty"
    if start.startswith(b"\0\5\x16\7"):
        return "sidecar", "it is a macOS sidecar file, not a picture"
    if start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf"):
        return "unsupported_format", "HEIC is unsupported without the pillow-heif package (the heic extra)"
    if start.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL")) or start[4:11] == b"ftypavi":
        return "unsupported_format", "its format is unsupported; convert it to JPEG or PNG"
    if start.startswith(_SIGNATURES) or start[8:12] == b"WEBP":
        return "truncated", "it is truncated or damaged (its header cannot be read)"
    return "not_an_image", "it is not an image"


def _ends_in_zeros(file: BinaryIO) -> bool:
    """Whether a JPEG, read up to its pixels, was left unfinished: libjpeg would decode the zeros as data."""
    pixels_start = file.tell()
    file.seek(-8, os.SEEK_END)
    if any(file.read()):
        return False
    file.seek(pixels_start)
    return b"\xff\xd9" not in file.read()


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


def _opaque(image: Image.Image) -> Image.Image:
    """Bring any mode to 8-bit grey or RGB, over white."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scale by the smallest usual range that holds the values: sensors often fill only 12 bits of 16."""
    values = np.array(image, dtype=np.float32)
    hidden = values == image.info.get("transparency", np.nan)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    usual = (1.0, 255.0, 4095.0, 65535.0) if image.mode == "F" else (255.0, 4095.0, 65535.0)
    white = next((top for top in usual if high <= top), high)
    if low < 0 or (image.mode == "F" and 1 < high < 16):  # Signed data, or floats that overshoot 1.
        values -= min(low, 0)
        white = high - min(low, 0) or 1.0
    values *= 255 / white
    values[hidden] = 255
    return Image.fromarray(np.rint(values, out=values).astype(np.uint8))
