"""Indexes that scan an array where it lies, mapped or not, so that they need no building and no compiler.

Given a `device`, they copy the array there when first searched, and scan it with torch.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from retrieval.common.threads import Lock, default_threads, even_slices, run_together
from retrieval.errors import InputError
from retrieval.index.base import Index
from retrieval.index.topk import least

VECTORS_PER_THREAD = 10_000
GATHERED = 256  # scattered vectors copied at once
UPLOADED = 2**16  # rows at a time, as torch copies a read-only array first


class Resident:
    """An array's copy on a device, which is made when first needed."""

    def __init__(self, values: np.ndarray, device: Any) -> None:
        self.values, self.device, self._lock = values, device, Lock()
        self._copy: Any = None

    def rows(self, among: np.ndarray | None) -> Any:
        with self._lock:
            if self._copy is None:
                self._copy = self._uploaded()
        return self._copy if among is None else self._copy[self.moved(among)]

    def _uploaded(self) -> Any:
        from retrieval.common.devices import leave_for_cpu

        try:
            copy = self.moved(self.values[:0]).new_empty(self.values.shape)
        except RuntimeError as error:
            leave_for_cpu(self.device, error, is_named=True)
        for start in range(0, len(copy), UPLOADED):
            copy[start : start + UPLOADED] = self.moved(self.values[start : start + UPLOADED])
        return copy

    def moved(self, values: np.ndarray) -> Any:
        from retrieval.common.transfers import moved

        return moved(values, self.device)


class FlatIndex(Index):
    def __init__(self, items: np.ndarray, device: Any = None) -> None:
        super().__init__()
        self.items, self.device, self._resident = items, device, Resident(items, device)

    @property
    def size(self) -> int:
        return len(self.items)

    def distances(self, query: np.ndarray, among: np.ndarray | None = None) -> Any:
        """From one query to these rows, or to all: an array, or a tensor on the device."""
        if self.device is None:
            return self._on_host(query, among)
        return self._on_device(self._resident.rows(among), self._resident.moved(query))

    def nearest(
        self, query: np.ndarray, k: int, among: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rising rows of the k nearest and of all that tie with the last, and their distances."""
        places, distances = least(self.distances(query, among), k)
        return places if among is None else among[places], distances

    def add(self, codes: np.ndarray) -> None:
        """It copies the whole array into memory, so add seldom."""
        if codes.shape[1:] != self.items.shape[1:] or codes.dtype != self.items.dtype:
            raise InputError(
                f"Items must be (n, {self.items.shape[1]}) {self.items.dtype}, "
                f"not {codes.shape} {codes.dtype}."
            )
        with self._lock:
            self.items = np.concatenate([self.items, codes])
            self._resident = Resident(self.items, self.device)

    def _search(self, queries: np.ndarray, k: int, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        among = None if mask is None else np.flatnonzero(mask)
        distances, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        for number, query in enumerate(queries):
            rows, found = self.nearest(query, k, among)
            order = found.argsort(kind="stable")[:k]
            distances[number], ids[number] = found[order], rows[order]
        return distances, ids

    @abstractmethod
    def _on_host(self, query: np.ndarray, among: np.ndarray | None) -> np.ndarray: ...

    @abstractmethod
    def _on_device(self, items: Any, query: Any) -> Any: ...


class CosineIndex(FlatIndex):
    """(n, d) float32 vectors of unit length. The distance is minus the cosine."""

    def _on_host(self, query: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        few = among if among is not None and 8 * len(among) < self.size else None

        # Row by row, so that copies tie exactly, and BLAS's threads are not left spinning beside ours.
        def of(part: slice) -> np.ndarray:
            if few is None:
                return np.vecdot(self.items[part], -query)
            blocks = even_slices(part.stop - part.start, (part.stop - part.start) // GATHERED)
            return np.concatenate([np.vecdot(self.items.take(few[part][some], 0), -query) for some in blocks])

        length, share = (self.size, VECTORS_PER_THREAD) if few is None else (len(few), 4 * GATHERED)
        found = np.concatenate(run_together(of, even_slices(length, min(default_threads(), length // share))))
        return (found if few is not None or among is None else found[among]).clip(-1, 1)

    def _on_device(self, items: Any, query: Any) -> Any:
        return (items @ -query).clip(-1, 1)


class PqIndex(FlatIndex):
    """(n, bytes) codes of product quantisation. A query is a (bytes, 256) table of distances to be summed."""

    def _on_host(self, query: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        codes = self.items if among is None else self.items.take(among, 0)
        total = np.zeros(len(codes), np.float32)
        for table, column in zip(query, codes.T, strict=True):
            total += table.take(column)
        return total

    def _on_device(self, items: Any, query: Any) -> Any:
        return query.gather(1, items.T.long()).sum(0)


class FlatHammingIndex(FlatIndex):
    """Packed (n, bytes) codes. For many queries, a `HammingIndex` repays its building."""

    def _on_host(self, query: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        word = f"u{math.gcd(8, len(query))}"
        counts = np.bitwise_count(self.items.view(word) ^ query.view(word))
        distances = counts[:, 0].astype(np.uint16)
        for column in counts.T[1:]:
            distances += column
        return distances if among is None else distances[among]

    def _on_device(self, items: Any, query: Any) -> Any:
        bits = items ^ query
        bits -= bits >> 1 & 0x55
        bits = (bits & 0x33) + (bits >> 2 & 0x33)
        return (bits + (bits >> 4) & 0x0F).sum(1)
