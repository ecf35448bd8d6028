"""When a photograph was taken, on the camera's clock. Times are ISO 8601 text, or "NaT" for none."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from PIL import ExifTags, Image

from retrieval.data.images.sidecars import text_of, xmp_value

NO_TIME = "NaT"
DATE_TAGS = ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized
_TAKEN, _STORED = ("DateTimeOriginal", "DateCreated"), ("DateTimeDigitized", "CreateDate")  # in XMP
_WRITTEN = re.compile(r"\s*([12]\d{3})\D ?(\d\d?)\D ?(\d\d?)(?!\d)(?:\D+(\d\d?)\D ?(\d\d?)(?::\s?(\d\d?))?)?")
# A day alone, or a long number, may be anything. So a name needs a time of day too, or a messenger's mark.
_NAMED = re.compile(
    r"\D*(?P<year>19\d\d|20\d\d)([-_.]?)(?P<month>\d\d)\2(?P<day>\d\d)"
    r"(?:-WA\d|(?:[-_ T]| at )(?P<hour>\d\d|\d(?=\.))([-_.:]?)(?P<minute>\d\d)\6(?P<second>\d\d)"
    r"(?:\d{3})?(?!\d)(?:\s?(?P<half>[AP])M)?)"
)
_MILLISECONDS = re.compile(r"(?:FB_IMG_|mmexport|wx_camera_)(1\d{9})\d{3}(?!\d)")
_TAKEOUT = re.compile(r'"photoTakenTime"\s*:\s*\{[^{}]{0,200}?"timestamp"\s*:\s*"?(-?[1-9]\d{0,9})(?!\d)')
_EPOCH = datetime(1970, 1, 1)


def time_within(image: Image.Image) -> str:
    """By the file's own EXIF and XMP."""
    return _first(_written_within(image))


def time_taken(within: str, path: str, sidecars: Sequence[str]) -> str:
    """Of a file whose own metadata says `within`. Corrections go to sidecars, so those come first."""
    xmp = [text_of(sidecar) for sidecar in sidecars if sidecar.lower().endswith(".xmp")]
    if xmp and (time := _first(xmp_value(text, name) for text in xmp for name in _TAKEN)) != NO_TIME:
        return time
    utc = next((_takeout_time(text_of(x)) for x in sidecars if x.lower().endswith(".json")), None)
    # Within a day it is the camera's own time, but for the time zone.
    if utc and (within == NO_TIME or abs(utc - datetime.fromisoformat(within)) > timedelta(1)):
        return utc.isoformat()
    if within == NO_TIME and xmp:
        within = _first(xmp_value(text, name) for text in xmp for name in _STORED)
    return _time_in_name(path.rpartition(os.sep)[2]) if within == NO_TIME else within


def _written_within(image: Image.Image) -> Iterator[object]:
    directories: list[Mapping[int, object]] = []
    with suppress(Exception):  # Damaged tags raise nearly every type, and are no reason to refuse a picture.
        if tags := image.getexif():
            directories = [tags.get_ifd(ExifTags.IFD.Exif), {int(x): tags.get(x) for x in DATE_TAGS}]
    xmp = image.info.get("xmp")
    xmp = xmp.decode("latin-1") if isinstance(xmp, bytes) else xmp if isinstance(xmp, str) else ""
    for tag, names in zip(DATE_TAGS, (_TAKEN, _STORED), strict=True):
        yield from (directory.get(tag) for directory in directories)
        yield from (xmp_value(xmp, name) for name in names if xmp)
    yield image.info.get("Creation Time")


def _first(written: Iterable[object]) -> str:
    for text in written:
        text = text.decode("latin-1") if isinstance(text, bytes) else text
        if isinstance(text, str) and (parts := _WRITTEN.match(text)):
            # A camera whose clock was never set writes no real day. One may write 24 for midnight.
            for count in (6, 3):
                if time := _time(*map(int, parts.groups("0")[:count])):
                    return time
    return NO_TIME


def _time(*parts: int) -> str | None:
    try:
        return datetime(*parts).isoformat()  # type: ignore[arg-type]
    except ValueError:
        return None


def _takeout_time(text: str) -> datetime | None:
    found = _TAKEOUT.search(text)
    return _EPOCH + timedelta(seconds=int(found[1])) if found else None


def _time_in_name(name: str) -> str:
    if parts := _MILLISECONDS.match(name):
        return (_EPOCH + timedelta(seconds=int(parts[1]))).isoformat()
    if not (parts := _NAMED.match(name)):
        return NO_TIME
    *numbers, half = parts.groupdict("0").values()
    year, month, day, hour, minute, second = map(int, numbers)
    hour = hour if half == "0" else hour % 12 + 12 * (half == "P")
    return _time(year, month, day, hour, minute, second) or NO_TIME
