"""Arrays that only grow, as plain files. The catalogue says how much of each is committed.

It also holds each array's CRC-32. So that a search can check just what it reads, a second file has a checksum
of each block: the sum of its 64-bit words times odd weights, which NumPy works out as fast as it reads.
"""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retrieval.common.files import write_whole
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.errors import DamageError

BLOCK = 1024  # bytes
BYTES_PER_THREAD = 2**23
GATHERED = 256  # scattered blocks copied at once, so that they stay in the cache
OVERHEAD = 2**20  # bytes that could be checked in the time that it takes to start on a few rows
SCATTERED = 8  # times as long to check a block that lies apart
_WEIGHTS = np.full(BLOCK // 8, 0x9E3779B97F4A7C15, np.uint64).cumprod()


class Extent(NamedTuple):
    """The committed part of a file. Bytes past it are left from a write that never finished."""

    dtype: str
    shape: tuple[int, ...]
    checksum: int  # CRC-32
    tail: int | None = None  # the sum of its last, unfinished block; None if it has no sums yet

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def blocks(self) -> int:
        """That are finished."""
        return self.size // BLOCK


def sums_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sums")


def append(path: Path, extent: Extent | None, values: np.ndarray) -> Extent:
    """Write rows after the committed ones, through to the disk, and give the extent that includes them."""
    before = extent or Extent(values.dtype.str, (0, *values.shape[1:]), 0, 0)
    if values.shape[1:] != before.shape[1:]:
        raise ValueError(f"{path} holds rows of shape {before.shape[1:]}, not {values.shape[1:]}")
    content, tail = np.ascontiguousarray(values, before.dtype).reshape(-1).view(np.uint8), None
    _write_after(path, before.size, content)
    if has_sums(path, before):
        # Sums add up, so the unfinished block is not read again, which could hide its damage.
        sums = _all_sums(np.concatenate([np.zeros(before.size % BLOCK, np.uint8), content]))
        sums[:1] += np.array(before.tail, np.uint64)
        _write_after(sums_path(path), 8 * before.blocks, sums[:-1])
        tail = int(sums[-1])
    shape = (before.shape[0] + len(values), *before.shape[1:])
    return Extent(before.dtype, shape, zlib.crc32(content.data, before.checksum), tail)


def _write_after(path: Path, size: int, content: np.ndarray) -> None:
    if len(content):
        with path.open("ab") as file:
            file.truncate(size)
            file.write(content.data)
            file.flush()
            os.fsync(file.fileno())


def has_sums(path: Path, extent: Extent) -> bool:
    return extent.tail is not None and _holds(sums_path(path), 8 * extent.blocks)


def _holds(path: Path, size: int) -> bool:
    with suppress(FileNotFoundError):
        return not size or path.stat().st_size >= size
    return False


class StoredArray:
    """A mapped array that gives out only what it has checked. Any number of threads may use it."""

    def __init__(self, path: Path, extent: Extent, damage: Callable[[Path, str], DamageError]) -> None:
        if not _holds(path, extent.size):
            raise damage(path, "missing or cut short")
        self.path, self.extent, self._damage = path, extent, damage
        self.unchecked = _mapped(path, extent.dtype, extent.shape)
        self._bytes = self.unchecked.reshape(-1).view(np.uint8)
        self._sums = _mapped(sums_path(path), "<u8", (extent.blocks,)) if has_sums(path, extent) else None
        self.is_checked, self._spent = not extent.size, 0
        self._is_fresh: np.ndarray | None = None  # (rows,) bool

    def whole(self) -> np.ndarray:
        # The slower CRC has the last word, so answers stay right without sums, or with damaged ones.
        if not (self.is_checked or self.matches_sums()):
            self.check_crc()
        self.is_checked = True
        return self.unchecked

    def for_rows(self, rows: np.ndarray) -> np.ndarray:
        """The whole array, of which only these rows may be read."""
        if self.is_checked or not len(rows):
            return self.unchecked
        if self._is_fresh is None:
            self._is_fresh = np.ones(len(self.unchecked), bool)
        if len(rows := rows[self._is_fresh[rows]] % len(self.unchecked)):
            width = self.unchecked[0].nbytes
            # Once checks of a few rows have cost as much as one of all, it is time for that.
            self._spent += OVERHEAD + SCATTERED * len(rows) * max(width, BLOCK)
            if self._spent >= len(self._bytes) or not self._rows_match(rows, width):
                return self.whole()
            self._is_fresh[rows] = False
        return self.unchecked

    def check_crc(self) -> None:
        if zlib.crc32(self._bytes.data) != self.extent.checksum:
            raise self._damage(self.path, "damaged: its checksum differs")

    def matches_sums(self) -> bool:
        if self._sums is None:
            return False
        sums = _all_sums(self._bytes)
        return sums[-1] == self.extent.tail and np.array_equal(sums[:-1], self._sums)

    def with_sums(self) -> Extent:
        """Write its sums afresh, and give the extent to commit."""
        self.check_crc()
        write_whole(sums_path(self.path), (sums := _all_sums(self._bytes))[:-1].tobytes(), durable=True)
        return self.extent._replace(tail=int(sums[-1]))

    def _rows_match(self, rows: np.ndarray, width: int) -> bool:
        if (expected := self._sums) is None:
            return False
        first, last = rows * width // BLOCK, ((rows + 1) * width - 1) // BLOCK
        blocks = first[:, None] + np.arange((last - first).max() + 1)
        blocks = blocks[blocks <= last[:, None]]
        if last.max() == len(expected):
            blocks = blocks[blocks < len(expected)]
            if _all_sums(self._bytes[BLOCK * len(expected) :])[0] != self.extent.tail:
                return False
        words = _words(self._bytes)

        def match(part: slice) -> bool:
            some = (blocks[part][at : at + GATHERED] for at in range(0, part.stop - part.start, GATHERED))
            return all((_sums(words.take(x, 0)) == expected[x]).all() for x in some)

        return all(run_together(match, _parts(len(blocks), SCATTERED)))


def _mapped(path: Path, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r", shape=shape)) if all(shape) else np.empty(shape, dtype)


def _words(content: np.ndarray) -> np.ndarray:
    """(finished blocks, words) of bytes."""
    return content[: len(content) // BLOCK * BLOCK].view("<u8").reshape(-1, BLOCK // 8)


def _parts(blocks: int, slowness: int = 1) -> list[slice]:
    return even_slices(blocks, min(default_threads(), slowness * blocks * BLOCK // BYTES_PER_THREAD))


def _sums(words: np.ndarray) -> np.ndarray:
    return np.einsum("bw,w->b", words, _WEIGHTS)


def _all_sums(content: np.ndarray) -> np.ndarray:
    """Of each finished block, and last of what is left, which may be nothing."""
    words, rest = _words(content), np.zeros(BLOCK, np.uint8)
    rest[: len(content) % BLOCK] = content[words.nbytes :]
    sums = run_together(lambda part: _sums(words[part]), _parts(len(words)))
    return np.concatenate([*sums, _sums(_words(rest))]).astype("<u8")


def read_npz(path: Path) -> dict[str, Any]:
    """Each array is read to its end, which is when its checksum is compared."""
    try:
        with zipfile.ZipFile(path) as archive:
            contents = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        return {name: np.load(io.BytesIO(content)) for name, content in contents.items()}
    except Exception as error:  # A damaged archive raises nearly every type.
        raise DamageError(f"{path} is damaged ({error}).") from None
