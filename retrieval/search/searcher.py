"""Every kind of search over the rows of encoded images."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.errors import InputError
from retrieval.index.topk import hamming, highest_first, lowest
from retrieval.search.rows import Rows

if TYPE_CHECKING:
    from retrieval.models.ranking import Ranking
    from retrieval.search.clusters import Clusters

SEARCHES = ("default", "category", "semantic", "labels", "clusters", "appearance")
GROUPED = ("category", "labels", "clusters")
REGION_BLOCK = 2048  # regions whose float32 copies stay in the cache


class Matches(NamedTuple):
    """One list of results, best first."""

    rows: np.ndarray
    scores: np.ndarray  # at most 1
    objects: np.ndarray | None = None  # the object that matched in each
    label: int | None = None  # the class that this list answers for
    distances: np.ndarray | None = None  # Hamming


class Column(NamedTuple):
    """The objects of one class."""

    objects: np.ndarray
    rows: np.ndarray
    probabilities: np.ndarray
    codes: np.ndarray

    def within(self, allowed: np.ndarray | None) -> "Column":
        if allowed is None:
            return self
        kept = np.flatnonzero(allowed[self.rows])
        return Column(*(part.take(kept, axis=0) for part in self))


class Searcher:
    """A query is the `Rows` of one image. `live` masks out rows, as does each search's `allowed`.

    The ranking and the clusters are passed as functions, because most searches need neither.
    """

    def __init__(
        self,
        rows: Rows,
        bits: int,
        category_bits: int,
        ranking: Callable[[], "Ranking"],
        clusters: Callable[[], "Clusters"],
        live: np.ndarray | None = None,
    ) -> None:
        self.rows, self.bits, self.category_bits, self.live = rows, bits, category_bits, live
        self._ranking, self._clusters = ranking, clusters
        self._columns: dict[int, Column] = {}

    def search(
        self,
        query: Rows,
        by: str,
        k: int,
        classes: Sequence[int] = (),
        without: Sequence[int] = (),
        nearest_clusters: int = 1,
        reach: float = 1.0,
    ) -> list[Matches]:
        """One list of at most k; or, for a search in GROUPED, one for each class that answers."""
        if by == "category" and not self.category_bits:
            raise InputError("This model hashes whole images and has no category codes. Search by semantic.")
        allowed = self.allowed(classes, without)
        if not len(self.rows):
            return []
        if by not in GROUPED:
            among = self._live_rows if allowed is self.live or allowed is None else np.flatnonzero(allowed)
            whole = {"default": self._default, "semantic": self._semantic, "appearance": self._appearance}
            return [whole[by](query, k, among)]
        # Naming some of the query's own classes asks about those alone.
        named = np.isin(query.labels, classes)
        asked = np.flatnonzero(named if named.any() else ~np.isin(query.labels, without))
        if by == "clusters":
            return self._by_clusters(query, asked, k, allowed, nearest_clusters, reach) if len(asked) else []
        in_column = self._category if by == "category" else self._labels
        return [in_column(query, int(index), k, allowed) for index in asked]

    def holding(self, classes: Sequence[int], without: Sequence[int], k: int) -> Matches:
        """The images with all of `classes` and none of `without`, by the product of their probabilities."""
        allowed = self.allowed(classes[1:], without)
        if not classes:
            rows = np.arange(min(k, len(self.rows))) if allowed is None else np.flatnonzero(allowed)[:k]
            return Matches(rows, np.ones(len(rows)))
        first = self.column(classes[0]).within(allowed)
        scores = first.probabilities
        for other in map(self.column, classes[1:]):
            scores = scores * other.probabilities[other.rows.searchsorted(first.rows)]
        best = highest_first(scores, k)
        return Matches(first.rows[best], scores[best], first.objects[best])

    def allowed(self, classes: Sequence[int], without: Sequence[int]) -> np.ndarray | None:
        """(n,) bool, or None for all."""
        allowed = self.live
        for label in (*classes, *without):
            passes = np.full(len(self.rows), label in without)
            passes[self.column(label).rows] = label not in without
            allowed = passes if allowed is None else passes & allowed
        return allowed

    def column(self, label: int) -> Column:
        if label not in self._columns:
            objects = np.flatnonzero(self.rows.labels == label)
            parts = self.rows.owners, self.rows.probabilities, self.rows.category_codes
            column = Column(objects, *(part.take(objects, axis=0) for part in parts))
            self._columns[label] = column.within(self.live)
        return self._columns[label]

    def telling_objects(self, query: Rows, rows: np.ndarray, classes: Sequence[int] = ()) -> np.ndarray:
        """For each image the object to show: of a class named, else shared, else its likeliest; or -1."""
        objects, places = self.rows.objects_of(rows)
        labels = self.rows.labels[objects]
        shared = (labels[:, None] == query.labels) @ query.probabilities
        weights = self.rows.probabilities[objects] * (shared + 1e-3) + np.isin(labels, classes)
        order = np.lexsort((-weights, places))
        present, firsts = np.unique(places, return_index=True)
        chosen = np.full(len(rows), -1)
        chosen[present] = objects[order[firsts]]
        return chosen

    @cached_property
    def _live_rows(self) -> np.ndarray | None:
        return None if self.live is None else np.flatnonzero(self.live)

    def _default(self, query: Rows, k: int, among: np.ndarray | None) -> Matches:
        from retrieval.search.fused import Discount, most_alike

        if not self.rows.ranking_codes.shape[1]:
            return self._appearance(query, k, among)
        return Matches(
            *most_alike(self.rows, query, Discount.of(query, self._ranking(), self.bits), k, among)
        )

    def _appearance(self, query: Rows, k: int, among: np.ndarray | None) -> Matches:
        from retrieval.search.fused import cosines

        scores = cosines(self.rows, query, among)
        best = highest_first(scores, k)
        return Matches(best if among is None else among[best], scores[best])

    def _semantic(self, query: Rows, k: int, among: np.ndarray | None) -> Matches:
        distances = hamming(self.rows.semantic_codes, query.semantic_codes[0])
        distances = distances if among is None else distances[among]
        best = self._nearest(query, distances, among, k)
        rows = best if among is None else among[best]
        return Matches(rows, 1 - distances[best] / self.bits, distances=distances[best])

    def _category(self, query: Rows, index: int, k: int, allowed: np.ndarray | None) -> Matches:
        label = int(query.labels[index])
        column = self.column(label).within(allowed)
        distances = hamming(column.codes, query.category_codes[index])
        best = self._nearest(query, distances, column.rows, k)
        scores = 1 - distances[best] / self.category_bits
        return Matches(column.rows[best], scores, column.objects[best], label, distances[best])

    def _labels(self, query: Rows, index: int, k: int, allowed: np.ndarray | None) -> Matches:
        label = int(query.labels[index])
        column = self.column(label).within(allowed)
        best = highest_first(column.probabilities, k)
        return Matches(column.rows[best], column.probabilities[best], column.objects[best], label)

    def _by_clusters(
        self, query: Rows, asked: np.ndarray, k: int, allowed: np.ndarray | None, nearest: int, reach: float
    ) -> list[Matches]:
        clusters, features, lists = self._clusters(), query.region_features(asked), []
        for label, regions in clusters.answering(features, nearest, reach).items():
            members = np.flatnonzero(clusters.memberships == label)
            members = members if allowed is None else members[allowed[self.rows.owners[members]]]
            scores = self._closest(members, features[regions])
            # Several regions of one image, one for each class at most, may lie in one cluster.
            ranked = highest_first(scores, k * len(clusters.labels))
            best = ranked[np.sort(np.unique(self.rows.owners[members[ranked]], return_index=True)[1])[:k]]
            lists.append(Matches(self.rows.owners[members[best]], scores[best], members[best], label))
        return lists

    def _closest(self, objects: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Each object's cosine with the nearest of some region features."""

        def of(part: slice) -> np.ndarray:
            blocks = np.array_split(objects[part], 1 + (part.stop - part.start) // REGION_BLOCK)
            cosines = (np.vecdot(self.rows.region_features(some), features[:, None]) for some in blocks)
            return np.concatenate([block.max(0) for block in cosines])

        parts = even_slices(len(objects), min(default_threads(), len(objects) // REGION_BLOCK))
        return np.concatenate(run_together(of, parts)).clip(-1, 1)

    def _nearest(self, query: Rows, distances: np.ndarray, rows: np.ndarray | None, k: int) -> np.ndarray:
        """The places of the k least distances. Learned codes tie heavily, and then looks decide."""
        places = lowest(distances, k)
        sketches = self.rows.sketches.take(places if rows is None else rows[places], axis=0)
        keys = distances[places].astype(np.int32) << 16 | hamming(sketches, query.sketches[0])
        return places[highest_first(-keys, k)]
