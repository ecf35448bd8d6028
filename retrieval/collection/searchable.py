"""A snapshot that can be searched, with what its searches work out once and share."""

import shlex
import threading
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.facts import Facts, facts_of
from retrieval.collection.folders import folders_of
from retrieval.collection.store.arrays import read_npz
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.snapshot import Snapshot
from retrieval.common.files import absolute, replacing
from retrieval.errors import DamageError, InputError
from retrieval.search.searcher import Searcher

if TYPE_CHECKING:
    from retrieval.models.ranking import Ranking
    from retrieval.models.words.codebook import Codebook
    from retrieval.search.clusters import Clusters

CLUSTERS = "clusters-1.npz"
RECENT_WORDS = 4  # whose members are kept, so that a count and the pages of a list share one scan


class Searchable(Snapshot):
    def __init__(self, catalogue: Catalogue, device: str | None, compiled: bool) -> None:
        self._device, self.catalogue, self._compiled = device, catalogue, compiled
        with catalogue.transaction():
            super().__init__(catalogue)
            self.folders = folders_of(catalogue)
        self._clusters: Clusters | None = None
        self._clustering = threading.Lock()
        self._albums: dict[tuple[str, Path], np.ndarray] = {}
        self._within: tuple[tuple, np.ndarray] | None = None  # the latest, as a user refines one search
        self.word_class = lru_cache(RECENT_WORDS)(
            lambda x: self.searcher.word_class(x, self.codebook.term(x))
        )

    @cached_property
    def searcher(self) -> Searcher:
        live = None if self.count == len(self.ids) else self.live
        device = None
        # One search ends before torch has been imported, let alone the codes uploaded.
        if self._compiled and self._device is not None and str(self._device) != "cpu":
            from retrieval.common.devices import choose_device

            device = choose_device(self._device)
        return Searcher(
            self.encoding,
            self.state.category_bits,
            lambda: self.ranking,
            self.clusters,
            live,
            device,
            self._compiled,
            codebook=lambda: self.codebook,
            classes=list(zip(self.state.classes, self.state.thresholds, strict=True)),
        )

    @cached_property
    def ranking(self) -> "Ranking":
        from retrieval.collection.store.models import kept_arrays
        from retrieval.models.ranking import load_ranking

        return load_ranking(kept_arrays(self.folder, self.state, "ranking"))

    @cached_property
    def has_words(self) -> bool:
        from retrieval.collection.store.models import kept_arrays

        if len(self.ids) or self.state.model is None:
            return self.encoding.words is not None
        return bool(kept_arrays(self.folder, self.state, "words"))

    @cached_property
    def codebook(self) -> "Codebook":
        from retrieval.collection.store.models import kept_arrays
        from retrieval.models.words.codebook import Codebook

        self.require_words()
        return Codebook(kept_arrays(self.folder, self.state, "words"))

    def require_words(self) -> None:
        if not self.has_words:
            raise InputError(self.why_no_words())

    def why_no_words(self) -> str:
        from retrieval.models.stored import WORDS_MODEL

        if self.state.model is None:
            return f"{self.folder} was made from vectors, so it cannot be searched by words."
        return (
            f"Model {self.state.model} cannot be searched by words. For that, run `retrieval index --rebuild "
            f"--model {WORDS_MODEL} -c {shlex.quote(str(self.folder))}`, which keeps ids and labels."
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        labels = self.encoding.region_table.labels[self.live[self.encoding.region_table.image_index]]
        counts = np.bincount(labels, minlength=len(self.state.classes)).tolist()
        return dict(zip(self.state.classes, counts, strict=True))

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.catalogue)

    @cached_property
    def albums(self) -> np.ndarray:
        """The album of each row."""
        return self.facts.albums[self.ids].astype(np.intp)

    @cached_property
    def taken(self) -> np.ndarray:
        """The time of each row, or NaT."""
        return self.facts.taken[self.ids]

    @cached_property
    def undated(self) -> int:
        return int(np.count_nonzero(~self._dated & self.live))

    def holds_folder(self, folder: str) -> bool:
        return bool(self._albums_under(folder).any())

    def within(
        self, folders: tuple[str, ...], after: np.datetime64 | None, before: np.datetime64 | None
    ) -> np.ndarray | None:
        """(rows,) bool: in any of these folders, from `after` on and before `before`. None for all."""
        if not folders and after is None and before is None:
            return None
        albums = np.any([self._albums_under(folder) for folder in folders], 0) if folders else None
        key, latest = (None if albums is None else albums.tobytes(), after, before), self._within
        if latest is None or latest[0] != key:
            if albums is None:
                mask = np.ones(len(self.ids), bool)
            else:
                firsts, lengths = self._album_runs
                mask = albums[firsts].repeat(lengths)
            if after is not None:
                mask &= self.taken.view(np.int64) >= after.astype(np.int64)  # NaT is the least of them.
            if before is not None:
                mask &= self.taken.view(np.int64) < before.astype(np.int64)
                mask &= self._dated
            self._within = latest = key, mask
        return latest[1]

    @cached_property
    def _dated(self) -> np.ndarray:
        return ~np.isnat(self.taken)

    @cached_property
    def _album_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The album and the length of each run of rows. Folders are indexed whole, so there are few."""
        starts = np.flatnonzero(np.diff(self.albums, prepend=-1))
        return self.albums[starts], np.diff(starts, append=len(self.albums))

    def _albums_under(self, folder: str) -> np.ndarray:
        if (key := (folder, absolute(folder))) not in self._albums:
            self._albums[key] = self.facts.albums_under(folder, self.folders)
        return self._albums[key]

    def clusters(self) -> "Clusters":
        """The saved clusters, brought up to date with the images that have arrived since."""
        from retrieval.search.clusters import Clusters

        path, count = self.place / CLUSTERS, len(self.encoding.region_table.labels)
        with self._clustering:
            if self._clusters is None:
                saved = None
                # The file only saves time, so a damaged one or a disk that takes none is no obstacle.
                with suppress(DamageError):
                    saved = read_clusters(path)
                held = -1 if saved is None else len(saved.memberships)
                self._clusters = Clusters.fit(self.encoding, saved if held <= count else None)
                if held < count and path.parent.is_dir():
                    with suppress(OSError), replacing(path) as file:
                        np.savez(file, **vars(self._clusters))
            return self._clusters


def read_clusters(path: Path) -> "Clusters | None":
    from retrieval.search.clusters import Clusters

    try:
        return Clusters(**read_npz(path)) if path.exists() else None
    except (DamageError, TypeError):
        raise DamageError(
            f"{path} is damaged. Delete it; the next search by clusters makes it again."
        ) from None
