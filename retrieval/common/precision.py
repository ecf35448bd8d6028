"""Average precision of a ranking. Where items tie, `evaluation/ties.py` has its expectation."""

import numpy as np


def top_average_precision(hits: np.ndarray, relevant: int, top: int) -> float:
    """The sum of the precisions at the relevant ranks of the top, over the most there could be.

    >>> round(top_average_precision(np.array([True, False, True]), relevant=4, top=3), 3)
    0.556
    """
    places = np.flatnonzero(hits[:top]) + 1
    return float((np.arange(1, len(places) + 1) / places).sum() / min(top, relevant)) if relevant else np.nan
