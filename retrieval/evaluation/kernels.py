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
DIGIT = 11  # bits sorted in one pass; three passes cover a score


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
                out[item] += np.uint32(popcount(wanted & row[item]))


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
                    _add(groups, by_shared, distance, shared, worth, count)
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )


def order_keys(scores: np.ndarray) -> np.ndarray:
    """(queries, items) uint32 that rise as `scores` fall and have the same ties, row by row."""
    with np.errstate(over="ignore"):
        single = np.add(scores, 0, dtype=np.float32, order="C")  # adding 0 turns -0.0 into 0.0
    if scores.dtype == np.float32 or np.array_equal(single, scores):
        bits = single.view(np.int32)
        bits ^= ~(bits >> 31) & 0x7FFFFFFF
        return bits.view(np.uint32)
    return ~np.array([np.unique(row, return_inverse=True)[1] for row in scores], np.uint32)


@njit(cache=True, nogil=True)
def _sort_by_high_half(entries: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """A radix sort, several times as fast as an argsort. Gives whichever array ends up with the result."""
    mask = np.uint64(2**DIGIT - 1)
    for shift in range(32, 64, DIGIT):
        places = np.zeros(2**DIGIT, np.uint32)
        for position in range(len(entries)):
            places[entries[position] >> np.uint64(shift) & mask] += 1
        total = 0
        for digit in range(len(places)):
            places[digit], total = total, total + places[digit]
        for position in range(len(entries)):
            bucket = entries[position] >> np.uint64(shift) & mask
            spare[places[bucket]] = entries[position]
            places[bucket] += 1
        entries, spare = spare, entries
    return entries


@njit(cache=True, nogil=True)
def measure_keys(
    keys: np.ndarray,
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
    """Rank by `order_keys`. An entry is an item's key in its high half and its shared labels in its low."""
    items, half = keys.shape[1], np.uint64(32)
    entries, spare, groups = np.zeros(items, np.uint64), np.zeros(items, np.uint64), np.zeros((items, 4))
    for query in range(len(keys)):
        for item in range(items):
            entries[item] = np.uint64(keys[query, item]) << half
        _add_shared(labels[query], item_labels, 0, entries)
        count = items
        if left_out[query] >= 0:
            count -= 1
            entries[left_out[query]] = entries[count]
        ranked = _sort_by_high_half(entries[:count], spare[:count])

        levels = _count_labels(labels[query]) + 1
        gains, by_shared = np.zeros(levels), np.zeros(levels, np.int64)
        for shared in range(levels):
            gains[shared] = gain(shared, levels - 1)
        group = -1
        for rank in range(count):
            if rank == 0 or ranked[rank] >> half != ranked[rank - 1] >> half:
                group += 1
                for field in range(4):
                    groups[group, field] = 0
            shared = int(np.int64(np.uint32(ranked[rank])))
            _add(groups, by_shared, group, shared, gains[shared], 1)
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )
