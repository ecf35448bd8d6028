"""The exact top k of a run of blocks, by counting instead of a heap."""

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.index.kernels.bits import ROW_BITS, popcount
from retrieval.index.kernels.lanes import LANES, any_closer

TILE_BYTES = 16 * 1024  # of codes, which stay in the first-level cache while a batch of queries meets them
BATCH_CANDIDATES = 2**17  # held by the queries of one batch together


def nearest_rows(blocks: np.ndarray, rows: slice, queries: np.ndarray, k: int, bits: int) -> np.ndarray:
    """(queries, min(k, rows)) sorted hits among `rows`, which start on a block."""
    count = rows.stop - rows.start
    k = min(k, count)
    # Fewer than 2k candidates are ever within the limit, so dropping the others always makes room.
    room = min(4 * k, count) + LANES
    batch = max(1, min(BATCH_CANDIDATES // room, len(queries)))
    hits = np.empty((len(queries), k), np.int64)
    for start in range(0, len(queries), batch):
        some = queries[start : start + batch]
        candidates = np.empty((len(some), room), np.int64)
        counts = np.zeros((len(some), bits + 2), np.int64)
        state = np.tile(np.array([bits + 1, 0, 0]), (len(some), 1))
        scratch = np.empty(LANES, blocks.dtype), np.empty(LANES // 64, np.uint64)
        _scan(blocks, rows.start, rows.stop, some, k, candidates, counts, state, *scratch)
        _place(candidates, counts, state, hits[start : start + batch])
    return hits


@kernel
def _scan(
    blocks: np.ndarray,
    start: int,
    stop: int,
    queries: np.ndarray,
    k: int,
    candidates: np.ndarray,
    counts: np.ndarray,
    state: np.ndarray,
    distances: np.ndarray,
    marks: np.ndarray,
) -> None:
    """Collect, in row order, every code that was among the k nearest when it was met.

    A query's state is the limit (the k-th distance so far, which a later row must beat), how many candidates
    lie below it, and how many it holds. `counts` has the candidates at each distance.
    """
    tile, end = max(1, TILE_BYTES // blocks.strides[0]), (stop + LANES - 1) // LANES
    for first in range(start // LANES, end, tile):
        for query in range(len(queries)):
            limit, below, held = state[query, 0], state[query, 1], state[query, 2]
            for block in range(first, min(first + tile, end)):
                if not any_closer(blocks, block, queries, query, limit, distances, marks):
                    continue
                if held + LANES > candidates.shape[1]:
                    kept = 0
                    for position in range(held):
                        hit = candidates[query, position]
                        candidates[query, kept] = hit
                        kept += hit >> ROW_BITS <= limit
                    held = kept
                for part in range(LANES // 64):
                    marked = marks[part]
                    while marked:
                        lane = 64 * part + popcount(~marked & (marked - np.uint64(1)))  # the lowest mark
                        marked &= marked - np.uint64(1)
                        distance, row = np.int64(distances[lane]), block * LANES + lane
                        if distance < limit and row < stop:
                            candidates[query, held] = distance << ROW_BITS | row
                            counts[query, distance] += 1
                            held += 1
                            below += 1
                            while below >= k:
                                limit -= 1
                                below -= counts[query, limit]
            state[query, 0], state[query, 1], state[query, 2] = limit, below, held


@kernel
def _place(candidates: np.ndarray, counts: np.ndarray, state: np.ndarray, hits: np.ndarray) -> None:
    """A counting sort by distance, which keeps ties in row order."""
    for query in range(len(hits)):
        total = 0
        for distance in range(counts.shape[1]):
            counts[query, distance], total = total, total + counts[query, distance]
        for position in range(state[query, 2]):
            hit = candidates[query, position]
            rank = counts[query, hit >> ROW_BITS]
            if rank < hits.shape[1]:
                hits[query, rank] = hit
                counts[query, hit >> ROW_BITS] += 1
