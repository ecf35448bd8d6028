"""What every search gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Matches(NamedTuple):
    """One list of results, best first."""

    rows: np.ndarray
    scores: np.ndarray  # at most 1
    objects: np.ndarray | None = None  # the region that matched in each
    label: int | None = None  # the class that this list answers for, in a grouped search
    distances: np.ndarray | None = None  # Hamming
    looks: np.ndarray | None = None  # the distances between sketches, which put equal scores in order
    boxes: np.ndarray | None = None  # (hits, 4) fractions of each image, in place of `objects`
    asked: Sequence[int] = ()  # the query's classes that the cluster `label` answers for
    held: np.ndarray | None = None  # in a search by texts, whether each holds them all; those come first

    def at(self, places: np.ndarray | slice) -> "Matches":
        return Matches._make(x[places] if isinstance(x, np.ndarray) else x for x in self)
