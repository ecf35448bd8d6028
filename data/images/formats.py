"""Which decoder takes a file. Each is loaded when a file first needs it, and is called directly.

`Image.open` would apply the program's own limits and openers, and hands some formats to outside programs.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError, features

from retrieval.data.files.suffixes import RAW_SUFFIXES
from retrieval.data.images import avif, jpeg, png
from retrieval.data.images.errors import ImageError

# A JPEG can be decoded at an eighth of its size; other formats must fit in memory whole.
MAX_JPEG_PIXELS = 250_000_000
MAX_PIXELS = 175_000_000

# Pillow's plugins, with how their files start and the library that each needs.
_PLUGINS = {
    "Gif": (rb"GIF8", None),
    "Bmp": (rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0", None),
    "Ppm": (rb"P[1-6f]\s", None),
    "WebP": (rb"RIFF.{4}WEBP", "webp"),
    "Tiff": (rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0", "libtiff"),
    "Jpeg2K": (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "jpg_2000"),
    "Avif": (rb".{4}ftyp(?:avi[fs]|m[is]f1(?:.{4})+?avi[fs])", "avif"),
}
_HEIF = re.compile(rb".{4}ftyp(?:he[iv]|m[is]f1)", re.DOTALL)
_RAW = re.compile(rb"II\*\0.{4}CR|.{4}ftypcrx|FUJIFILM|IIR[OS]|MMOR|IIU\0", re.DOTALL)
START = 48  # bytes that tell the formats apart


def open_image(file: BinaryIO, path: str | Path, start: bytes) -> Image.Image:
    """With its header read, and within the pixel limit."""
    file.seek(0)
    is_jpeg = start.startswith(jpeg.SIGNATURE)
    image = jpeg.open_jpeg(file) if is_jpeg else _open_other(file, path, start)
    if image.width * image.height > (limit := MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
        raise Image.DecompressionBombError(f"the limit for its format is {limit // 10**6} megapixels")
    if is_jpeg and jpeg.ends_in_zeros(file):
        raise EOFError("its later part is zeros")
    return image


def _open_other(file: BinaryIO, path: str | Path, start: bytes) -> Image.Image:
    """Many RAW files are TIFF files whose first picture is a thumbnail, which is all that Pillow sees."""
    if start.startswith(png.SIGNATURE):
        return png.open_png(file)
    is_named_raw = str(path).lower().endswith(RAW_SUFFIXES) and start[:2] not in (b"", b"\0\5")
    if not (is_named_raw or _RAW.match(start)):
        image = _open_by_plugin(file, start)
        tags = getattr(image, "tag_v2", {})
        if not (ExifTags.Base.SubIFDs in tags and tags.get(ExifTags.Base.NewSubfileType) == 1):
            return image
    if (raw := _loaded("retrieval.data.images.raw").open_raw(file)) is None:
        detail = "it is not a RAW file of a camera that LibRaw knows; export it as JPEG"
        raise ImageError(path, "unsupported_format", detail)
    return raw


def _open_by_plugin(file: BinaryIO, start: bytes) -> Image.Image:
    name = next((name for name, (begins, _) in _PLUGINS.items() if re.match(begins, start, re.DOTALL)), None)
    if name is None:
        if _HEIF.match(start):
            if not (heif := _loaded("pillow_heif")).libheif_info()["decoders"]:
                raise ImportError("this libheif has no decoder")
            return heif.HeifImageFile(file)
        raise UnidentifiedImageError
    library = _PLUGINS[name][1]
    if library and not _has(library):
        raise ImportError(f"this Pillow has no {library}")
    image = getattr(_loaded(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(file)
    if name == "Avif":
        avif.complete(image, file, MAX_PIXELS)
    return image


@cache
def _has(library: str) -> bool:
    return bool(features.check(library))


def _loaded(module: str) -> ModuleType:
    try:
        return import_module(module)
    except Exception as error:  # A broken installation raises more than ImportError.
        raise ImportError(str(error)) from error
