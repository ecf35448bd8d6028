"""MAT-files with many names. SciPy writes the arrays, but would take a minute for a million names."""

import struct
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from scipy.io import savemat

from retrieval.errors import InputError
from retrieval.files import replacing

LIMIT = 2**31  # bytes in one variable
_INT8, _INT32, _UINT32, _MATRIX, _UTF8 = 1, 5, 6, 14, 16  # the format's types of element
_CELL, _CHAR = 1, 4  # and its classes of array


def write_mat(path: Path, arrays: Mapping[str, Any], texts: Mapping[str, Sequence[str]]) -> None:
    """Each list of texts becomes a column of cells, which unlike a matrix of characters needs no padding."""
    if any(getattr(values, "nbytes", 0) >= LIMIT for values in arrays.values()):
        raise InputError("A .mat variable holds less than 2 GB. Leave the embeddings out, or export to .npz.")
    with replacing(path) as file:
        savemat(file, {name: arrays[name] for name in arrays if name not in texts}, oned_as="column")
        for name, values in texts.items():
            head, cells = _description(_CELL, len(values), 1, name), bytearray()
            for text in values:
                content = text.encode()
                before, after = _around(len(text), len(content))
                cells += before + content + after
            if len(cells) >= LIMIT:
                raise InputError(f"A .mat variable holds less than 2 GB, unlike the {name}. Export to .npz.")
            file.writelines([struct.pack("=II", _MATRIX, len(head) + len(cells)), head, cells])


def _element(kind: int, content: bytes) -> bytes:
    return struct.pack("=II", kind, len(content)) + content + bytes(-len(content) % 8)


def _description(kind: int, rows: int, columns: int, name: str = "") -> bytes:
    flags, shape = struct.pack("=II", kind, 0), struct.pack("=ii", rows, columns)
    return _element(_UINT32, flags) + _element(_INT32, shape) + _element(_INT8, name.encode())


@cache
def _around(letters: int, size: int) -> tuple[bytes, bytes]:
    """What comes before and after the `size` bytes of one cell's text."""
    cell = _element(_MATRIX, _description(_CHAR, 1, letters) + _element(_UTF8, bytes(size)))
    padding = -size % 8
    return cell[: len(cell) - size - padding], bytes(padding)
