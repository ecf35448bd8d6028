"""What every search gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Matches(NamedTuple):
    """One list of results, best first."""

    rows: np.ndarray
    scores: np.ndarray  # at most 1
    objects: np.ndarray | None = None  # the region that matched in each
    label: int | None = None  # the class that this list answers for
    distances: np.ndarray | None = None  # Hamming
    looks: np.ndarray | None = None  # the distances between sketches, which put equal scores in order
    boxes: np.ndarray | None = (
        None  # (hits, 4) fractions of each image, from word codes, in place of `objects`
    )
    text: str | None = None  # the words that those boxes show
    asked: Sequence[
        int
    ] = ()  # the query's classes that a cluster answers for, where `label` is the cluster's
