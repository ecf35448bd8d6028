"""The vocabulary of every index."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from retrieval.common.checks import whole_number
from retrieval.common.threads import Lock
from retrieval.errors import InputError


class Index(ABC):
    """Ids count from 0 in the order of adding. Any number of threads may add, remove and search."""

    def __init__(self) -> None:
        self._lock, self._removed = Lock(), np.empty(0, np.int64)

    @property
    @abstractmethod
    def size(self) -> int:
        """How many items were ever added, which is the length of a mask."""

    def __len__(self) -> int:
        return self.size - len(self._removed)

    @abstractmethod
    def add(self, codes: np.ndarray) -> None: ...

    def remove(self, ids: ArrayLike) -> None:
        """No search finds them again. The other items keep their ids."""
        with self._lock:
            self._removed = np.union1d(self._removed, checked_ids(ids, self.size))

    def search(
        self, queries: np.ndarray, k: int, mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and int64 ids, each (queries, at most k), nearest first and ties by id.

        Only the items for which the (size,) `mask` is True are found.
        """
        k, size = whole_number("k", k, least=0), self.size
        if mask is not None and (np.shape(mask) != (size,) or np.asarray(mask).dtype != bool):
            raise InputError(
                f"The mask must hold {size} bools, one for each id, and has the shape {np.shape(mask)}."
            )
        if mask is not None or len(self._removed):
            mask = np.ones(size, bool) if mask is None else np.array(mask)
            mask[self._removed[self._removed < size]] = False
        return self._search(queries, min(k, size if mask is None else int(mask.sum())), mask)

    @abstractmethod
    def _search(self, queries: np.ndarray, k: int, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """There are at least k items to be found."""


def checked_ids(ids: ArrayLike, size: int) -> np.ndarray:
    flat = np.ravel(ids)
    if len(flat) and (flat.dtype.kind not in "iu" or not 0 <= flat.min() <= flat.max() < size):
        raise InputError(f"Ids must be whole numbers from 0 to {size - 1}.")
    return flat.astype(np.int64)
