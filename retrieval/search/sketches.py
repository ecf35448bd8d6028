"""The default search's first pass over a large collection, which reads 40 bytes of each image."""

import numpy as np
from numba import njit

from retrieval.search.bits import popcount
from retrieval.search.rows import SKETCH_BITS, Rows
from retrieval.search.threads import default_threads, even_slices, run_together

WORDS = SKETCH_BITS // 64
IMAGES_PER_THREAD = 200_000
# 1 - cosine at each Hamming distance between sketches.
_GAPS = (1 - np.cos(np.linspace(0, np.pi, SKETCH_BITS + 1))).astype(np.float32)


def estimate_gaps(rows: Rows, query: Rows, tables: np.ndarray, base: float, slope: float) -> np.ndarray:
    """(n,) 1 - score, with each cosine estimated from sketches."""
    gaps, sketches = np.empty(len(rows), np.float32), rows.sketches.view(np.uint64)
    asked = query.sketches[0].view(np.uint64), tables, np.float32(base), np.float32(slope)
    run_together(
        lambda part: _estimate(sketches[part], rows.ranking_codes[part], *asked, _GAPS, gaps[part]),
        even_slices(len(rows), min(default_threads(), len(rows) // IMAGES_PER_THREAD)),
    )
    return gaps


@njit(cache=True, nogil=True)
def _estimate(
    sketches: np.ndarray,
    codes: np.ndarray,
    query: np.ndarray,
    tables: np.ndarray,
    base: np.float32,
    slope: np.float32,
    gap_at: np.ndarray,
    gaps: np.ndarray,
) -> None:
    for row in range(len(gaps)):
        distance, product = 0, slope
        for word in range(WORDS):
            distance += popcount(sketches[row, word] ^ query[word])
        for byte in range(codes.shape[1]):
            product *= tables[byte, codes[row, byte]]
        gaps[row] = gap_at[np.uint64(distance)] * (base + product)
