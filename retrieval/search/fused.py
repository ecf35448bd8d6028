"""The default search: look-alikes first, then the images likeliest to share a class with the query.

    score = 1 - (1 - cosine) (1 - LABEL_WEIGHT * chance of a shared label)

A copy of the query scores 1 whatever its classes, and a query with no class is ranked by its looks.
"""

import numpy as np

from retrieval.index.flat import CosineIndex
from retrieval.index.sketch import Factors
from retrieval.index.topk import least
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import Ranking, SharedLabelRanking
from retrieval.search.matches import Matches
from retrieval.search.searcher import Searcher

LABEL_WEIGHT = 0.9
EXACT_UP_TO = 50_000  # images; beyond, on a CPU, sketches choose a shortlist for the exact score
SCATTERED = 4  # times as long to score the rows that pass a filter, which lie apart in memory
SHORTLIST, SHORTLIST_PER_HIT = 3000, 10


def label_factors(query: Encoding, ranking: Ranking, bits: int) -> Factors:
    if isinstance(ranking, SharedLabelRanking):
        # Classes under their threshold are not stored, but the ranking code remembers them roughly.
        code, found = query.ranking_codes[0], query.region_table
        probabilities = ranking.centroids[code[ranking.groups], np.arange(len(ranking.groups))]
        probabilities[found.labels] = found.probabilities
        return Factors(ranking.tables_for(probabilities[None])[0], 1 - LABEL_WEIGHT, LABEL_WEIGHT)
    # With Hamming codes alone, the chance is taken to fall by e with every quarter of the bits.
    return Factors(ranking.tables(query)[0] * np.float32(-4 / bits), 1.0, -LABEL_WEIGHT)


def by_fused_score(searcher: Searcher, query: Encoding, k: int, mask: np.ndarray | None) -> Matches:
    """The best k of the rows of a mask, or of all."""
    factors = label_factors(query, searcher.ranking(), searcher.bits)
    length, size = SHORTLIST + SHORTLIST_PER_HIT * k, len(searcher.encoding)
    count = size if mask is None else np.count_nonzero(mask)
    is_shortlisted = (
        searcher.device is None and size > EXACT_UP_TO and count > max(EXACT_UP_TO // SCATTERED, length)
    )
    if is_shortlisted:
        among, weights = searcher.sketches.shortlist(
            query.sketches[0], length, mask, factors, searcher.compiled
        )
    else:
        among = searcher.rows_in(mask)
        weights = factors(searcher.ranking_codes.distances(factors.tables, among))
    if is_shortlisted and searcher.compiled:
        from retrieval.index.kernels.sketch_scan import cosines_at

        distances = -cosines_at(searcher.encoding.column("embeddings", among), among, query.embeddings[0])
    elif among is not None and searcher.device is None:
        distances = CosineIndex(searcher.encoding.column("embeddings", among)).distances(
            query.embeddings[0], among
        )
    else:
        distances = searcher.embeddings.distances(query.embeddings[0], among)
    places, costs = least((1 + distances) * weights - 1, k)
    best = costs.argsort(kind="stable")[:k]
    return Matches(places[best] if among is None else among[places[best]], -costs[best])
