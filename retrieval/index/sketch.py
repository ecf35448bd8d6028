"""SimHash sketches, which choose a shortlist from a large collection by reading 32 bytes of each item."""

from functools import cached_property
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

    def __call__(self, distances: Any) -> Any:
        return self.base + self.slope * (
            np.exp(-distances) if isinstance(distances, np.ndarray) else (-distances).exp()
        )


class SketchIndex(FlatHammingIndex):
    """`codes` are the same items' PQ codes."""

    def __init__(self, items: np.ndarray, device: Any = None, codes: Any = None) -> None:
        super().__init__(items, device)
        self.codes = codes

    def shortlist(
        self, query: np.ndarray, k: int, mask: np.ndarray | None, factors: Factors, compiled: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rising rows of least estimated 1 - cosine times `factors`, k and any ties, and their factors.

        `compiled` gives the same rows far sooner, but loading its kernel takes longer than one plain scan.
        `mask` is (n,) bool, and shuts out the other rows.
        """

        def gaps(sketches: np.ndarray, codes: np.ndarray) -> np.ndarray:
            sums = PqIndex(codes).distances(factors.tables)
            return GAPS.take(FlatHammingIndex(sketches).distances(query)) * factors(sums)

        sampled = slice(None) if mask is None else mask[::SAMPLED]
        sample = gaps(*self._sample)[sampled] if compiled else ()
        if (place := 3 * k // (2 * SAMPLED) + 8) < len(sample):
            from retrieval.index.kernels.sketch_scan import discounted_within

            limit = np.partition(sample, place)[place]
            rows, distances, sums = discounted_within(
                self.items, query, GAPS, self.codes, factors, limit, mask
            )
            weights = factors(sums)
            if ((found := GAPS.take(distances) * weights) <= limit).sum() >= k:  # Else the sample has misled.
                return rows[best := lowest(found, k)], weights[best]
        parts = even_slices(self.size, self.size // BLOCK)
        found = np.concatenate([gaps(self.items[part], self.codes[part]) for part in parts])
        rows = lowest(found, k) if mask is None else np.flatnonzero(mask)[lowest(found[mask], k)]
        return rows, factors(PqIndex(self.codes).distances(factors.tables, rows))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        return self.items[::SAMPLED].copy(), self.codes[::SAMPLED].copy()
