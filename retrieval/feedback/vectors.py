"""The user's vectors, read where they lie, and the ids that name them."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retrieval.errors import InputError

BLOCK = 4096  # rows converted at once
SAMPLE = 4096  # rows from which statistics of a collection are taken
LARGEST = 1e15  # squares of values must add up within float32


class Vectors:
    """(n, d) real arrays, memory maps or tensors, end to end. They are never copied whole or written to."""

    def __init__(
        self, vectors: Any, device: str | torch.device | None = None, dimensions: int | None = None
    ) -> None:
        """Rows come out on `device`: by default that of a tensor, and the CPU for anything else."""
        self.device = torch.device(device or (vectors.device if isinstance(vectors, Tensor) else "cpu"))
        self.parts: list[np.ndarray | Tensor] = [_checked(vectors, dimensions)]
        self.dimensions = int(self.parts[0].shape[1])

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def add(self, vectors: Any) -> None:
        self.parts = [*self.parts, _checked(vectors, self.dimensions)]

    def take(self, rows: np.ndarray) -> Tensor:
        """(len(rows), d) float32."""
        if len(self.parts) == 1:
            return self._tensor(self.parts[0][rows])
        taken, start = torch.empty(len(rows), self.dimensions, device=self.device), 0
        for part in self.parts:
            here = np.flatnonzero((rows >= start) & (rows < start + len(part)))
            taken[here] = self._tensor(part[rows[here] - start])
            start += len(part)
        return taken

    def blocks(self, start: int = 0) -> Iterator[Tensor]:
        """Every row from `start` on, a few thousand at a time."""
        for part in self.parts:
            for first in range(max(start, 0), len(part), BLOCK):
                yield self._tensor(part[first : first + BLOCK])
            start -= len(part)

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of every block, joined."""
        empty = function(self._tensor(self.parts[0][:0]))
        joined, start = empty.new_empty(len(self), *empty.shape[1:]), 0
        for block in self.blocks():
            joined[start : start + len(block)] = function(block)
            start += len(block)
        return joined

    def all(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.cat([self._tensor(part, dtype) for part in self.parts])

    def sample_rows(self) -> np.ndarray:
        """The same random rows for every collection of this length, in random order."""
        return np.random.default_rng(0).choice(len(self), min(len(self), SAMPLE), replace=False)

    def _tensor(self, values: np.ndarray | Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        if isinstance(values, np.ndarray):  # torch wants its arrays writable and in this machine's byte order
            values = torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))
        return values.to(self.device, dtype)


def _checked(vectors: Any, dimensions: int | None) -> np.ndarray | Tensor:
    try:
        array = vectors.detach() if isinstance(vectors, Tensor) else np.asarray(vectors)
    except ValueError as error:
        raise InputError("The vectors must all have the same length.") from error
    real = not array.is_complex() if isinstance(array, Tensor) else array.dtype.kind in "biuf"
    if array.ndim != 2 or not array.shape[1] or not real:
        raise InputError(
            f"Vectors must be an (n, d) array of numbers, not {tuple(array.shape)} {array.dtype}."
        )
    if dimensions not in (None, array.shape[1]):
        raise InputError(f"These vectors have {array.shape[1]} dimensions, but {dimensions} are expected.")
    for start in range(0, len(array), BLOCK):
        block = array[start : start + BLOCK]
        if not -LARGEST < float(block.min()) <= float(block.max()) < LARGEST:
            row = next(row for row, x in enumerate(block) if not float(abs(x).max()) < LARGEST)
            raise InputError(
                f"The vector in row {start + row} holds NaN, infinity or a value beyond {LARGEST:g}. "
                "Mend it or leave that item out."
            )
    return array


class Ids:
    """Whole numbers or strings, one for each row and no two alike. By default, the row numbers."""

    def __init__(self, ids: Any, count: int) -> None:
        self.values = np.arange(count) if ids is None else id_array(ids).copy()
        if len(self.values) != count:
            raise InputError(f"There are {count} vectors but {len(self.values)} ids.")
        rising = (self.values[1:] > self.values[:-1]).all()
        self._order = None if rising else self.values.argsort()
        self._sorted = self.values if self._order is None else self.values[self._order]
        repeated = self._sorted[1:][self._sorted[1:] == self._sorted[:-1]]
        if len(repeated):
            raise InputError(f"The id {repeated[0].item()!r} is given to more than one item.")

    def joined(self, ids: Any, count: int) -> "Ids":
        """These ids followed by `count` more. Numbers count on from the largest if none are given."""
        if ids is None and self.values.dtype.kind == "U":
            raise InputError("These items have names, so the new ones need them too: pass ids=.")
        more = Ids(np.arange(count) + self.values.max() + 1 if ids is None else ids, count).values
        if count and more.dtype.kind != self.values.dtype.kind:
            raise InputError("Ids must be all whole numbers or all strings.")
        return Ids(np.concatenate([self.values, more]) if count else self.values, len(self.values) + count)

    def find(self, ids: Any) -> np.ndarray:
        """The row of each id, or -1 where there is none."""
        wanted = id_array(ids)
        if wanted.dtype.kind != self.values.dtype.kind:
            return np.full(len(wanted), -1)
        places = self._sorted.searchsorted(wanted).clip(max=len(self.values) - 1)
        return np.where(
            self._sorted[places] == wanted, places if self._order is None else self._order[places], -1
        )

    def rows(self, ids: Any) -> np.ndarray:
        rows = self.find(ids)
        if (rows < 0).any():
            raise InputError(f"No item has the id {id_array(ids)[rows < 0][0].item()!r}.")
        return rows

    def digest(self) -> str:
        return hashlib.sha256(self.values.tobytes()).hexdigest()[:16]


def id_array(ids: Any) -> np.ndarray:
    """One id or many, as a flat int64 or string array."""
    ids = ids.cpu().numpy() if isinstance(ids, Tensor) else ids
    if not isinstance(ids, np.ndarray) or ids.dtype == object:
        ids = list(ids) if hasattr(ids, "__iter__") and not isinstance(ids, str) else [ids]
    array = np.atleast_1d(ids)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iuU"):
        raise InputError(
            f"Ids must be a flat list of whole numbers or strings, not {array.shape} {array.dtype}."
        )
    return array if array.dtype.kind == "U" else array.astype(np.int64, copy=False)


def absent(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """~np.isin(rows, among), several times as quick on the short lists of a round."""
    among = np.append(np.sort(among), -1)
    return among[among[:-1].searchsorted(rows)] != rows
