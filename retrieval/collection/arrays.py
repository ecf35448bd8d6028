"""Arrays that only grow, as plain files. The catalogue says how much of each is committed."""

import math
import os
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retrieval.errors import InputError

REPAIR = "Restore the collection from a copy, or index again with --rebuild."


class Extent(NamedTuple):
    """The committed part of a file. Bytes past it are left from a write that never finished."""

    dtype: str
    shape: tuple[int, ...]
    checksum: int  # CRC-32

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def append(path: Path, extent: Extent | None, values: np.ndarray) -> Extent:
    """Write rows after the committed ones, through to the disk, and give the extent that includes them."""
    before = extent or Extent(values.dtype.str, (0, *values.shape[1:]), 0)
    if values.shape[1:] != before.shape[1:]:
        raise InputError(f"{path} holds rows of shape {before.shape[1:]}, not {values.shape[1:]}. {REPAIR}")
    require_whole(path, before)
    content = np.ascontiguousarray(values, before.dtype).reshape(-1).view(np.uint8).data
    if len(content):
        with path.open("ab") as file:
            file.truncate(before.size)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    shape = (before.shape[0] + len(values), *before.shape[1:])
    return Extent(before.dtype, shape, zlib.crc32(content, before.checksum))


def mapped(path: Path, extent: Extent) -> np.ndarray:
    require_whole(path, extent)
    if not extent.size:
        return np.empty(extent.shape, extent.dtype)
    return np.asarray(np.memmap(path, extent.dtype, "r", shape=extent.shape))


def require_whole(path: Path, extent: Extent) -> None:
    if extent.size and (not path.is_file() or path.stat().st_size < extent.size):
        raise InputError(f"{path} is missing or cut short. {REPAIR}")


def is_intact(values: np.ndarray, extent: Extent) -> bool:
    return zlib.crc32(values.reshape(-1).view(np.uint8).data) == extent.checksum
