"""How many relevant items there are, from a random audit that is stratified by rank.

The unlabelled items are cut into strata that grow down the ranking, and the upper ones are sampled
more densely. The share of relevant items is taken to fall along a logistic curve in log rank, to a
floor; each stratum scatters about that curve. Curve, floor and scatter are all unknown, and are
averaged over a grid. So a ranking that tells nothing gives a wide interval, not a wrong one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, expit, softmax

FIRST_STRATUM = 8
GROWTH = 1.6
DENSITY = 0.45  # an item's chance of being drawn falls as its rank to this power
DRAWS = 4000
# The curves allow for stragglers that good features seldom leave, so their median cut-off is 1.4 to 1.5 times
# the true rank on VOC2007 `train`. This quantile is 1.1 times it.
LIKELY = 0.2


@dataclass(frozen=True)
class Estimate:
    """Counts include the items labelled relevant."""

    count: int  # the median
    low: int
    high: int
    found: int  # labelled relevant so far
    cutoff: int  # rank(cutoff) reaches the chosen recall, with the chosen confidence
    audited: int
    likely_cutoff: int  # the best estimate of where that recall is reached, with no guarantee


def strata_edges(count: int, clicks: int) -> np.ndarray:
    """The first rank of each stratum, then `count`. Every stratum can have a few of the clicks."""
    strata = int(min(np.log(max(count / FIRST_STRATUM, 1)) / np.log(GROWTH), clicks // 4))
    inner = np.geomspace(FIRST_STRATUM, max(count, FIRST_STRATUM), strata + 1)[:-1]
    return np.unique(np.r_[0, inner.astype(np.int64), count])


def draw_audit(count: int, clicks: int, random: np.random.Generator) -> np.ndarray:
    """Ranks to ask about, shuffled so that an audit left half done is still a random sample."""
    if clicks >= count:
        return random.permutation(count)
    edges = strata_edges(count, clicks)
    sizes, shares = np.diff(edges), np.diff((edges + 40.0) ** (1 - DENSITY))
    taken = np.ones_like(sizes)
    for _ in range(clicks - len(sizes)):
        taken[np.where(taken < sizes, shares / (taken + 0.5), -1).argmax()] += 1
    picks = [
        start + random.choice(size, n, replace=False)
        for start, size, n in zip(edges, sizes, taken, strict=False)
    ]
    return random.permutation(np.concatenate(picks))


def with_rows_at(ranking: np.ndarray, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The ranking with these of its rows moved to the ranks at which they were drawn.

    So an audit keeps its strata, and its count, under a model that ranks otherwise than the one that drew it.
    """
    moved, free = np.empty_like(ranking), np.ones(len(ranking), bool)
    moved[ranks], free[ranks] = rows, False
    moved[free] = ranking[np.isin(ranking, rows, invert=True, kind="table")]
    return moved


def draw_unseen(
    edges: np.ndarray, asked: np.ndarray, hits: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """(DRAWS, strata): plausible numbers of relevant items among those of each stratum not asked about."""
    count, sizes = max(edges[-1], 2), np.diff(edges)
    log_ranks = np.log(edges[:-1] + sizes / 2)
    middle, slope, floor, firmness = (
        axis.reshape(-1, 1)
        for axis in np.meshgrid(
            np.linspace(-2, np.log(count) + 2, 32),  # the log rank at which half are relevant
            [0.3, 0.6, 0.9, 1.2, 1.5, 1.9, 2.4, 3.2, 5],
            np.geomspace(0.03 / count, 0.3, 11),
            [1, 4, 16],  # a stratum's rate strays from the curve by one over the root of this
        )
    )
    rates = (floor + (1 - floor) * expit(slope * (middle - log_ranks))).clip(1e-9, 1 - 1e-4)
    yes, no = firmness / (1 - rates), firmness / rates
    evidence = (betaln(yes + hits, no + asked - hits) - betaln(yes, no)).sum(1)
    curves = random.choice(len(rates), DRAWS, p=softmax(evidence))
    return random.binomial(sizes - asked, random.beta(yes[curves] + hits, no[curves] + asked - hits))


def cutoffs_for(
    unseen: np.ndarray,
    strata: np.ndarray,
    found: int,
    recall: float,
    confidences: tuple[float, ...],
    random: np.random.Generator,
) -> list[int]:
    """For each confidence, how far down a ranking of unlabelled items, given as `strata`, the recall lies.

    A stratum's relevant items are taken to lie anywhere in it, which errs toward a longer list.
    """
    sizes = np.bincount(strata, minlength=unseen.shape[1])
    needed = recall * (found + unseen.sum(1))
    beyond, missed, last = sizes, unseen, 0
    chances: dict[int, float] = {}
    depths = np.unique(np.r_[0, np.geomspace(1, max(len(strata), 1), 150).round()].astype(np.int64))
    for depth in depths[depths >= min(needed.min() - found, depths[-1])]:  # A shorter list has no room.
        left = beyond - np.bincount(strata[last:depth], minlength=len(sizes))
        beyond, missed, last = left, random.binomial(missed, left / beyond.clip(min=1)), depth
        chances[int(depth)] = np.mean(found + (unseen - missed).sum(1) >= needed)
        if chances[int(depth)] >= max(confidences):
            break
    return [next((depth for depth, x in chances.items() if x >= least), int(last)) for least in confidences]


def estimate_count(
    edges: np.ndarray,
    strata: np.ndarray,
    audited: np.ndarray,
    answers: np.ndarray,
    found: int,
    recall: float,
    confidence: float,
    random: np.random.Generator,
) -> Estimate:
    """The other arrays describe, in their present order, the items from which the audit was drawn.

    `answers` is 1, 0, or -1 for an item with no label. `found` counts all items labelled relevant.
    """

    def tally(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(strata[chosen], minlength=len(edges) - 1)

    asked = tally(audited & (answers >= 0))
    unseen = draw_unseen(edges, asked, tally(audited & (answers > 0)), random)
    # Later labels were not drawn at random, so they say nothing of rates. They only use up items.
    unseen = (unseen - tally(~audited & (answers > 0))).clip(0, tally(answers < 0))
    tail = (1 - confidence) / 2
    low, count, high = found + np.quantile(unseen.sum(1), [tail, 0.5, 1 - tail], method="inverted_cdf")
    sure, likely = cutoffs_for(
        unseen, strata[answers < 0], found, recall, (confidence, min(LIKELY, confidence)), random
    )
    likely = min(sure, max(likely, int(np.ceil(recall * count)) - found))  # It has room for that many.
    return Estimate(int(count), int(low), int(high), found, found + sure, int(asked.sum()), found + likely)
