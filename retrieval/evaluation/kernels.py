"""From codes or scores to groups of tied items, one query at a time.

Codes and labels are packed into words: (queries, words) on the query side and (words, items) on the other.
Each `measure_` function fills its last three arrays with a row for each query.
"""

import numpy as np
from numba import uint32, uint64

from retrieval.compiling import kernel
from retrieval.evaluation.placing import WINDOW, count_between, sort_by_high_half
from retrieval.evaluation.ties import GAIN, HITS, SHARED, SIZE, RankTables, gain, summarise
from retrieval.search.bits import popcount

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


@kernel
def _separate(
    keys: np.ndarray,
    labels: np.ndarray,
    item_labels: np.ndarray,
    left_out: int,
    entries: np.ndarray,
    others: np.ndarray,
) -> tuple[np.int64, np.int64]:
    """Write, and count, the entries of the relevant items and the keys of the others.

    An entry has the item's key in its high half, and its number of shared labels in its low.
    """
    buffer, found, missed = np.empty(TILE, np.uint32), uint64(0), uint64(0)
    for first, stop in ((0, left_out), (left_out + 1, len(keys))):
        for start in range(first, stop, TILE):
            tile, shared = keys[start:stop], buffer[: stop - start]
            for item in range(len(shared)):
                shared[item] = 0
            _add_shared(labels, item_labels, start, shared)
            for item in range(len(shared)):  # Writing to both is faster than a branch.
                key, count = tile[item], shared[item]
                entries[found], others[missed] = uint64(key) << uint64(32) | count, key
                found += uint64(count > 0)
                missed += uint64(count == 0)
    return np.int64(found), np.int64(missed)


@kernel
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
    """Rank by `order_keys`. Groups take turns: a run of items that are not relevant, then a relevant key."""
    items = keys.shape[1]
    entries, spare = np.empty(items, np.uint64), np.empty(items, np.uint64)
    others, marks = np.empty(items, np.uint32), np.empty(items + WINDOW, np.uint32)
    groups = np.empty((2 * items + 1, 4))
    for query in range(len(keys)):
        found, missed = _separate(
            keys[query], labels[query], item_labels, max(left_out[query], -1), entries, others
        )
        if not found:
            continue
        ranked = sort_by_high_half(entries[:found], spare[:found])
        levels = _count_labels(labels[query]) + 1
        gains, by_shared = np.zeros(levels), np.zeros(levels, np.int64)
        for shared in range(levels):
            gains[shared] = gain(shared, levels - 1)
        count, hits, mass, worth = 0, 0, 0, 0.0
        for rank in range(found):
            key, shared = uint32(ranked[rank] >> uint64(32)), uint32(ranked[rank])
            if count == 0 or key != marks[count - 1]:
                marks[count], count, hits, mass, worth = key, count + 1, 0, 0, 0.0
            hits, mass, worth = hits + 1, mass + shared, worth + gains[shared]
            group = uint64(2 * count - 1)
            groups[group, HITS], groups[group, SHARED], groups[group, GAIN] = hits, mass, worth
            by_shared[shared] += 1
        by_shared[0] = missed
        between = count_between(marks, count, others[:missed])
        for place in range(len(between)):
            if place % 2 == 0:
                groups[place, HITS] = groups[place, SHARED] = groups[place, GAIN] = 0
            groups[place, SIZE] = groups[place, HITS] + between[place]
        relevant[query] = summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )
