"""What the image reader needs to know of a JPEG's bytes, beyond what Pillow tells."""

import os
import re
from io import BytesIO
from typing import BinaryIO

from PIL.JpegImagePlugin import JpegImageFile

SIGNATURE = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # any that cannot stand among the pixels
_LOOK_AHEAD = 8  # bytes that libjpeg wants to see past the last one that it uses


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
    JpegImageFile(header)  # It stops where the pixels start.
    marker = _MARKER.search(content, header.tell())
    return JpegImageFile(BytesIO(content[: marker.start() if marker else None] + bytes(_LOOK_AHEAD)))
