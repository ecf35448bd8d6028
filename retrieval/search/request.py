"""What every search is given: a query in the terms of one encoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retrieval.models.encoding import Encoding
from retrieval.search.classes import ImageClass, WordClass


class Request(NamedTuple):
    k: int
    by: str = "default"
    pictures: Sequence[Encoding] = ()  # each the searchable encoding of one image
    box: np.ndarray | None = None  # as fractions of the one picture, whose word codes it chooses among
    texts: Sequence[WordClass] = ()
    wanted: Sequence[ImageClass] = ()
    unwanted: Sequence[ImageClass] = ()
    allowed: np.ndarray | None = None  # a mask of the images that pass all the filters, or None for all
    min_score: float | None = None  # in place of the thresholds of a picture's classes
    nearest_clusters: int = 1
    reach: float = 1.0

    @property
    def picture(self) -> Encoding:
        (only,) = self.pictures
        return only

    def regions(self) -> np.ndarray:
        """The picture's regions that a grouped search answers for. Naming some of its classes keeps those."""
        labels = self.picture.region_table.labels.tolist()
        wanted, unwanted = ({x.label for x in some} for some in (self.wanted, self.unwanted))
        named = [at for at, label in enumerate(labels) if label in wanted]
        return np.array(named or [at for at, label in enumerate(labels) if label not in unwanted], int)
