"""What the two LSH indexes share: they hold vectors, propose candidates and re-rank them exactly."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from retrieval.common.checks import whole_number
from retrieval.common.transfers import moved
from retrieval.errors import InputError
from retrieval.feedback.vectors import Vectors


class Neighbours(NamedTuple):
    """Nearest first, and ties by id."""

    distances: Tensor  # Euclidean
    ids: Tensor  # counted from 0 in the order of adding


class NeighbourIndex(ABC):
    radius: float | None = None

    def __init__(self, vectors: Any) -> None:
        self.vectors = vectors if isinstance(vectors, Vectors) else Vectors(vectors)
        if not len(self.vectors):
            raise InputError("An index is fitted to its first vectors, so it needs at least one.")

    def __len__(self) -> int:
        return len(self.vectors)

    def add(self, vectors: Any) -> None:
        """Take more items. The hash functions stay as they are."""
        self.vectors.add(vectors)

    def search(self, queries: Any, k: int) -> list[Neighbours]:
        """For each of (q, d) queries, the `k` nearest of its candidates: fewer if it has fewer."""
        k = whole_number("k", k, least=1)
        points = Vectors(queries, self.vectors.device, self.vectors.dimensions).all()
        found = []
        for some in points.split(16) if len(points) else []:
            for point, rows in zip(some, self.candidates(some, k), strict=True):
                distances, order = (self.vectors.take(rows) - point).norm(dim=1).sort(stable=True)
                count = k if self.radius is None else min(k, int((distances <= self.radius).sum()))
                found.append(Neighbours(distances[:count], moved(rows, order.device)[order[:count]]))
        return found

    @abstractmethod
    def candidates(self, queries: Tensor, k: int) -> list[np.ndarray]:
        """For each query, the rising ids of the items whose distance is worth measuring."""
