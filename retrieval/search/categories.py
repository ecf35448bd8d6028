"""The category table: a column for each class, holding the codes of the images in which it was found."""

from typing import NamedTuple

import numpy as np

from retrieval.common.threads import Lock
from retrieval.errors import InputError
from retrieval.index.hamming import HammingIndex
from retrieval.index.kernels.bits import checked_codes
from retrieval.models.encoding import entered


class Hits(NamedTuple):
    """Nearest first; ties in the order of adding."""

    distances: np.ndarray
    ids: np.ndarray


class CategoryTable:
    """Search for each object of a query among the images that hold an object of its class."""

    def __init__(self, thresholds: np.ndarray, bits: int) -> None:
        """`thresholds` has a probability for each class; `bits` is the length of the category codes."""
        self.thresholds, self.bits = np.array(thresholds, float), bits
        if self.thresholds.ndim != 1:
            raise InputError(
                f"thresholds must have a value for each class, not shape {self.thresholds.shape}."
            )
        self._indexes = [HammingIndex(bits) for _ in self.thresholds]
        self._ids = [np.empty(0, np.int64) for _ in self.thresholds]
        self._next_id, self._adding = 0, Lock()

    def __len__(self) -> int:
        """The number of entries: an image counts once for each of its columns."""
        return sum(map(len, self._indexes))

    def column(self, label: int) -> np.ndarray:
        """The ids of the images in a class's column."""
        return self._ids[self._checked_label(label)].copy()

    def add(self, probabilities: np.ndarray, codes: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Enter images by their (n, classes) probabilities and (n, classes, bytes) codes.

        Without `ids`, they count on from the highest so far.
        """
        self._check_shapes(probabilities, codes, dimensions=2)
        with self._adding:
            ids = self._next_id + np.arange(len(codes)) if ids is None else np.asarray(ids)
            if ids.shape != (len(codes),):
                raise InputError(f"ids must have shape {(len(codes),)}, not {ids.shape}.")
            images, labels = np.nonzero(entered(probabilities, self.thresholds))
            self.add_entries(ids[images], labels, codes[images, labels])
            self._next_id = int(ids.max(initial=self._next_id - 1)) + 1 if len(ids) else self._next_id

    def add_entries(self, ids: np.ndarray, labels: np.ndarray, codes: np.ndarray) -> None:
        """Enter objects that are already chosen: (m,) image ids, (m,) classes and (m, bytes) codes."""
        codes, ids, labels = checked_codes(codes, self.bits), np.asarray(ids), np.asarray(labels)
        if not ids.shape == labels.shape == (len(codes),):
            raise InputError(
                f"{len(codes)} codes need as many ids and classes, not {ids.shape} and {labels.shape}."
            )
        if not len(codes):
            return
        if ids.dtype.kind not in "iu":
            raise InputError(f"ids must be whole numbers, not {ids.dtype}.")
        order = np.argsort(labels, kind="stable")
        present, starts = np.unique(labels[order], return_index=True)
        columns = [self._checked_label(label) for label in present]
        with self._adding:
            for label, rows in zip(columns, np.split(order, starts[1:]), strict=True):
                self._ids[label] = np.concatenate([self._ids[label], ids[rows].astype(np.int64)])
                self._indexes[label].add(codes[rows])
            self._next_id = max(self._next_id, int(ids.max()) + 1)

    def search_column(self, label: int, queries: np.ndarray, k: int) -> Hits:
        """The (queries, min(k, entries)) nearest entries of one column to (queries, bytes) codes."""
        distances, rows = self._indexes[self._checked_label(label)].search(queries, k)
        return Hits(distances, self._ids[label][rows])

    def search(self, probabilities: np.ndarray, codes: np.ndarray, k: int) -> dict[int, Hits]:
        """The hits for each class found in one image, likeliest class first.

        The image is its (classes,) probabilities and (classes, bytes) codes.
        """
        self._check_shapes(probabilities, codes, dimensions=1)
        found = np.flatnonzero(entered(probabilities, self.thresholds)).tolist()
        found.sort(key=lambda label: -probabilities[label])
        batches = {label: self.search_column(label, codes[label], k) for label in found}
        return {label: Hits(hits.distances[0], hits.ids[0]) for label, hits in batches.items()}

    def _checked_label(self, label: int) -> int:
        if not isinstance(label, int | np.integer) or not 0 <= label < len(self.thresholds):
            raise InputError(f"A class is a number from 0 to {len(self.thresholds) - 1}, not {label}.")
        return label

    def _check_shapes(self, probabilities: np.ndarray, codes: np.ndarray, dimensions: int) -> None:
        shape, classes = probabilities.shape, len(self.thresholds)
        if len(shape) != dimensions or shape[-1] != classes or codes.shape[:-1] != shape:
            rows = "n, " * (dimensions - 1)
            raise InputError(
                f"Expected ({rows}{classes}) probabilities and ({rows}{classes}, bytes) codes, "
                f"not {shape} and {codes.shape}."
            )
