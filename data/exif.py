"""When a photograph was taken, by its EXIF tags."""

import re
from contextlib import suppress

import numpy as np
from PIL import ExifTags

from retrieval.data.images import ImageError, OpenPicture, opened

_TAGS = ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized
_TIME = re.compile(r"\s*([12]\d{3})\D(\d\d)\D(\d\d)(?:\D(\d\d:\d\d:\d\d))?")


def time_taken(path: str) -> np.datetime64 | None:
    """NaT if the file names no time, and None if it is out of reach. No pixel is decoded."""
    try:
        with opened(path) as picture:
            return time_of(picture)
    except ImageError as error:
        return None if error.cause in ("unreadable", "missing_image") else np.datetime64("NaT", "s")


def time_of(picture: OpenPicture) -> np.datetime64:
    written = []
    with suppress(
        Exception
    ):  # Damaged tags raise nearly every type, and are no reason to refuse the picture.
        tags = picture.tags()
        written = (
            [x.get(tag) for tag in _TAGS for x in (tags.get_ifd(ExifTags.IFD.Exif), tags)] if tags else []
        )
    for text in written:
        if isinstance(text, str) and (parts := _TIME.match(text)):
            with suppress(ValueError):  # A camera whose clock was never set writes no real day.
                return np.datetime64("{}-{}-{}T{}".format(*parts.groups("00:00:00")), "s")
    return np.datetime64("NaT", "s")
