"""The exact expectation of each ranking metric over every order of tied items.

A ranking is a list of groups of tied items, best first. A group is four numbers: its SIZE, how many of its
items are relevant (HITS), and the sums of their SHARED label counts r and of their GAINs 2^r - 1.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from retrieval.search.bits import popcount

SIZE, HITS, SHARED, GAIN = range(4)

# What `measure` gives at a cut-off k. "AP over x" is the sum of precisions at relevant ranks, divided by x.
MEASURES = (
    "map_over_retrieved",
    "map_over_min_k_relevant",
    "map_over_relevant",
    "weighted_map",
    "ndcg",
    "acg",
    "precision",
    "recall",
)


class RankTables(NamedTuple):
    """Sums over the ranks 1 to i, so that a group of any size costs the same."""

    harmonic: np.ndarray
    discount: np.ndarray
    log_factorial: np.ndarray


def rank_tables(items: int) -> RankTables:
    ranks = np.arange(1, items + 1)
    terms = (1 / ranks, 1 / np.log2(ranks + 1), np.log(ranks))
    return RankTables(*(np.concatenate([[0], np.cumsum(term)]) for term in terms))


@njit(cache=True, nogil=True, error_model="numpy")
def _precision_sum(
    start: int, before: float, size: int, hits: float, mass: float, harmonic: np.ndarray
) -> float:
    """The expected sum, over a group's relevant items, of the running mass divided by the rank.

    The group follows `start` items of mass `before`. A relevant item's mass is 1 for AP, r for weighted AP.
    """
    if size == 1:
        return hits * (before + mass) / (start + 1)
    inverse_ranks = harmonic[start + size] - harmonic[start]
    earlier_in_group = size - (start + 1) * inverse_ranks
    return ((hits * before + mass) * inverse_ranks + mass * (hits - 1) / (size - 1) * earlier_in_group) / size


@njit(cache=True, nogil=True)
def _log_choose(total: int, chosen: int, log_factorial: np.ndarray) -> float:
    return log_factorial[total] - log_factorial[chosen] - log_factorial[total - chosen]


@njit(cache=True, nogil=True)
def _gains(most_shared: int) -> np.ndarray:
    """2^r - 1 for each r, scaled so that no number of labels overflows; the scale cancels in NDCG."""
    return np.array([0.5 ** (most_shared - r) - 0.5**most_shared for r in range(most_shared + 1)])


@njit(cache=True, nogil=True)
def _ideal_dcg(by_shared: np.ndarray, k: int, discount: np.ndarray) -> float:
    gains, total, start = _gains(len(by_shared) - 1), 0.0, 0
    for shared in range(len(by_shared) - 1, 0, -1):
        stop = min(start + by_shared[shared], k)
        total += gains[shared] * (discount[stop] - discount[start])
        start = stop
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def measure(groups: np.ndarray, by_shared: np.ndarray, k: int, tables: RankTables, out: np.ndarray) -> None:
    """Write MEASURES for the first k ranks. `by_shared[r]` items share r labels; some item shares one."""
    harmonic, discount, log_factorial = tables
    relevant = by_shared[1:].sum()
    group = start = 0
    hits = shared = precisions = weighted = dcg = 0.0
    while start + groups[group, SIZE] < k:
        size, found, mass = int(groups[group, SIZE]), groups[group, HITS], groups[group, SHARED]
        if found:
            precisions += _precision_sum(start, hits, size, found, found, harmonic)
            weighted += _precision_sum(start, shared, size, found, mass, harmonic)
            dcg += groups[group, GAIN] / size * (discount[start + size] - discount[start])
            hits += found
            shared += mass
        start += size
        group += 1

    # The last group straddles k. How many of its hits fall inside is hypergeometric, and two of the
    # denominators depend on that number, so the expectation runs over it.
    size, inside, among = int(groups[group, SIZE]), k - start, int(groups[group, HITS])
    mean_shared = groups[group, SHARED] / max(among, 1)
    total = precision_sum = over_retrieved = weighted_over_retrieved = 0.0
    for drawn in range(max(0, inside - size + among), min(inside, among) + 1):
        log_chance = (
            _log_choose(among, drawn, log_factorial)
            + _log_choose(size - among, inside - drawn, log_factorial)
            - _log_choose(size, inside, log_factorial)
        )
        if log_chance < -45:
            continue
        chance = np.exp(log_chance)
        plain = precisions + _precision_sum(start, hits, inside, drawn, drawn, harmonic)
        graded = weighted + _precision_sum(start, shared, inside, drawn, drawn * mean_shared, harmonic)
        total += chance
        precision_sum += chance * plain
        over_retrieved += chance * plain / max(hits + drawn, 1)
        weighted_over_retrieved += chance * graded / max(hits + drawn, 1)

    hits += among * inside / size
    dcg += groups[group, GAIN] / size * (discount[k] - discount[start])
    out[0] = over_retrieved / total
    out[1] = precision_sum / total / min(k, relevant)
    out[2] = precision_sum / total / relevant
    out[3] = weighted_over_retrieved / total
    out[4] = dcg / _ideal_dcg(by_shared, k, discount)
    out[5] = (shared + groups[group, SHARED] * inside / size) / k
    out[6] = hits / k
    out[7] = hits / relevant


@njit(cache=True, nogil=True, error_model="numpy")
def _summarise(
    groups: np.ndarray,
    by_shared: np.ndarray,
    cutoffs: np.ndarray,
    curve_ranks: np.ndarray,
    tables: RankTables,
    measures: np.ndarray,
    curve: np.ndarray,
) -> int:
    """Write one query's measures and its expected hits at `curve_ranks`; give its count of relevant items."""
    items, relevant = by_shared.sum(), by_shared[1:].sum()
    if relevant == 0:
        return 0
    for position, k in enumerate(cutoffs):
        measure(groups, by_shared, min(k, items), tables, measures[position])
    group, start, hits = 0, 0.0, 0.0
    for position, rank in enumerate(np.minimum(curve_ranks, items)):
        while start + groups[group, SIZE] < rank:
            start += groups[group, SIZE]
            hits += groups[group, HITS]
            group += 1
        curve[position] = hits + groups[group, HITS] * (rank - start) / groups[group, SIZE]
    return relevant


