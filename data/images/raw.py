"""Cameras' RAW files as Pillow images, through LibRaw."""

import re
from contextlib import suppress
from functools import cache
from io import BytesIO
from itertools import islice, product
from typing import Any, BinaryIO, cast

import rawpy
from PIL import ExifTags, Image, ImageFile
from threadpoolctl import ThreadpoolController

from retrieval.data.images.dates import DATE_TAGS
from retrieval.data.images.jpeg import open_jpeg

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # of EXIF, for each of LibRaw's flips
_SRGB_CURVE = (2.4, 12.92)
_MARGIN = 0.03  # A full-size preview lacks the sensor's edges.
_TIFF, _HEAD = re.compile(rb"II[*U]\0|MM\0\*|^IIR[OS]|^MMOR"), 2**18


class RawImageFile(ImageFile.ImageFile):
    """It has the sensor's size until it is loaded, and then one that is enough for its `draft`."""

    format = "RAW"

    def _open(self) -> None:
        self._raw = rawpy.RawPy()
        self._raw.open_buffer(cast(BinaryIO, self.fp))
        sizes = self._raw.sizes
        self._mode, self._size = "RGB", (round(sizes.width * sizes.pixel_aspect), sizes.height)
        self._wanted, self._is_loaded = self._size, False
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = _ORIENTATIONS[sizes.flip & 7]
        if taken := _date(cast(BinaryIO, self.fp)):
            exif[ExifTags.Base.DateTimeOriginal] = taken
        self.info["exif"] = exif.tobytes()

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> None:
        self._wanted = size or self.size

    def load(self) -> Any:
        if not self._is_loaded:
            with self._raw, _own_threads().limit(limits=1):
                image = self._picture()
            self.im, self._size, self._mode, self._is_loaded = image.im, image.size, image.mode, True
            self.info["icc_profile"] = image.info.get("icc_profile")
        return Image.Image.load(self)

    def _picture(self) -> Image.Image:
        """The camera's own JPEG where that will do: it is quicker, and looks as the photographer saw it."""
        if preview := self._preview():
            # Only the sensor's data shows whether the file is whole, unless LibRaw lacks its compression.
            with suppress(rawpy.LibRawFileUnsupportedError):
                self._raw.unpack()
            return preview
        half = 2 * self._wanted[0] <= self.width and 2 * self._wanted[1] <= self.height
        pixels = self._raw.postprocess(use_camera_wb=True, half_size=half, user_flip=0, gamma=_SRGB_CURVE)
        return Image.fromarray(pixels.squeeze())  # A monochrome sensor has one channel.

    def _preview(self) -> Image.Image | None:
        with suppress(rawpy.LibRawNonFatalError, OSError, SyntaxError):
            thumbnail = self._raw.extract_thumb()
            if not isinstance(thumbnail.data, bytes):
                return None
            image = open_jpeg(BytesIO(thumbnail.data))
            across, down = image.width / self.width, image.height / self.height
            needed = max(self._wanted[0] / self.width, self._wanted[1] / self.height)
            # One of another shape is cropped or has bars, so boxes on it would be misplaced.
            if abs(across / down - 1) < _MARGIN and min(1, needed) * (1 - _MARGIN) <= across < 2:
                image.draft(None, self._wanted)
                image.load()
                return image
        return None


def open_raw(file: BinaryIO) -> RawImageFile | None:
    """None if LibRaw does not know the file."""
    file.seek(0)
    try:
        return RawImageFile(file)
    except rawpy.LibRawFileUnsupportedError:
        return None


def _date(file: BinaryIO) -> str | None:
    """rawpy gives it only after unpacking the sensor's data, so it is read from the EXIF directory.

    That is in a TIFF structure: the file itself, perhaps under the maker's own mark, or one near its start.
    """
    file.seek(0)
    head = file.read(_HEAD)
    for mark in islice(_TIFF.finditer(head), 8):
        tags = Image.Exif()
        with suppress(Exception):
            if mark.start() == 0 and b"*" in mark[0]:
                file.seek(0)
                tags.load_from_fp(file)
            else:
                tags.load((b"II*\0" if mark[0].startswith(b"II") else b"MM\0*") + head[mark.end() :])
            for tag, directory in product(DATE_TAGS, (tags.get_ifd(ExifTags.IFD.Exif), tags)):
                if isinstance(text := directory.get(tag), str):
                    return text
    return None


@cache
def _own_threads() -> ThreadpoolController:
    """LibRaw's OpenMP. Once it has started threads, a forked worker that uses it hangs."""
    controller = ThreadpoolController()
    return controller.select(filepath=[x["filepath"] for x in controller.info() if "rawpy" in x["filepath"]])
