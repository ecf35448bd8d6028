"""The collection as one commit left it. Later commits never disturb a search that is under way."""

import threading
import zipfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from retrieval.collection.arrays import mapped
from retrieval.collection.catalogue import Catalogue, State
from retrieval.errors import InputError
from retrieval.files import replacing
from retrieval.search.rows import Rows
from retrieval.search.searcher import Searcher

if TYPE_CHECKING:
    from retrieval.models.ranking import Ranking
    from retrieval.search.clusters import Clusters


def arrays_folder(folder: Path, state: State) -> Path:
    return folder / f"arrays-{state.generation}"


def model_folder(folder: Path, state: State) -> Path:
    return folder / f"model-{state.fingerprint}"


class Snapshot:
    """Rows are never changed. One is dead if its image has gone, or has a later row."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.folder = catalogue.folder
        # Within the transaction, no writer can replace these files before they are mapped.
        with catalogue.transaction():
            self.state = state = catalogue.state()
            place = arrays_folder(self.folder, state)
            self.arrays = {name: mapped(place / name, extent) for name, extent in state.extents.items()}
            gone = [number for (number,) in catalogue.select("SELECT id FROM images WHERE NOT present")]
            self.folders = catalogue.folders()
        parts = dict(self.arrays)
        self.ids = parts.pop("ids", np.empty(0, np.int64))  # of each row
        self.rows = Rows(**parts) if parts else Rows.of_vectors(np.empty((0, 1)))
        self.last_id = max(int(self.ids.max(initial=0)), max(gone, default=0))
        self._last_rows = np.full(self.last_id + 1, -1)
        np.maximum.at(self._last_rows, self.ids, np.arange(len(self.ids)))
        self._live_rows = self._last_rows.copy()
        self._live_rows[gone] = -1
        self.live = np.zeros(len(self.ids), bool)
        self.live[self._live_rows[self._live_rows >= 0]] = True
        self.count = int(self.live.sum())
        self._clusters: Clusters | None = None
        self._clustering = threading.Lock()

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

    @cached_property
    def searcher(self) -> Searcher:
        live = None if self.count == len(self.ids) else self.live
        bits = self.state.bits, self.state.category_bits
        return Searcher(self.rows, *bits, lambda: self.ranking, self.clusters, live)

    @cached_property
    def ranking(self) -> "Ranking":
        from retrieval.models.stored import read_ranking

        return read_ranking(model_folder(self.folder, self.state))

    @cached_property
    def counts(self) -> dict[str, int]:
        labels = self.rows.labels[self.live[self.rows.owners]]
        counts = np.bincount(labels, minlength=len(self.state.classes)).tolist()
        return dict(zip(self.state.classes, counts, strict=True))

    def clusters(self) -> "Clusters":
        """The saved clusters, brought up to date with the images that have arrived since."""
        from retrieval.search.clusters import Clusters

        path, count = arrays_folder(self.folder, self.state) / "clusters-1.npz", len(self.rows.labels)
        with self._clustering:
            if self._clusters is None:
                saved = None
                # The file only saves time, so a damaged one or a disk that takes none is no obstacle.
                with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as file:
                    saved = Clusters(**file)
                held = -1 if saved is None else len(saved.memberships)
                self._clusters = Clusters.fit(self.rows, saved if held <= count else None)
                if held < count and path.parent.is_dir():
                    with suppress(OSError), replacing(path) as temporary:
                        np.savez(temporary, **vars(self._clusters))
            return self._clusters
