"""The user's vectors, read where they lie, and the ids that name them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retrieval.common.transfers import block_on, moved
from retrieval.errors import InputError

BLOCK = 4096  # rows converted at once
SAMPLE = 4096  # rows from which statistics of a collection are taken
LARGEST = 1e15  # squares of values must add up within float32
MIXED_IDS = "Ids must be all whole numbers or all strings."


class Vectors:
    """(n, d) real arrays, memory maps or tensors, end to end. They are never written to.

    Only small additions are copied, so that many of them make few parts.
    """

    def __init__(
        self,
        vectors: Any,
        device: str | torch.device | None = None,
        dimensions: int | None = None,
        finite: bool = False,
    ) -> None:
        """Rows come out on `device`: by default that of a tensor, and the CPU for anything else.

        If they are known to be `finite`, they are not read here.
        """
        self.device = torch.device(device or (vectors.device if isinstance(vectors, Tensor) else "cpu"))
        self.parts: list[np.ndarray | Tensor] = [vectors if finite else _checked(vectors, dimensions)]
        self.dimensions = int(self.parts[0].shape[1])
        self.block = _block(self.device, self.dimensions)

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def add(self, vectors: Any) -> None:
        parts, new = self.parts, _checked(vectors, self.dimensions)
        if len(new) < BLOCK and len(parts[-1]) < BLOCK:
            parts, new = parts[:-1], torch.cat([self._tensor(parts[-1]), self._tensor(new)])
        elif len(new) < BLOCK:
            new = self._tensor(new).clone()
        self.parts = [*parts, new]

    def take(self, rows: np.ndarray) -> Tensor:
        """(len(rows), d) float32."""
        if len(self.parts) == 1:
            return self._gather(self.parts[0], rows)
        taken = torch.empty(len(rows), self.dimensions, dtype=torch.float32, device=self.device)
        starts = np.cumsum([0, *map(len, self.parts)])
        owners = starts.searchsorted(rows, "right") - 1
        for owner in np.unique(owners):
            here = np.flatnonzero(owners == owner)
            taken[moved(here, self.device)] = self._gather(self.parts[owner], rows[here] - starts[owner])
        return taken

    def blocks(self, start: int = 0) -> Iterator[Tensor]:
        """Every row from `start` on, a block at a time."""
        for part in self.parts:
            for first in range(max(start, 0), len(part), self.block):
                yield self._tensor(part[first : first + self.block])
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

    def _gather(self, part: np.ndarray | Tensor, rows: np.ndarray) -> Tensor:
        return self._tensor(part[moved(rows, part.device)] if isinstance(part, Tensor) else part[rows])

    def _tensor(self, values: np.ndarray | Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return moved(values, self.device).to(dtype)


def _block(device: torch.device, dimensions: int) -> int:
    return max(BLOCK, block_on(device, BLOCK) // -(-dimensions // 512))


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
    step = _block(array.device, array.shape[1]) if isinstance(array, Tensor) else BLOCK
    for start in range(0, len(array), step):
        block = array[start : start + step]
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
            raise InputError(MIXED_IDS)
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

    def present(self, ids: Iterable[int | str]) -> np.ndarray:
        """Like `find`, for a saved search's ids, which may be of both kinds."""
        ids, named = list(ids), self.values.dtype.kind == "U"
        places = [place for place, item in enumerate(ids) if isinstance(item, str) == named]
        rows = np.full(len(ids), -1)
        rows[places] = self.find([ids[place] for place in places])
        return rows

    def rows(self, ids: Any) -> np.ndarray:
        rows = self.find(ids)
        if (rows < 0).any():
            raise InputError(f"No item has the id {id_array(ids)[rows < 0][0].item()!r}.")
        return rows

    def as_bytes(self) -> bytes:
        """The same for the same ids, however wide their array's strings are."""
        return (
            ascii(self.values.tolist()).encode() if self.values.dtype.kind == "U" else self.values.tobytes()
        )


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
    if array.dtype.kind == "U" and isinstance(ids, list) and not all(isinstance(x, str) for x in ids):
        raise InputError(MIXED_IDS)
    if array.dtype.kind == "u" and array.max(initial=0) >= 2**63:
        raise InputError(f"The id {array.max()} is not below 2**63. Pass such ids as strings.")
    return array if array.dtype.kind == "U" else array.astype(np.int64, copy=False)


def absent(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """~np.isin(rows, among), several times as quick on the short lists of a round."""
    among = np.append(np.sort(among), -1)
    return among[among[:-1].searchsorted(rows)] != rows
