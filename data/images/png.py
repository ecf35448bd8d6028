"""PNG files. Pillow sees only their pixels: it would inflate every text, and refuse a file for a long one."""

import struct
import zlib
from contextlib import suppress
from typing import Any, BinaryIO, cast

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

SIGNATURE = b"\x89PNG"
MOST_METADATA = 2**22  # bytes that are read, or inflated, of one chunk
_FOR_PILLOW = b"IHDR", b"PLTE", b"tRNS"
_TEXTS = b"tEXt", b"zTXt", b"iTXt"
# The name in an image's `info` for each chunk or keyword that counts.
_NAMES = {
    b"eXIf": "exif",
    b"exif": "exif",
    b"Raw profile type exif": "Raw profile type exif",
    b"Raw profile type APP1": "Raw profile type exif",
    b"XML:com.adobe.xmp": "xmp",
    b"Creation Time": "Creation Time",
    b"iCCP": "icc_profile",
    b"cICP": "nclx_profile",
}


class _Png(PngImageFile):
    def getexif(self) -> Image.Exif:
        """Pillow's own would decode the picture, to look behind the pixels."""
        return Image.Image.getexif(self)


class _Skipping:
    """A file in which reading goes on at `skips[position]`."""

    def __init__(self, file: BinaryIO, skips: dict[int, int]) -> None:
        self._file, self._skips = file, skips
        self.seek, self.tell, self.fileno, self.close = file.seek, file.tell, file.fileno, file.close

    def read(self, size: int = -1) -> bytes:
        if (position := self.tell()) in self._skips:
            self.seek(self._skips[position])
        return self._file.read(size)


def open_png(file: BinaryIO) -> Image.Image:
    """With the metadata from before and behind its pixels. Only the first of each kind counts."""
    info: dict[str, Any] = {}
    seen, skips, position, shown, previous = set[bytes](), {}, 8, 8, b""
    while file.seek(position) and len(head := file.read(8)) == 8 and head[4:] != b"IEND":
        length, kind = struct.unpack(">I4s", head)
        end = position + length + 12
        is_more_pixels = kind == previous == b"IDAT" and shown == position
        if is_more_pixels or (kind in (*_FOR_PILLOW, b"IDAT") and not seen & {kind, b"IDAT"}):
            if shown < position:
                skips[shown] = position
            seen.add(kind)
            shown = end
        elif not kind.isalpha():
            break
        elif (name := _NAMES.get(file.read(24).partition(b"\0")[0] if kind in _TEXTS else kind)) and (
            name not in info
        ):
            file.seek(position + 8)
            info[name] = None
            with suppress(zlib.error, ValueError):
                info[name] = _value(name, _content(kind, file.read(min(length, MOST_METADATA))))
        position, previous = end, kind
    skips[shown] = position
    file.seek(0)
    image = _Png(cast(BinaryIO, _Skipping(file, skips)))
    image.info |= {name: value for name, value in info.items() if value}
    return image


def _content(kind: bytes, chunk: bytes) -> bytes:
    if kind in (b"eXIf", b"cICP"):
        return chunk
    rest = chunk.partition(b"\0")[2]
    if kind == b"iTXt":
        _language, _keyword, text = rest[2:].split(b"\0", 2)
        return zlib.decompressobj().decompress(text, MOST_METADATA) if rest[0] else text
    return rest if kind == b"tEXt" else zlib.decompressobj().decompress(rest[1:], MOST_METADATA)


def _value(name: str, content: bytes) -> object:
    if name == "nclx_profile":
        primaries, transfer = content[:2]
        return {"color_primaries": primaries, "transfer_characteristics": transfer}
    return content.decode("latin-1") if name in ("Raw profile type exif", "Creation Time") else content
