"""The default search: look-alikes first, then the images likeliest to share a class with the query.

    score = 1 - (1 - cosine) (1 - LABEL_WEIGHT * chance of a shared label)

A copy of the query scores 1 whatever its classes, and a query with no class is ranked by its looks.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.topk import hamming, highest_first, lowest
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import Ranking, SharedLabelRanking
from retrieval.search.rows import SKETCH_BITS, Rows

LABEL_WEIGHT = 0.9
EXACT_UP_TO = 50_000  # images; beyond, sketches choose a shortlist for the exact score
IMAGES_PER_THREAD = 10_000
GATHERED = 256  # scattered embeddings copied at once
SHORTLIST, SHORTLIST_PER_HIT = 3000, 10
BLOCK = 32_768  # images whose temporary arrays stay in the cache
# 1 - cosine at each Hamming distance between sketches.
GAPS = (1 - np.cos(np.linspace(0, np.pi, SKETCH_BITS + 1))).astype(np.float32)
_passes = count()


class Discount(NamedTuple):
    """What multiplies an image's 1 - cosine: base + slope * the product of tables[byte, its code's byte]."""

    tables: np.ndarray  # (bytes, 256) float32
    base: float
    slope: float

    @classmethod
    def of(cls, query: Rows, ranking: Ranking, bits: int) -> "Discount":
        code = query.ranking_codes[0]
        if isinstance(ranking, SharedLabelRanking):
            # Classes under their threshold are not stored, but the ranking code remembers them roughly.
            probabilities = ranking.centroids[code[ranking.groups], np.arange(len(ranking.groups))]
            probabilities[query.labels] = query.probabilities
            return cls(np.exp(-ranking.tables_for(probabilities[None])[0]), 1 - LABEL_WEIGHT, LABEL_WEIGHT)
        # With Hamming codes alone, the chance is taken to fall by e with every quarter of the bits.
        nothing = np.empty((1, 0))
        tables = ranking.tables(Encoding(nothing, nothing, nothing, nothing, {}, query.ranking_codes))[0]
        return cls(np.exp(tables * np.float32(4 / bits)), 1.0, -LABEL_WEIGHT)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        product = np.ones(len(codes), np.float32)
        for table, column in zip(self.tables, codes.T, strict=True):
            product *= table.take(column)
        return self.base + self.slope * product


def cosines(rows: Rows, query: Rows, among: np.ndarray | None) -> np.ndarray:
    """The query's cosine with the images `among`, or with all."""
    embeddings, asked = rows.embeddings, query.embeddings[0]
    few = among if among is not None and 8 * len(among) < len(rows) else None

    # Row by row, so that copies tie exactly, and BLAS's threads are not left spinning beside ours.
    def of(part: slice) -> np.ndarray:
        if few is None:
            return np.vecdot(embeddings[part], asked)
        blocks = even_slices(part.stop - part.start, (part.stop - part.start) // GATHERED)
        return np.concatenate([np.vecdot(embeddings.take(few[part][some], 0), asked) for some in blocks])

    length, share = (len(rows), IMAGES_PER_THREAD) if few is None else (len(few), 4 * GATHERED)
    found = np.concatenate(run_together(of, even_slices(length, min(default_threads(), length // share))))
    return (found if few is not None or among is None else found[among]).clip(-1, 1)


def estimated_gaps(rows: Rows, query: Rows, discount: Discount, compiled: bool) -> np.ndarray:
    """(n,) 1 - score, with each cosine estimated from sketches. Either way gives the same values.

    Loading the compiled kernel takes longer than one pass without it, and a command makes only one.
    """
    if compiled:
        from retrieval.search.sketches import estimate_gaps

        return estimate_gaps(rows, query, GAPS, *discount)
    return np.concatenate(
        [
            GAPS.take(hamming(rows.sketches[part], query.sketches[0])) * discount(rows.ranking_codes[part])
            for part in even_slices(len(rows), len(rows) // BLOCK)
        ]
    )


def most_alike(
    rows: Rows, query: Rows, discount: Discount, k: int, among: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The best k of the ascending rows `among`, or of all, and their scores."""
    shortlist = SHORTLIST + SHORTLIST_PER_HIT * k
    if len(rows if among is None else among) > max(EXACT_UP_TO, shortlist):
        gaps = estimated_gaps(rows, query, discount, compiled=next(_passes) > 0)
        among = lowest(gaps, shortlist) if among is None else among[lowest(gaps[among], shortlist)]
    codes = rows.ranking_codes if among is None else rows.ranking_codes.take(among, axis=0)
    scores = 1 - (1 - cosines(rows, query, among)) * discount(codes)
    best = highest_first(scores, k)
    return best if among is None else among[best], scores[best]
