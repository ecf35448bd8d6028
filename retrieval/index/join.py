"""The nearest neighbours of many vectors at once, among themselves or among others.

On the CPU, k-means cuts a large set into cells, and each cell meets all the queries that lie near it in one
matrix product. In a self-join every cosine serves both of its vectors. A device compares all pairs.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from retrieval.common.checks import whole_number
from retrieval.common.threads import default_threads, run_together
from retrieval.index.flat import Resident
from retrieval.index.kernels.neighbours import offer

EXACT_PAIRS = 10**9  # Up to so many are all compared.
PROBES = 16  # cells that a query meets
CELLS = 2.0  # times the square root of the number of items
SAMPLED, ROUNDS = 32, 5  # items for each cell, and steps, of k-means
LEFTS, RIGHTS = 1024, 1024  # the sides of a block of cosines that stays in the cache
DEVICE_BLOCK = 2**27  # cosines


class Neighbours(NamedTuple):
    """(queries, k) each, nearest first. A list that the probed cells could not fill ends in -1 and -inf."""

    cosines: np.ndarray
    rows: np.ndarray


def join(
    vectors: np.ndarray,
    k: int,
    queries: np.ndarray | None = None,
    among: np.ndarray | None = None,
    device: Any = None,
    probes: int = PROBES,
) -> Neighbours:
    """For the rows `queries` of (n, d) float32 unit vectors, or for all, the k nearest of the rows `among`.

    Without `among` it is a self-join of the queries, in which none is its own neighbour. The vectors may be
    mapped from a file, and are not copied on the CPU.
    """
    queries = np.arange(len(vectors)) if queries is None else queries
    items, is_self = (queries, True) if among is None else (among, False)
    k = max(0, min(whole_number("k", k, least=0), len(items) - is_self))
    if not k or not len(queries):
        return Neighbours(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32))
    if device is not None:
        cosines, places = _on_device(vectors, k, queries, items, is_self, device)
    else:
        with threadpool_limits(1, "blas"):
            if len(queries) * len(items) <= EXACT_PAIRS:
                meetings = _all_meetings(len(queries), len(items), is_self)
            else:
                meetings = _cell_meetings(vectors, queries, items, is_self, probes)
            cosines, places = _nearest(
                vectors, queries, vectors, items, k, meetings, is_self, threading.Lock()
            )
    return Neighbours(cosines, np.append(items, -1).astype(np.int32)[places])


Meetings = Iterable[tuple[np.ndarray, np.ndarray]]  # the places of some queries, and of some items


def _nearest(
    left: np.ndarray,
    queries: np.ndarray,
    right: np.ndarray,
    items: np.ndarray,
    k: int,
    meetings: Meetings,
    is_self: bool,
    entering: AbstractContextManager,
) -> tuple[np.ndarray, np.ndarray]:
    """`entering` is a lock, unless no two meetings can touch one list."""
    cosines = np.full((len(queries), k), -np.inf, np.float32)
    places = np.full((len(queries), k), -1, np.int32)

    def meet(lefts: np.ndarray, rights: np.ndarray) -> None:
        for columns in _runs(rights, RIGHTS):
            held = right[items[columns]]
            for lines in _runs(lefts, LEFTS):
                block = left[queries[lines]] @ held.T
                with entering:
                    offer(block, lines, columns, cosines, places, is_self)

    _share_out(meet, iter(meetings))
    return cosines, places


def _share_out(work: Callable[..., None], jobs: Iterator[tuple]) -> None:
    taking, stopped = threading.Lock(), threading.Event()

    def take_jobs(_: int) -> None:
        try:
            while not stopped.is_set():
                with taking:
                    job = next(jobs, None)
                if job is None:
                    return
                work(*job)
        finally:
            stopped.set()  # An interrupt reaches only the main thread.

    run_together(take_jobs, range(default_threads()))


def _runs(places: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(places, -(-len(places) // most)) if len(places) else []


def _all_meetings(queries: int, items: int, is_self: bool) -> Meetings:
    for lines in _runs(np.arange(queries), 4 * LEFTS):
        yield lines, np.arange(lines[0] if is_self else 0, items)


def _cell_meetings(
    vectors: np.ndarray, queries: np.ndarray, items: np.ndarray, is_self: bool, probes: int
) -> Meetings:
    centres = _centres(vectors, items)
    probed = _nearest_cells(vectors, queries, centres, min(probes, len(centres)))
    homes = probed[:, :1] if is_self else _nearest_cells(vectors, items, centres, 1)
    members = _by_cell(homes, len(centres))
    visitors = _by_cell(probed[:, 1:] if is_self else probed, len(centres))
    most = 8 * max(RIGHTS, len(items) // len(centres))
    # Vectors so alike that k-means cannot part them would make one cell's work quadratic.
    parts = [_runs(own, most) for own in members]
    at_home = [(part, part) for some in parts for part in some] if is_self else []
    return at_home + [
        (others[turn :: len(some)].copy(), part)
        for some, others in zip(parts, visitors, strict=True)
        for turn, part in enumerate(some)
    ]


def _centres(vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Spherical k-means of a sample. `common.linalg` has one in torch, whose import takes longer."""
    from scipy.sparse import csr_array

    count = max(1, min(len(items), round(CELLS * len(items) ** 0.5)))
    sample = vectors[np.random.default_rng(0).permutation(items)[: SAMPLED * count]]
    centres, rows = sample[:count], np.arange(len(sample))
    for _ in range(ROUNDS):
        homes = _nearest_cells(sample, rows, centres, 1)[:, 0]
        sums = csr_array((np.ones(len(rows), np.float32), (homes, rows)), (count, len(rows))) @ sample
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        centres = np.divide(sums, lengths, out=centres.copy(), where=lengths > 0)
    return centres


def _nearest_cells(vectors: np.ndarray, rows: np.ndarray, centres: np.ndarray, k: int) -> np.ndarray:
    meetings = _all_meetings(len(rows), len(centres), False)
    return _nearest(vectors, rows, centres, np.arange(len(centres)), k, meetings, False, nullcontext())[1]


def _by_cell(cells: np.ndarray, count: int) -> list[np.ndarray]:
    """For each cell, the rows of (n, any) cells that name it."""
    flat = cells.astype(np.min_scalar_type(count)).ravel()  # Short integers are sorted by radix.
    order = flat.argsort(kind="stable")
    order //= max(1, cells.shape[1])
    return np.split(order, np.bincount(flat, minlength=count).cumsum()[:-1])


def _on_device(
    vectors: np.ndarray, k: int, queries: np.ndarray, items: np.ndarray, is_self: bool, device: Any
) -> tuple[np.ndarray, np.ndarray]:
    import torch

    resident = Resident(vectors, device)
    is_whole = len(items) == len(vectors) and np.array_equal(items, np.arange(len(items)))
    right, cosines, places = resident.rows(None if is_whole else items), [], []
    for lines in _runs(np.arange(len(queries)), max(1, DEVICE_BLOCK // len(items))):
        block = resident.rows(queries[lines]) @ right.T
        if is_self:
            block.diagonal(int(lines[0])).fill_(-torch.inf)
        best = block.topk(k)
        cosines.append(best.values)
        places.append(best.indices)
    return torch.cat(cosines).cpu().numpy(), torch.cat(places).cpu().numpy()
