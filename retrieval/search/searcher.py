"""The indexes over one encoding, and its classes."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from retrieval.index.flat import CosineIndex, FlatHammingIndex, PqIndex
from retrieval.index.sketch import SketchIndex
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import Ranking, SharedLabelRanking
from retrieval.search.classes import Column, ImageClass, TrainedClass, WordClass

if TYPE_CHECKING:
    from retrieval.models.words.codebook import Codebook, Term
    from retrieval.search.clusters import Clusters
    from retrieval.search.words import WordIndex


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
        classes: Sequence[tuple[str, float]] = (),
    ) -> None:
        """`classes` has the name and the threshold of each of the model's."""
        self.encoding, self.regions, self.live = encoding, encoding.region_table, live
        self.bits, self.category_bits = max(encoding.codes_by_bits), category_bits
        self.ranking, self.clusters, self.device, self.compiled = ranking, clusters, device, compiled
        self.sketches = SketchIndex(encoding.sketches, codes=encoding.ranking_codes)
        self.semantic_codes = FlatHammingIndex(encoding.semantic_codes, device)
        self.ranking_codes = PqIndex(encoding.ranking_codes, device)
        self._codebook, self._classes = codebook, classes
        self._trained: dict[int, TrainedClass] = {}

    @cached_property
    def embeddings(self) -> CosineIndex:
        """Made late, as a collection checks all of a column that is named."""
        return CosineIndex(self.encoding.embeddings, self.device)

    @cached_property
    def words(self) -> "WordIndex":
        from retrieval.search.words import WordIndex

        assert self.encoding.words is not None
        assert self._codebook is not None
        return WordIndex(self.encoding.words, self._codebook(), self.device)

    def trained_class(self, label: int) -> TrainedClass:
        if label not in self._trained:
            regions, objects = self.regions, np.flatnonzero(self.regions.labels == label)
            objects = objects[np.diff(regions.image_index[objects], prepend=-1) > 0]
            objects = objects if self.live is None else objects[self.live[regions.image_index[objects]]]
            rows, chances, codes = (
                x.take(objects, 0) for x in (regions.image_index, regions.probabilities, regions.codes)
            )
            column = Column(objects, rows, chances, FlatHammingIndex(codes, self.device))
            name, threshold = self._classes[label] if self._classes else (str(label), 0.0)
            self._trained[label] = TrainedClass(
                name, threshold, self._live_mask, label, column, regions, lambda x: self._remembered(label, x)
            )
        return self._trained[label]

    def word_class(self, name: str, term: "Term") -> WordClass:
        return WordClass(name, self._live_mask, self.words, term)

    def allowed(
        self, wanted: Sequence[ImageClass], unwanted: Sequence[ImageClass], within: np.ndarray | None
    ) -> np.ndarray | None:
        """(n,) bool, or None for all: the images `within` a mask that hold all `wanted` and no `unwanted`."""
        masks = [mask for mask in (self.live, within) if mask is not None]
        masks += [*(x.mask() for x in wanted), *(~x.mask() for x in unwanted)]
        return reduce(np.logical_and, masks) if masks else None

    def rows_in(self, allowed: np.ndarray | None) -> Any:
        """The rising rows of a mask, or None for all."""
        return self._live_rows if allowed is self.live or allowed is None else np.flatnonzero(allowed)

    def telling_objects(self, query: Encoding, rows: np.ndarray) -> np.ndarray:
        """For each image the region to show: of a class that the query shares, else its likeliest; or -1."""
        objects, places = self.regions.of_images(rows)
        labels, asked = self.regions.labels[objects, None], query.region_table
        shared = (labels == asked.labels) @ asked.probabilities
        weights = self.regions.probabilities[objects] * (shared + 1e-3)
        firsts = np.lexsort((-weights, places))[np.diff(places, prepend=-1) > 0]
        chosen = np.full(len(rows), -1)
        chosen[places[firsts]] = objects[firsts]
        return chosen

    def _remembered(self, label: int, rows: np.ndarray) -> np.ndarray:
        """A class's probabilities, as far as the ranking codes keep them."""
        if not isinstance(ranking := self.ranking(), SharedLabelRanking):
            return np.zeros(len(rows), np.float32)
        return ranking.centroids[:, label][self.encoding.ranking_codes[rows, ranking.groups[label]]]

    @cached_property
    def _live_mask(self) -> np.ndarray:
        return np.ones(len(self.encoding), bool) if self.live is None else self.live

    @cached_property
    def _live_rows(self) -> np.ndarray | None:
        return None if self.live is None else np.flatnonzero(self.live)
