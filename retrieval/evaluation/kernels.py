"""From codes or scores to groups of tied items, one query at a time.

Codes and labels are packed into words: (queries, words) on the query side and (words, items) on the other.
Each `measure_` function fills its last three arrays with a row for each query.
"""

import numpy as np
from numba import njit

from retrieval.evaluation.ties import GAIN, HITS, SHARED, SIZE, RankTables, gain, summarise
from retrieval.search.bits import popcount

TILE = 1024
COUNTERS = 4  # for each cell of a histogram, so that increments of a crowded cell do not wait on each other
LEFT_OUT = np.iinfo(np.int64).min


@njit(cache=True, nogil=True)
def _count_labels(labels: np.ndarray) -> int:
    count = 0
    for word in labels:
        count += popcount(word)
    return count


@njit(cache=True, nogil=True)
def _add_shared(labels: np.ndarray, item_labels: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add to `out` how many labels one query shares with each of the items from `start` on."""
    for word in range(len(labels)):
        wanted, row = labels[word], item_labels[word, start:]
        if wanted:
            for item in range(len(out)):
                out[item] += popcount(wanted & row[item])


@njit(cache=True, nogil=True)
def _add(
    groups: np.ndarray, by_shared: np.ndarray, group: int, shared: int, worth: float, count: int
) -> None:
    groups[group, SIZE] += count
    groups[group, HITS] += count * (shared > 0)
    groups[group, SHARED] += count * shared
    groups[group, GAIN] += count * worth
    by_shared[shared] += count


@njit(cache=True, nogil=True)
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
) -> None:
    """No sorting: count the items at each distance and number of shared labels."""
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
                    _add(groups, by_shared, distance, shared, worth, np.int64(count))
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )


def order_keys(scores: np.ndarray) -> np.ndarray:
    """(queries, items) int64 whose high halves have the order and the ties of `scores`, row by row."""
    with np.errstate(over="ignore"):
        single = np.add(scores, 0, dtype=np.float32)  # adding 0 makes -0.0 equal 0.0 in its bits too
    if scores.dtype == np.float32 or np.array_equal(single, scores):
        bits = single.view(np.int32)
        bits ^= bits >> 31 & 0x7FFFFFFF
    else:
        bits = np.array([np.unique(row, return_inverse=True)[1] for row in scores])
    return np.left_shift(bits, 32, dtype=np.int64, order="C")


@njit(cache=True, nogil=True)
def tag_keys(keys: np.ndarray, labels: np.ndarray, item_labels: np.ndarray, left_out: np.ndarray) -> None:
    """Put each item's count of shared labels in the low half of its key: a sort is faster than an argsort."""
    for query in range(len(keys)):
        _add_shared(labels[query], item_labels, np.int64(0), keys[query])
        if left_out[query] >= 0:
            keys[query, left_out[query]] = LEFT_OUT


@njit(cache=True, nogil=True)
def measure_sorted(
    keys: np.ndarray,
    labels: np.ndarray,
    cutoffs: np.ndarray,
    curve_ranks: np.ndarray,
    tables: RankTables,
    relevant: np.ndarray,
    measures: np.ndarray,
    curves: np.ndarray,
) -> None:
    """From tagged keys in ascending order."""
    groups = np.zeros((keys.shape[1], 4))
    for query in range(len(keys)):
        levels = _count_labels(labels[query]) + 1
        gains, by_shared = np.zeros(levels), np.zeros(levels, np.int64)
        for shared in range(levels):
            gains[shared] = gain(shared, levels - 1)
        group, end = -1, keys.shape[1]
        previous = LEFT_OUT >> 32
        while end and keys[query, end - 1] != LEFT_OUT:
            key, start = keys[query, end - 1], end - 1
            shared = key & 0xFFFFFFFF
            while start and keys[query, start - 1] == key:
                start -= 1
            # Within a tie the relevant items come first, so an irrelevant first item means that all are.
            # Such groups count the same merged with the one before, if that has no hits either.
            if key >> 32 != previous and (shared or group < 0 or groups[group, HITS]):
                group += 1
                for field in range(4):
                    groups[group, field] = 0
            _add(groups, by_shared, group, shared, gains[shared], end - start)
            previous, end = key >> 32, start
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )
