"""The collection as one commit left it. Later commits never disturb a search that is under way."""

import numpy as np
from numpy.typing import ArrayLike

from retrieval.collection.store.arrays import StoredArray, has_sums
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.encoding import stored_encoding
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding

QUICK_CATALOGUE = 2**19  # bytes. The structure of so small a one is checked whenever it is opened.


class Snapshot:
    """Rows are never changed. One is dead if its image has gone, or has a later row."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.folder = catalogue.folder
        # Within the transaction, no writer can replace these files before they are mapped.
        with catalogue.transaction():
            self.revision, self.state = catalogue.revision(), (state := catalogue.state())
            if catalogue.path.stat().st_size <= QUICK_CATALOGUE:
                catalogue.check_structure()
            self.place = place = state.arrays_folder(self.folder)
            self._stored = {
                name: StoredArray(place / name, x, state.damage) for name, x in state.extents.items()
            }
            gone, last_listed = catalogue.gone(state), catalogue.last_id()
        self.arrays = {name: x.unchecked for name, x in self._stored.items()}  # Read them after `verify`.
        if self._stored:
            self.ids = self._stored["ids"].whole()  # of each row
            self.encoding = stored_encoding(self._stored, state.bits, len(state.classes))
        else:
            self.ids, self.encoding = np.empty(0, np.int64), Encoding.of_vectors(np.empty((0, 1)))
        self.last_id = max(int(self.ids.view(np.uint64).max(initial=0)), max(gone, default=0))
        if self.last_id > last_listed or min(gone, default=0) < 0:
            raise state.damage(catalogue.path, "damaged: its ids are not those of the arrays")
        self._last_rows = np.full(self.last_id + 1, -1)
        np.maximum.at(self._last_rows, self.ids, np.arange(len(self.ids)))
        self._live_rows = self._last_rows.copy()
        self._live_rows[gone] = -1
        self.live = np.zeros(len(self.ids), bool)
        self.live[self._live_rows[self._live_rows >= 0]] = True
        self.count = int(self.live.sum())

    def verify(self, *names: str) -> None:
        """Compare these arrays, or all, with their checksums. Each is read only once."""
        for name in sorted(self._stored.keys() & (names or self._stored)):
            self._stored[name].whole()

    def missing_sums(self) -> list[StoredArray]:
        return [x for x in self._stored.values() if not has_sums(x.path, x.extent)]

    def row_of(self, number: int, even_if_gone: bool = False) -> int:
        """The row of an id, or -1."""
        rows = self._last_rows if even_if_gone else self._live_rows
        return int(rows[number]) if 0 <= number < len(rows) else -1

    def rows_of(self, numbers: ArrayLike) -> np.ndarray:
        """The row of each id, or -1."""
        asked = np.asarray(numbers, np.int64)
        return np.where((asked >= 0) & (asked <= self.last_id), self._live_rows.take(asked, mode="clip"), -1)

    def checked_row(self, number: int) -> int:
        if not isinstance(number, int | np.integer) or (row := self.row_of(number)) < 0:
            raise InputError(f"{self.folder} has no image with the id {number}.")
        return row

    def holds_the_same(self, other: "Snapshot") -> bool:
        same_arrays = (self.state.generation, self.state.extents) == (
            other.state.generation,
            other.state.extents,
        )
        return self is other or (same_arrays and np.array_equal(self.live, other.live))
