"""The indexes over one encoding, and its regions class by class."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from retrieval.index.flat import CosineIndex, FlatHammingIndex, PqIndex
from retrieval.index.sketch import SketchIndex
from retrieval.index.topk import highest_first
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import Ranking, SharedLabelRanking
from retrieval.search.matches import Matches

if TYPE_CHECKING:
    from retrieval.models.words.codebook import Codebook, Term
    from retrieval.search.clusters import Clusters
    from retrieval.search.words import WordIndex


class Taught(NamedTuple):
    """A taught search as a class of these images."""

    name: str
    chances: np.ndarray  # (n,) float32: 1 and 0 only where the user said so
    term: "Term | None"  # which finds its boxes

    def holding(self, floor: float | None = None) -> np.ndarray:
        return self.chances > 0.5 if floor is None or floor > 0.5 else self.chances >= max(floor, 1e-30)


class Filters(NamedTuple):
    """What an image must hold, and must not: trained classes, any words, and taught searches."""

    classes: Sequence[int] = ()
    without: Sequence[int] = ()
    words: Sequence["Term"] = ()
    without_words: Sequence["Term"] = ()
    taught: Sequence[Taught] = ()
    without_taught: Sequence[Taught] = ()
    within: np.ndarray | None = None  # (n,) bool: the images of the chosen folders and dates
    floor: float | None = None  # the probability from which a wanted class counts, if under its threshold


NO_FILTERS = Filters()


class Column(NamedTuple):
    """The likeliest region of one class in each image that holds it and has not been removed."""

    objects: np.ndarray
    rows: np.ndarray
    probabilities: np.ndarray
    codes: FlatHammingIndex

    def within(self, allowed: np.ndarray | None) -> np.ndarray | None:
        return None if allowed is None else np.flatnonzero(allowed[self.rows])


class Searcher:
    """`live` masks out rows. The ranking, clusters and codebook are functions, as most searches need none.

    With a `device`, the scans run there. A process that searches only once does better not to be `compiled`.
    """

    def __init__(
        self,
        encoding: Encoding,
        category_bits: int,
        ranking: Callable[[], "Ranking"],
        clusters: Callable[[], "Clusters"],
        live: np.ndarray | None = None,
        device: Any = None,
        compiled: bool = True,
        codebook: Callable[[], "Codebook"] | None = None,
        thresholds: Sequence[float] = (),
    ) -> None:
        self.encoding, self.regions, self.live = encoding, encoding.region_table, live
        self.bits, self.category_bits = max(encoding.codes_by_bits), category_bits
        self.ranking, self.clusters, self.device, self.compiled = ranking, clusters, device, compiled
        self.embeddings = CosineIndex(encoding.embeddings, device)
        self.sketches = SketchIndex(encoding.sketches, codes=encoding.ranking_codes)
        self.semantic_codes = FlatHammingIndex(encoding.semantic_codes, device)
        self.ranking_codes = PqIndex(encoding.ranking_codes, device)
        self._codebook, self.thresholds = codebook, thresholds
        self._columns: dict[int, Column] = {}
        self._masks: dict[int, np.ndarray] = {}

    @cached_property
    def words(self) -> "WordIndex":
        from retrieval.search.words import WordIndex

        assert self.encoding.words is not None
        assert self._codebook is not None
        return WordIndex(self.encoding.words, self._codebook(), self.device)

    def holding(self, filters: Filters, k: int) -> Matches:
        """The images that pass, by the product of their probabilities. Words rank them, and shut none out."""
        classes, floor = filters.classes, filters.floor
        if filters.words:
            among = self.rows_in(self.allowed(filters._replace(words=())))
            return self.words.by_terms(
                filters.words, filters.without_words, k, among, partial(self._chances, filters)
            )
        if filters.taught:
            rows, (name, _, term) = self.rows_in(self.allowed(filters)), filters.taught[0]
            best = highest_first(scores := self._chances(filters, rows), k)
            boxes = None if term is None else self.words.boxes(term, rows[best])
            return Matches(rows[best], scores[best], np.full(len(best), -1), boxes=boxes, text=name)
        allowed = self.allowed(others := filters._replace(classes=classes[1:]))
        if not classes:
            rows = np.arange(min(k, len(self.encoding))) if allowed is None else self.rows_in(allowed)[:k]
            return Matches(rows, np.ones(len(rows)))
        first = self.column(classes[0], floor)
        kept = first.within(None if allowed is self.live else allowed)
        objects, rows, scores = (part if kept is None else part[kept] for part in first[:3])
        scores = scores * self._chances(others, rows) if classes[1:] else scores
        best = highest_first(scores, k)
        return Matches(rows[best], scores[best], objects[best], classes[0])

    def allowed(self, filters: Filters) -> np.ndarray | None:
        """(n,) bool, or None for all."""
        masks = [mask for mask in (self.live, filters.within) if mask is not None]
        masks += (self._mask(label, filters.floor) for label in filters.classes)
        masks += (~self._mask(label) for label in filters.without)
        masks += (self.words.holding(term) for term in filters.words)
        masks += (~self.words.holding(term) for term in filters.without_words)
        masks += (taught.holding(filters.floor) for taught in filters.taught)
        masks += (~taught.holding() for taught in filters.without_taught)
        return reduce(np.logical_and, masks) if masks else None

    def _mask(self, label: int, floor: float | None = None) -> np.ndarray:
        if floor is None and (kept := self._masks.get(label)) is not None:
            return np.unpackbits(kept, count=len(self.encoding)).view(bool)
        mask = np.zeros(len(self.encoding), bool)
        mask[self.column(label, floor).rows] = True
        if floor is None:
            self._masks[label] = np.packbits(mask)  # There may be hundreds of classes.
        return mask

    def _chances(self, filters: Filters, rows: np.ndarray) -> Any:
        """Of all the wanted classes, trained or taught, in rows that hold them."""
        columns = (self.column(label, filters.floor) for label in filters.classes)
        trained = math.prod(x.probabilities[x.rows.searchsorted(rows)] for x in columns)
        return trained * math.prod(taught.chances[rows] for taught in filters.taught)

    def rows_in(self, allowed: np.ndarray | None) -> Any:
        """The rising rows of a mask, or None for all."""
        return self._live_rows if allowed is self.live or allowed is None else np.flatnonzero(allowed)

    def column(self, label: int, floor: float | None = None) -> Column:
        if label not in self._columns:
            regions, objects = self.regions, np.flatnonzero(self.regions.labels == label)
            objects = objects[np.diff(regions.image_index[objects], prepend=-1) > 0]
            objects = objects if self.live is None else objects[self.live[regions.image_index[objects]]]
            rows, chances, codes = (
                x.take(objects, 0) for x in (regions.image_index, regions.probabilities, regions.codes)
            )
            self._columns[label] = Column(objects, rows, chances, FlatHammingIndex(codes, self.device))
        return self._columns[label] if floor is None else self._deepened(label, floor)

    def _deepened(self, label: int, floor: float) -> Column:
        """With the images under the threshold too, which have no region, and so no box or category code.

        Their probabilities are not stored, but their ranking codes remember them roughly.
        """
        column, ranking = self.column(label), self.ranking()
        ceiling = self.thresholds[label] if self.thresholds else 0
        if not isinstance(ranking, SharedLabelRanking) or floor >= ceiling:
            return column
        typical = ranking.centroids[:, label].clip(1e-30, ceiling)
        chances = typical[self.encoding.ranking_codes[:, ranking.groups[label]]]
        objects = np.full(len(chances), -1)
        chances[column.rows], objects[column.rows] = column.probabilities, column.objects
        rows = np.flatnonzero((chances >= floor) & (self.live is None or self.live))
        return column._replace(objects=objects[rows], rows=rows, probabilities=chances[rows])

    def telling_objects(self, query: Encoding, rows: np.ndarray, classes: Sequence[int] = ()) -> np.ndarray:
        """For each image the region to show: of a class named, else shared, else its likeliest; or -1."""
        objects, places = self.regions.of_images(rows)
        labels, asked = self.regions.labels[objects, None], query.region_table
        shared = (labels == asked.labels) @ asked.probabilities
        weights = self.regions.probabilities[objects] * (shared + 1e-3) + (labels == classes).any(1)
        firsts = np.lexsort((-weights, places))[np.diff(places, prepend=-1) > 0]
        chosen = np.full(len(rows), -1)
        chosen[places[firsts]] = objects[firsts]
        return chosen

    @cached_property
    def _live_rows(self) -> np.ndarray | None:
        return None if self.live is None else np.flatnonzero(self.live)
