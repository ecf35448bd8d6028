"""From codes or scores to groups of tied items, one query at a time.

Codes and labels are packed into words: (queries, words) on the query side and (words, items) on the other.
`measure_hamming` and `measure_sorted` fill the arrays from `relevant` on with a row for each query.
"""

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.evaluation.ties import GAIN, HITS, SHARED, SIZE, RankTables, gain, summarise
from retrieval.index.kernels.bits import popcount

TILE = 1024
COUNTERS = 4  # for each cell of a histogram, so that increments of a crowded cell do not wait on each other


@kernel
def _count_labels(labels: np.ndarray) -> int:
    count = 0
    for word in labels:
        count += popcount(word)
    return count


@kernel
def _add_shared(labels: np.ndarray, item_labels: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add to `out` how many labels one query shares with each of the items from `start` on."""
    for word in range(len(labels)):
        wanted, row = labels[word], item_labels[word, start:]
        if wanted:
            for item in range(len(out)):
                out[item] += np.uint32(popcount(wanted & row[item]))


@kernel
def _add(
    groups: np.ndarray, by_shared: np.ndarray, group: int, shared: int, worth: float, count: int
) -> None:
    groups[group, SIZE] += count
    groups[group, HITS] += count * (shared > 0)
    groups[group, SHARED] += count * shared
    groups[group, GAIN] += count * worth
    by_shared[shared] += count


@kernel
def measure_hamming(
    codes: np.ndarray,
    item_codes: np.ndarray,
    labels: np.ndarray,
    item_labels: np.ndarray,
    left_out: np.ndarray,
    cutoffs: np.ndarray,
    curve_ranks: np.ndarray,
    tables: RankTables,
    relevant: np.ndarray,
    measures: np.ndarray,
    curves: np.ndarray,
    near: np.ndarray,
) -> None:
    """No sorting: count the items at each distance and number of shared labels.

    `near` gets the items, and the relevant ones, at each of the least distances.
    """
    distances, items = 64 * codes.shape[1] + 1, item_codes.shape[1]
    buffer = np.zeros(TILE, np.uint32)
    for query in range(len(codes)):
        levels = _count_labels(labels[query]) + 1
        counts = np.zeros(distances * levels * COUNTERS, np.uint32)
        for start in range(0, items, TILE):
            cells = buffer[: items - start]
            for item in range(len(cells)):
                cells[item] = 0
            for word in range(codes.shape[1]):
                code, row = codes[query, word], item_codes[word, start:]
                for item in range(len(cells)):
                    cells[item] += popcount(code ^ row[item]) * levels
            _add_shared(labels[query], item_labels, start, cells)
            for item in range(len(cells)):
                cells[item] = cells[item] * COUNTERS + item % COUNTERS
            for item in range(len(cells)):
                counts[cells[item]] += 1
            if start <= left_out[query] < start + len(cells):
                counts[cells[left_out[query] - start]] -= 1

        groups, by_shared = np.zeros((distances, 4)), np.zeros(levels, np.int64)
        for shared in range(levels):
            worth = gain(shared, levels - 1)
            for distance in range(distances):
                for counter in range(COUNTERS):
                    count = counts[(distance * levels + shared) * COUNTERS + counter]
                    _add(groups, by_shared, distance, shared, worth, count)
        for distance in range(near.shape[1]):
            near[query, distance, 0], near[query, distance, 1] = (
                groups[distance, SIZE],
                groups[distance, HITS],
            )
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )


def order_keys(scores: np.ndarray) -> np.ndarray:
    """(queries, items) int32 that rise as `scores` fall and have the same ties, row by row."""
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(scores, np.float32)
    if scores.dtype != np.float32 and not np.array_equal(single, scores):
        return -np.array([np.unique(row, return_inverse=True)[1] for row in scores], np.int32)
    bits = single.view(np.int32)
    return (bits & 0x7FFFFFFF) * (-(bits >> 31) * 2 - 1)  # Both zeros get one key.


@kernel
def entries_of(
    keys: np.ndarray, labels: np.ndarray, item_labels: np.ndarray, left_out: np.ndarray
) -> np.ndarray:
    """Each item's key in the high half, and its number of shared labels in the low. One left out is last."""
    entries = keys.astype(np.int64) << 32
    for query in range(len(keys)):
        _add_shared(labels[query], item_labels, 0, entries[query])
        if left_out[query] >= 0:
            entries[query, left_out[query]] = 2**63 - 1
    return entries


@kernel
def measure_sorted(
    entries: np.ndarray,
    labels: np.ndarray,
    left_out: np.ndarray,
    cutoffs: np.ndarray,
    curve_ranks: np.ndarray,
    tables: RankTables,
    relevant: np.ndarray,
    measures: np.ndarray,
    curves: np.ndarray,
) -> None:
    """A run of items that are not relevant is one group, since their order moves no metric."""
    groups = np.empty((entries.shape[1] + 1, 4))
    for query in range(len(entries)):
        ranked, levels = (
            entries[query, : entries.shape[1] - (left_out[query] >= 0)],
            _count_labels(labels[query]) + 1,
        )
        gains, by_shared = (
            np.array([gain(shared, levels - 1) for shared in range(levels)]),
            np.zeros(levels, np.int64),
        )
        group, placed = -1, np.intp(0)
        for rank in np.flatnonzero(ranked & 0xFFFFFFFF):
            # Within a key, the items that are not relevant come first.
            key, start = ranked[rank] >> 32, rank
            while start > placed and ranked[start - 1] >> 32 == key:
                start -= 1
            if start > placed:
                groups[group := group + 1] = 0
                _add(groups, by_shared, group, 0, 0.0, start - placed)
            if not placed or ranked[placed - 1] >> 32 != key:
                groups[group := group + 1] = 0
                _add(groups, by_shared, group, 0, 0.0, rank - start)
            _add(groups, by_shared, group, ranked[rank] & 0xFFFFFFFF, gains[ranked[rank] & 0xFFFFFFFF], 1)
            placed = rank + 1
        groups[group + 1] = 0
        _add(groups, by_shared, group + 1, 0, 0.0, len(ranked) - placed)
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )
