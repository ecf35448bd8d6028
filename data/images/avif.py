"""What Pillow lacks for AVIF files: their colour space, and room for a phone's 50 megapixels."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace
from typing import Any, BinaryIO

_MOST_META = 2**20


def complete(image: Any, file: BinaryIO, most_pixels: int) -> None:
    """Newer releases of Pillow pass their decoder a limit of a quarter of that for other formats."""
    decoder = image._decoder
    image._decoder = SimpleNamespace(
        get_frame=lambda frame, *limit: decoder.get_frame(frame, *[most_pixels] * len(limit))
    )
    with suppress(struct.error, LookupError):
        image.info["nclx_profile"] = _colour_space(file)


def _colour_space(file: BinaryIO) -> dict[str, int]:
    """That of the primary item, as pillow-heif gives it. A gain map beside that item states another."""
    file.seek(0)
    meta = dict(_boxes(BytesIO(next((x for kind, x in _boxes(file) if kind == b"meta"), b"")[4:])))
    primary, parts = int.from_bytes(meta[b"pitm"][4:]), dict(_boxes(BytesIO(meta[b"iprp"])))
    properties, table = list(_boxes(BytesIO(parts[b"ipco"]))), BytesIO(parts[b"ipma"])
    version, flags, _ = struct.unpack(">B2xBI", table.read(8))
    width = 1 + flags % 2
    while item := table.read(4 if version else 2):
        # Each is a property's number, counted from 1, under a bit that says whether it is essential.
        numbers = [int.from_bytes(table.read(width)) % 2 ** (8 * width - 1) for _ in range(table.read(1)[0])]
        for kind, content in (properties[n - 1] for n in numbers if n and int.from_bytes(item) == primary):
            if kind == b"colr" and content.startswith(b"nclx"):
                primaries, transfer = struct.unpack_from(">HH", content, 4)
                return {"color_primaries": primaries, "transfer_characteristics": transfer}
    raise LookupError


def _boxes(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    while len(head := file.read(8)) == 8 and (size := int.from_bytes(head[:4]) - 8) >= 0:
        yield head[4:], (content := file.read(min(size, _MOST_META)))
        file.seek(size - len(content), os.SEEK_CUR)
