"""Small pictures to embed in a page."""

import base64
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from retrieval.common.threads import default_threads
from retrieval.data.images import ImageError, read_header, read_image

SIDE = 320


class Thumbnail(NamedTuple):
    jpeg: str  # base64
    size: tuple[int, int]  # of the full picture
    address: str


def thumbnails_of(paths: Iterable[str]) -> dict[str, Thumbnail | None]:
    """None for a picture that cannot be read."""
    distinct = list(set(paths))
    with ThreadPoolExecutor(default_threads()) as pool:
        return dict(zip(distinct, pool.map(_thumbnail, distinct), strict=True))


def _thumbnail(path: str) -> Thumbnail | None:
    try:
        pixels, size = read_image(path, max_side=SIDE), read_header(path)[0]
    except ImageError:
        return None
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=85)
    return Thumbnail(base64.b64encode(stream.getvalue()).decode(), size, Path(path).absolute().as_uri())