@njit(cache=True, nogil=True)
def _count_labels(labels: np.ndarray) -> int:
    count = 0
    for word in labels:
        count += popcount(word)
    return count


@njit(cache=True, nogil=True)
def _count_shared(query: np.ndarray, items: np.ndarray, start: int, out: np.ndarray) -> None:
    """Labels in common between a (words,) query and the (words, n) items from `start` on."""
    out[:] = 0
    for word in range(len(query)):
        wanted = query[word]
        if wanted:
            row = items[word, start : start + len(out)]
            for item in range(len(out)):
                out[item] += popcount(wanted & row[item])


@njit(cache=True, nogil=True)
def _histogram(
    code: np.ndarray, labels: np.ndarray, item_codes: np.ndarray, item_labels: np.ndarray, left_out: int
) -> np.ndarray:
    """How many items lie at each (distance, number of shared labels) from one query."""
    levels, items = np.uint32(_count_labels(labels) + 1), item_codes.shape[1]
    # Learned codes crowd into a few cells; four counters a cell keep increments from waiting on each other.
    counts = np.zeros((64 * len(code) + 1) * levels * 4, np.uint32)
    buffer = np.empty(1024, np.uint32)
    for start in range(0, items, len(buffer)):
        cells = buffer[: items - start]
        _count_shared(labels, item_labels, start, cells)
        for word in range(len(code)):
            bits, row = code[word], item_codes[word, start : start + len(cells)]
            for item in range(len(cells)):
                cells[item] += np.uint32(popcount(bits ^ row[item])) * levels
        for item in range(len(cells)):
            cells[item] = cells[item] * 4 + (item & 3)
        for item in range(len(cells)):
            counts[cells[item]] += 1
        if start <= left_out < start + len(cells):
            counts[cells[left_out - start]] -= 1
    return counts.reshape(-1, 4).sum(axis=1).astype(np.int64).reshape(-1, np.int64(levels))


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
    """Fill the last three arrays with a row for each query. Queries are (q, words), items (words, n)."""
    for query in range(len(codes)):
        counts = _histogram(codes[query], labels[query], item_codes, item_labels, left_out[query])
        gains = _gains(counts.shape[1] - 1)
        groups = np.zeros((len(counts), 4))
        for distance in range(len(counts)):
            for shared in range(counts.shape[1]):
                _add(groups, distance, shared, gains[shared], counts[distance, shared])
        relevant[query] = _summarise(
            groups, counts.sum(axis=0), cutoffs, curve_ranks, tables, measures[query], curves[query]
        )


@njit(cache=True, nogil=True)
def measure_sorted(
    scores: np.ndarray,
    ascending: np.ndarray,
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
    """As `measure_hamming`, from (q, n) scores and their argsort."""
    shared = np.empty(scores.shape[1], np.uint32)
    groups = np.empty((scores.shape[1], 4))
    for query in range(len(scores)):
        _count_shared(labels[query], item_labels, 0, shared)
        gains = _gains(_count_labels(labels[query]))
        by_shared = np.zeros(len(gains), np.int64)
        groups[:] = 0
        group, previous = -1, scores[query, 0]
        for item in ascending[query, ::-1]:
            if item != left_out[query]:
                group += group < 0 or scores[query, item] != previous
                previous = scores[query, item]
                _add(groups, group, shared[item], gains[shared[item]], 1)
                by_shared[shared[item]] += 1
        relevant[query] = _summarise(
            groups, by_shared, cutoffs, curve_ranks, tables, measures[query], curves[query]
        )


@njit(cache=True, nogil=True, inline="always")
def _add(groups: np.ndarray, group: int, shared: int, gain: float, count: int) -> None:
    groups[group, SIZE] += count
    groups[group, HITS] += count * (shared > 0)
    groups[group, SHARED] += count * shared
    groups[group, GAIN] += count * gain
