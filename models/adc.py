"""The kernel of asymmetric distances (ADC). It is apart so that reading a ranking loads no compiler."""

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.common.threads import default_threads, even_slices, run_together

ITEMS_PER_THREAD = 200_000


def score_tables(tables: np.ndarray, codes: np.ndarray, scores: np.ndarray) -> None:
    """Fill (queries, items) `scores` from (queries, bytes, 256) tables and (items, bytes) codes."""
    parts = even_slices(len(codes), min(default_threads(), scores.size // ITEMS_PER_THREAD))
    unrolled = (0,) * codes.shape[1]
    run_together(lambda part: _sum_tables(tables, codes, scores, part.start, part.stop, unrolled), parts)


@kernel
def _sum_tables(
    tables: np.ndarray, codes: np.ndarray, scores: np.ndarray, start: int, stop: int, unrolled: tuple
) -> None:
    """A tuple's length is known to the compiler, which then unrolls the loop over a code's bytes."""
    for query in range(len(tables)):
        table, row, part = tables[query], scores[query, start:stop], codes[start:stop]
        for item in range(len(part)):
            total = np.float32(0)
            for byte in range(len(unrolled)):
                total += table[byte, part[item, byte]]
            row[item] = total
