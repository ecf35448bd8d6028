"""Exact nearest neighbours of binary codes."""

import re
from typing import TYPE_CHECKING

import numpy as np

from retrieval.common.checks import whole_number
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.errors import InputError
from retrieval.index.base import Index
from retrieval.index.faiss_codes import FaissCodes, FaissGpuCodes
from retrieval.index.groups import group_equal, nearest_members
from retrieval.index.kernels.bits import checked_codes, merged_hits, split_hits
from retrieval.index.kernels.lanes import LANES, from_blocks, lane_words, to_blocks
from retrieval.index.kernels.scan import nearest_rows

if TYPE_CHECKING:
    import torch

    from retrieval.index.gpu_codes import GpuCodes

BACKENDS = {"cpu": ("numba", "faiss"), "cuda": ("triton", "faiss")}
BYTES_PER_THREAD = 2**23  # a shorter scan ends before a new thread has started
MAX_SEGMENT = 2**24  # codes; bounds the memory that an `add` needs on top of the index


class HammingIndex(Index):
    """Packed codes of any length, searched exactly. Distances are int32.

    >>> index = HammingIndex(bits=4)
    >>> index.add(np.array([[0b0111], [0b0001], [0b0010]], np.uint8))
    >>> distances, ids = index.search(np.array([[0b0000]], np.uint8), k=2)
    >>> distances.tolist(), ids.tolist()
    ([[1, 1]], [[1, 2]])
    """

    def __init__(
        self,
        bits: int,
        backend: str | None = None,
        threads: int | None = None,
        device: "str | torch.device | None" = None,
    ) -> None:
        """With no `device` the codes stay on the CPU. The `backend` is numba there, and triton on CUDA."""
        super().__init__()
        self.bits = whole_number("bits", bits, least=1)
        self.threads = default_threads() if threads is None else whole_number("threads", threads, least=1)
        self._store = _store(-(-self.bits // 8), backend, "cpu" if device is None else str(device))

    @property
    def size(self) -> int:
        return len(self._store)

    def add(self, codes: np.ndarray) -> None:
        """Copy in (n, bytes) uint8 codes, packed with bitorder="little"."""
        with self._lock:
            self._store.add(checked_codes(codes, self.bits))

    def _search(self, queries: np.ndarray, k: int, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        queries = checked_codes(queries, self.bits, "queries")
        if not k or not len(queries):
            return np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.int64)
        if mask is None:
            return self._store.search(queries, k, self.threads)
        # Asking for more until enough pass leaves the kernels as quick as they are without a mask.
        wanted = k * len(mask) // int(mask.sum())
        while True:
            distances, ids = self._store.search(queries, min(wanted := 2 * wanted, self.size), self.threads)
            passes = mask.take(ids, mode="clip") & (ids < len(mask))
            if (passes.sum(1) >= k).all():
                first = passes & (passes.cumsum(1) <= k)
                return distances[first].reshape(-1, k), ids[first].reshape(-1, k)


def _store(width: int, backend: str | None, device: str) -> "_Segments | GpuCodes | FaissCodes":
    if not (named := re.fullmatch(r"(cpu|cuda)(?::(\d+))?", device)):
        raise InputError(f"{device!r} is not a device. Use cpu, cuda or cuda:N.")
    kind, number = named.groups("0")
    if backend not in (None, *BACKENDS[kind]):
        raise InputError(f"On {kind}, backend must be one of {', '.join(BACKENDS[kind])}, not {backend!r}.")
    if backend == "faiss":
        return FaissCodes(width) if kind == "cpu" else FaissGpuCodes(width, int(number))
    if kind == "cpu":
        return _Segments()
    from retrieval.common.devices import choose_device, why_no_triton

    if fault := why_no_triton(chosen := choose_device(device)):
        raise InputError(
            f"Searching on {device} needs Triton, which does not run here ({fault}). It comes with torch's "
            "CUDA builds for Linux, and needs a C compiler. Otherwise use the device cpu."
        )
    from retrieval.index.gpu_codes import GpuCodes

    return GpuCodes(width, chosen)


class _Segment:
    """Consecutive codes, laid out for scanning. Where they repeat, each distinct code is stored once."""

    def __init__(self, codes: np.ndarray) -> None:
        self.count, self.width = codes.shape
        self.groups = group_equal(codes)
        distinct = codes if self.groups is None else codes[self.groups.members[self.groups.starts[:-1]]]
        self.rows, self.blocks = len(distinct), to_blocks(distinct)

    def codes(self) -> np.ndarray:
        distinct = from_blocks(self.blocks, self.rows, self.width)
        if self.groups is None:
            return distinct
        codes = np.empty((self.count, self.width), np.uint8)
        codes[self.groups.members] = np.repeat(distinct, np.diff(self.groups.starts), axis=0)
        return codes

    def search(self, queries: np.ndarray, k: int, threads: int) -> np.ndarray:
        """Threads share out the queries or, if those are too few, the codes."""
        threads = max(1, min(threads, len(queries) * self.blocks.nbytes // BYTES_PER_THREAD))
        shares = even_slices(len(queries), threads)
        runs = [
            slice(run.start * LANES, min(run.stop * LANES, self.rows))
            for run in even_slices(len(self.blocks), threads // len(shares))
        ]

        def search_share(share: slice) -> np.ndarray:
            some, bits = queries[share], 8 * self.width
            hits = merged_hits(
                run_together(lambda rows: nearest_rows(self.blocks, rows, some, k, bits), runs), k
            )
            return hits if self.groups is None else nearest_members(self.groups, hits, min(k, self.count))

        return np.concatenate(run_together(search_share, shares))


class _Segments:
    """Segments of falling size. Small ones merge as they grow, so many small adds stay cheap to search."""

    def __init__(self) -> None:
        self.segments: list[_Segment] = []

    def __len__(self) -> int:
        return sum(segment.count for segment in self.segments)

    def add(self, codes: np.ndarray) -> None:
        segments = self.segments.copy()  # a search in another thread keeps the old list
        for start in range(0, len(codes), MAX_SEGMENT):
            parts = [codes[start : start + MAX_SEGMENT]]
            count = len(parts[0])
            while segments and segments[-1].count <= min(4 * count, MAX_SEGMENT - count):
                parts.insert(0, segments.pop().codes())
                count += len(parts[0])
            segments.append(_Segment(np.concatenate(parts)))
        self.segments = segments

    def search(self, queries: np.ndarray, k: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        words, parts, first_id = lane_words(queries), [], 0
        for segment in self.segments:
            parts.append(segment.search(words, k, threads))
            parts[-1] += first_id
            first_id += segment.count
        return split_hits(merged_hits(parts, k))
