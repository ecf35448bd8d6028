"""Arrays that only grow, as plain files. The catalogue says how much of each is committed."""

import io
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retrieval.errors import DamageError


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
        raise ValueError(f"{path} holds rows of shape {before.shape[1:]}, not {values.shape[1:]}")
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
    if not extent.size:
        return np.empty(extent.shape, extent.dtype)
    return np.asarray(np.memmap(path, extent.dtype, "r", shape=extent.shape))


def is_whole(path: Path, extent: Extent) -> bool:
    return not extent.size or (path.is_file() and path.stat().st_size >= extent.size)


def is_intact(values: np.ndarray, extent: Extent) -> bool:
    return zlib.crc32(values.reshape(-1).view(np.uint8).data) == extent.checksum


def read_npz(path: Path) -> dict[str, Any]:
    """Each array is read to its end, which is when its checksum is compared."""
    try:
        with zipfile.ZipFile(path) as archive:
            contents = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        return {name: np.load(io.BytesIO(content)) for name, content in contents.items()}
    except Exception as error:  # A damaged archive raises nearly every type.
        raise DamageError(f"{path} is damaged ({error}).") from None
