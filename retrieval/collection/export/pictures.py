"""A dataset's copies of its photographs: upright sRGB, as JPEG or PNG, which every trainer reads alike."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from retrieval.collection.export.labels import LabelledImage
from retrieval.common.threads import default_threads
from retrieval.data.images import opened
from retrieval.errors import InputError

LOSSLESS = "PNG", "GIF", "BMP"
LONGEST_JPEG = 65_500  # pixels
BYTES_A_PIXEL = {".jpg": 0.5, ".png": 2.0}  # of a photograph that is saved again, roughly
MOST_THREADS = 8  # Each holds a whole picture.


class Copy(NamedTuple):
    """What will be made of a photograph."""

    source: str
    size: tuple[int, int]  # upright
    suffix: str
    is_verbatim: bool
    length: int  # in bytes, exactly if it is verbatim


def plan_copy(image: LabelledImage) -> Copy:
    """It refuses a file that has gone, or to which the image's boxes no longer belong."""
    with opened(image.path) as picture:
        size, kind, is_verbatim = picture.header()[0], picture.format, picture.is_plain()
    if image.size not in (None, size):
        raise InputError(f"{image.path} has changed since it was indexed. Run `retrieval index` first.")
    suffix = ".png" if kind in LOSSLESS or max(size) > LONGEST_JPEG else ".jpg"
    length = Path(image.path).stat().st_size if is_verbatim else BYTES_A_PIXEL[suffix] * size[0] * size[1]
    return Copy(image.path, size, suffix, is_verbatim, int(length))


def contents(copies: Sequence[Copy]) -> Iterator[bytes]:
    """In order, with only a few in memory."""
    with ThreadPoolExecutor(threads := min(default_threads(), MOST_THREADS)) as pool:
        for start in range(0, len(copies), 8 * threads):
            yield from pool.map(_content, copies[start : start + 8 * threads])


def _content(copy: Copy) -> bytes:
    if copy.is_verbatim:
        return Path(copy.source).read_bytes()
    with opened(copy.source) as picture:
        image, content = picture.shrunk(None).copy(), io.BytesIO()
        image.info = {}  # Its profile and its orientation are in the pixels now.
        if copy.suffix == ".png":
            image.save(content, "PNG", compress_level=1)
        else:
            image.save(content, "JPEG", quality=95, subsampling=0)
    return content.getvalue()
