"""SimHash sketches, which choose a shortlist from a large collection by reading 32 bytes of each item."""

from typing import Any, NamedTuple

import numpy as np

from retrieval.common.threads import even_slices
from retrieval.index.flat import FlatHammingIndex, PqIndex
from retrieval.index.topk import lowest
from retrieval.models.vectors import SKETCH_BITS

BLOCK = 32_768  # items whose temporary arrays stay in the cache
SAMPLED = 256  # One item in so many sets the limit of a scan.
# 1 - cosine at each Hamming distance between sketches.
GAPS = (1 - np.cos(np.linspace(0, np.pi, SKETCH_BITS + 1))).astype(np.float32)


class Factors(NamedTuple):
    """What multiplies an item's 1 - cosine: base + slope * exp(-the asymmetric distance of its PQ code)."""

    tables: np.ndarray  # (bytes, 256) float32
    base: float
    slope: float

    def __call__(self, codes: PqIndex, among: np.ndarray | None = None) -> Any:
        distances = codes.distances(self.tables, among)
        return self.base + self.slope * (np.exp(-distances) if codes.device is None else (-distances).exp())


class SketchIndex(FlatHammingIndex):
    def shortlist(
        self,
        query: np.ndarray,
        k: int,
        among: np.ndarray | None,
        codes: np.ndarray,
        factors: Factors,
        compiled: bool,
    ) -> np.ndarray:
        """The rising rows of least estimated 1 - cosine times `factors`: k of them, and any that tie.

        `compiled` gives the same rows far sooner, but loading its kernel takes longer than one plain scan.
        """

        def gaps(rows: Any) -> np.ndarray:
            sketches, some = (
                x[rows] if isinstance(rows, slice) else x.take(rows, 0) for x in (self.items, codes)
            )
            return GAPS.take(FlatHammingIndex(sketches).distances(query)) * factors(PqIndex(some))

        sample = np.arange(0, self.size, SAMPLED) if among is None else among[::SAMPLED]
        if compiled and (place := 3 * k // (2 * SAMPLED) + 8) < len(sample):
            from retrieval.index.sketch_scan import discounted_within

            limit = np.partition(gaps(sample), place)[place]
            near = discounted_within(self.items, query, GAPS, codes, factors, limit)
            near = near if among is None else near[among.take(among.searchsorted(near), mode="clip") == near]
            if ((found := gaps(near)) <= limit).sum() >= k:  # Else the sample has misled.
                return near[lowest(found, k)]
        found = np.concatenate([gaps(part) for part in even_slices(self.size, self.size // BLOCK)])
        return lowest(found, k) if among is None else among[lowest(found[among], k)]
