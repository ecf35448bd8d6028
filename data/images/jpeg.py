"""What the image reader needs to know of a JPEG's bytes, beyond what Pillow tells."""

import math
import os
import re
import struct
from io import BytesIO
from typing import BinaryIO

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

SIGNATURE = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # any that cannot stand among the pixels
_LOOK_AHEAD = 8  # bytes that libjpeg wants to see past the last one that it uses
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # markers that give the picture's size
_BARE = frozenset([0, 1, *range(0xD0, 0xDA), 0xFF])  # markers with no segment


def open_jpeg(file: BinaryIO) -> JpegImageFile:
    """Whatever its size. Pillow's limit is for the whole program, and below what some phones take."""
    at, size = _frame(file)
    file.seek(0)
    if size[0] * size[1] <= (Image.MAX_IMAGE_PIXELS or math.inf):
        return JpegImageFile(file)
    # Pillow reads the header of a copy that claims one pixel, and libjpeg then gets the true one.
    (copy := BytesIO(file.read())).getbuffer()[at : at + 4] = struct.pack(">HH", 1, 1)
    image = JpegImageFile(copy)
    file.seek(copy.tell())
    image.fp, image._size = file, size
    image.tile = [tile._replace(extents=tile.extents and (0, 0, *size)) for tile in image.tile]
    return image


def _frame(file: BinaryIO) -> tuple[int, tuple[int, int]]:
    """Where the picture's size is written, and that width and height."""
    at = 2
    while file.seek(at) and len(head := file.read(9)) == 9:
        if head[0] != 0xFF or head[1] in _BARE:
            at += 1
        elif head[1] in _FRAMES:
            return at + 5, (int.from_bytes(head[7:]), int.from_bytes(head[5:7]))
        else:
            at += 2 + int.from_bytes(head[2:4])
    return 0, (0, 0)


def ends_in_zeros(file: BinaryIO) -> bool:
    """Whether a JPEG, read up to its pixels, was left unfinished: libjpeg would decode the zeros as data."""
    pixels_start = file.tell()
    file.seek(-8, os.SEEK_END)
    if any(file.read()):
        return False
    file.seek(pixels_start)
    return b"\xff\xd9" not in file.read()


def without_trailer(file: BinaryIO) -> JpegImageFile:
    """A JPEG up to the end of its pixels, for phones that write their own data in place of the end marker.

    No end marker is added. With one, libjpeg would paint the rest of a cut-off picture grey; without, it
    runs out of data, so the picture loads only if all its rows are there.
    """
    file.seek(0)
    header = BytesIO(content := file.read())
    open_jpeg(header)  # It stops where the pixels start.
    marker = _MARKER.search(content, header.tell())
    return open_jpeg(BytesIO(content[: marker.start() if marker else None] + bytes(_LOOK_AHEAD)))
