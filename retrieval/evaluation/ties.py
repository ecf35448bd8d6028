"""The exact expectation of each ranking metric over every order of tied items.

A ranking is a list of groups of tied items, best first. A group is four numbers: its SIZE, how many of its
items are relevant (HITS), and the sums of their SHARED label counts r and of their GAINs 2^r - 1.
"""

from typing import NamedTuple

import numpy as np

from retrieval.common.compiling import kernel

SIZE, HITS, SHARED, GAIN = range(4)

# What `summarise` gives at a cut-off k. "AP over x" is the sum of precisions at relevant ranks, divided by x.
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


@kernel(error_model="numpy")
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


@kernel
def _log_choose(total: int, chosen: int, log_factorial: np.ndarray) -> float:
    return log_factorial[total] - log_factorial[chosen] - log_factorial[total - chosen]


@kernel
def gain(shared: int, most_shared: int) -> float:
    """2^r - 1, scaled so that no number of labels overflows; the scale cancels in NDCG."""
    return 2.0 ** float(shared - most_shared) - 2.0 ** float(-most_shared)


@kernel
def _ideal_dcg(by_shared: np.ndarray, k: int, discount: np.ndarray) -> float:
    total, start = 0.0, 0
    for shared in range(len(by_shared) - 1, 0, -1):
        stop = min(start + by_shared[shared], k)
        total += gain(shared, len(by_shared) - 1) * (discount[stop] - discount[start])
        start = stop
    return total


@kernel(error_model="numpy")
def _measure(
    groups: np.ndarray, by_shared: np.ndarray, relevant: int, k: int, tables: RankTables, out: np.ndarray
) -> None:
    """Write MEASURES for the first k ranks."""
    harmonic, discount, log_factorial = tables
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


@kernel(error_model="numpy")
def summarise(
    groups: np.ndarray,
    by_shared: np.ndarray,
    cutoffs: np.ndarray,
    curve_ranks: np.ndarray,
    tables: RankTables,
    measures: np.ndarray,
    curve: np.ndarray,
) -> int:
    """Write one query's measures and its expected hits at `curve_ranks`; give its count of relevant items.

    `by_shared[r]` items share r labels with the query.
    """
    items = 0
    for count in by_shared:
        items += count
    relevant = items - by_shared[0]
    if relevant == 0:
        return 0
    for position in range(len(cutoffs)):
        _measure(groups, by_shared, relevant, min(cutoffs[position], items), tables, measures[position])
    group, start, hits = 0, 0.0, 0.0
    for position in range(len(curve_ranks)):
        rank = min(curve_ranks[position], items)
        while start + groups[group, SIZE] < rank:
            start += groups[group, SIZE]
            hits += groups[group, HITS]
            group += 1
        curve[position] = hits + groups[group, HITS] * (rank - start) / groups[group, SIZE]
    return relevant
