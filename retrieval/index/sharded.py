"""A Hamming index whose codes are spread over the ranks of a process group."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from retrieval.common.ranks import gather_in, join, own_device
from retrieval.errors import InputError
from retrieval.index.base import checked_ids
from retrieval.index.hamming import HammingIndex
from retrieval.index.kernels.bits import checked_codes, joined_hits, merged_hits, split_hits

Result = TypeVar("Result")


class ShardedHammingIndex:
    """Answers as one HammingIndex would that had been given every rank's codes.

    Every rank of `group` (by default, all that torchrun started) makes the same calls in the same order.
    Input that is wrong on one rank raises on all. `options` are those of HammingIndex; with device="cuda"
    each rank takes the GPU of its local rank.
    """

    def __init__(self, bits: int, group: Any = None, **options: Any) -> None:
        from torch import distributed

        join()
        self._group, self._alone = group, not distributed.is_initialized()
        self._rank = 0 if self._alone else distributed.get_rank(group)
        if options.get("device") == "cuda":
            options["device"] = own_device("cuda")
        self.bits, self._count, self._removed = bits, 0, 0
        # For each `add`: its first id in this rank's index, and how far that is from the id among all.
        self._starts: list[int] = []
        self._shifts: list[int] = []

        def make() -> int:
            self._own = HammingIndex(bits, **options)
            return bits

        if len(set(self._on_all(make))) > 1:
            raise InputError("Every rank must give the same number of bits.")

    def __len__(self) -> int:
        """The codes of all ranks."""
        return self._count - self._removed

    def add(self, codes: np.ndarray) -> range:
        """Keep this rank's (n, bytes) codes, which may be none, and give their ids: rank 0's come first."""
        self._on_all(lambda: len(checked_codes(codes, self.bits)))
        before = self._own.size
        try:
            self._on_all(lambda: self._own.add(codes))
        except InputError as error:  # One rank has no room, but the others have taken theirs.
            self._number_from(before)
            raise InputError(f"{error} The codes that did fit were added.") from error
        return self._number_from(before)

    def _number_from(self, before: int) -> range:
        """Give ids to the codes that each rank has gained since it held `before`."""
        counts = self._on_all(lambda: self._own.size - before)
        first = self._count + sum(counts[: self._rank])
        self._starts.append(before)
        self._shifts.append(first - before)
        self._count += sum(counts)
        return range(first, first + counts[self._rank])

    def remove(self, ids: ArrayLike) -> None:
        """As HammingIndex.remove. Every rank gives the same ids."""
        gone = self._on_all(lambda: checked_ids(ids, self._count))[self._rank]
        for start, stop, shift in zip(
            self._starts, [*self._starts[1:], self._own.size], self._shifts, strict=False
        ):
            self._own.remove(gone[(start + shift <= gone) & (gone < stop + shift)] - shift)
        self._removed = sum(self._on_all(lambda: self._own.size - len(self._own)))

    def search(
        self, queries: np.ndarray, k: int, mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As HammingIndex.search. Every rank gives the same queries and gets the same answer.

        A rank's `mask` has a value for each of its own codes.
        """

        def search_own() -> tuple[tuple[int, int], np.ndarray]:
            distances, ids = self._own.search(queries, k, mask)
            ids = ids + np.array(self._shifts, np.int64)[np.searchsorted(self._starts, ids, "right") - 1]
            asked = zlib.crc32(checked_codes(queries, self.bits).tobytes()), k
            return asked, joined_hits(distances, ids)

        asked, parts = zip(*self._on_all(search_own), strict=True)
        if len(set(asked)) > 1:
            raise InputError("Every rank must search with the same queries and the same k.")
        return split_hits(merged_hits(list(parts), k))

    def _on_all(self, work: Callable[[], Result]) -> list[Result]:
        if self._alone:
            return [work()]
        outcome: Result | InputError
        try:
            outcome = work()
        except InputError as error:
            outcome = InputError(f"On rank {self._rank}: {error}")
        results = []
        for result in gather_in(self._group, outcome):
            if isinstance(result, InputError):
                raise result
            results.append(result)
        return results
