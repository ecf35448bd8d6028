"""The default search's first pass over a large collection, which reads 40 bytes of each image."""

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.bits import popcount
from retrieval.search.rows import SKETCH_BITS, Rows

WORDS = SKETCH_BITS // 64
IMAGES_PER_THREAD = 200_000
TILE = 512  # images whose distances are counted together, in vector registers


def estimate_gaps(
    rows: Rows, query: Rows, gap_at: np.ndarray, tables: np.ndarray, base: float, slope: float
) -> np.ndarray:
    """(n,) 1 - score, with each cosine estimated from sketches."""
    gaps, sketches = np.empty(len(rows), np.float32), rows.sketches.view(np.uint64)
    asked = tuple(query.sketches[0].view(np.uint64)), tuple(tables), np.float32(base), np.float32(slope)
    run_together(
        lambda part: _estimate(
            sketches[part].ravel(), rows.ranking_codes[part].ravel(), *asked, gap_at, gaps[part]
        ),
        even_slices(len(rows), min(default_threads(), len(rows) // IMAGES_PER_THREAD)),
    )
    return gaps


@kernel
def _estimate(
    sketches: np.ndarray,
    codes: np.ndarray,
    query: tuple,
    tables: tuple,
    base: np.float32,
    slope: np.float32,
    gap_at: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """The arrays are flat and the rest are tuples, so that every stride is known to the compiler."""
    distances, width = np.empty(TILE, np.uint32), len(tables)
    for start in range(0, len(gaps), TILE):
        words, bytes_, out = sketches[start * WORDS :], codes[start * width :], gaps[start : start + TILE]
        for row in range(len(out)):
            distance = 0
            for word in range(WORDS):
                distance += popcount(words[row * WORDS + word] ^ query[word])
            distances[row] = distance
        for row in range(len(out)):
            product = np.float32(1)
            for byte in range(width):
                product *= tables[byte][bytes_[row * width + byte]]
            out[row] = gap_at[distances[row]] * (base + slope * product)
