"""Searching the word codes: by texts, or by a box in a picture."""

from collections.abc import Callable
from typing import Any

import numpy as np

from retrieval.index.pooled import PooledCodes
from retrieval.index.topk import highest_first, least
from retrieval.models.encoding import WordCodes
from retrieval.models.vectors import unit
from retrieval.models.words.boxes import areas_within, best_boxes
from retrieval.models.words.codebook import Codebook, Term
from retrieval.search.matches import Matches

SHORTLIST, SHORTLIST_SHARE, SHORTLIST_PER_HIT = 8000, 0.02, 10
DOUBT = 3.0  # logits by which an estimate may be too low
BOXED_AT_ONCE = 512
WHOLE_SHARE = 1 / 3  # in a search by a box


class WordIndex:
    """A term's logit is exact from 2.4 KB of an image's codes, and estimated from 160 bytes."""

    def __init__(self, codes: WordCodes, codebook: Codebook, device: Any = None) -> None:
        self.codes, self.codebook = codes, codebook
        self._regions = PooledCodes(codes.column("residuals"), codes.cells, device)
        self._cells = PooledCodes(np.empty((*codes.cells.shape, 0), np.uint8), codes.cells, device)
        self._whole, self._sketches = (
            PooledCodes(x[:, None], device=device) for x in (codes.column("whole"), codes.sketches)
        )

    def __len__(self) -> int:
        return len(self.codes.cells)

    def logits(self, term: Term, rows: np.ndarray | None = None) -> np.ndarray:
        for name in ("residuals", "whole"):  # A collection checks what is about to be read.
            self.codes.column(name, rows)
        regions = self._regions.best(self.codebook.regions.tables(term.regions), rows)
        found = regions + self._whole.best(self.codebook.whole.tables(term.whole), rows) + term.bias
        return found if isinstance(found, np.ndarray) else found.cpu().numpy()

    def estimates(self, term: Term) -> Any:
        """Of every image's logit: an array, or a tensor on the device."""
        regions = self._cells.best(self.codebook.regions.tables(term.regions))
        return regions + self._sketches.best(self.codebook.sketch.tables(term.whole)) + term.bias

    def boxes(self, term: Term, rows: np.ndarray) -> np.ndarray:
        """(rows, 4), as fractions of each image."""
        parts = np.array_split(rows, 1 + len(rows) // BOXED_AT_ONCE)
        weights = self.codebook.box_weights
        return np.concatenate(
            [best_boxes(self.codes[x], self.region_logits(term, x), weights) for x in parts]
        )

    def region_logits(self, term: Term, rows: np.ndarray) -> np.ndarray:
        """(rows, regions): what each would add to its image's logit, were it the best."""
        self.codes.column("residuals", rows)
        return self._regions.each(self.codebook.regions.tables(term.regions), rows)

    def may_pass(self, term: Term, chance: float) -> np.ndarray:
        """(n,) bool: the images whose estimate leaves room for this chance."""
        if len(self) <= SHORTLIST or not 0 < chance < 1:
            return np.ones(len(self), bool)
        near = self.estimates(term) > np.log(chance / (1 - chance)) - DOUBT
        return near if isinstance(near, np.ndarray) else near.cpu().numpy()

    def shortlist(self, estimate: Callable[[], Any], k: int, among: np.ndarray | None) -> np.ndarray:
        """The rising rows that are worth an exact score, if the best k are wanted."""
        count = len(self if among is None else among)
        length = max(SHORTLIST, int(SHORTLIST_SHARE * count)) + SHORTLIST_PER_HIT * k
        if count <= 2 * length:
            return np.arange(count) if among is None else among
        return least(-estimate(), length)[0] if among is None else among[least(-estimate()[among], length)[0]]

    def by_box(self, picture: WordCodes, box: np.ndarray, k: int, among: np.ndarray | None) -> Matches:
        """The query is the mean of the regions in the box. Unlike a crop, they have seen their context."""
        codebook = self.codebook
        vector = unit(
            codebook.regions.weighted_sum(picture.residuals, picture.cells, areas_within(picture, box))[0]
        )
        regions, whole = (1 - WHOLE_SHARE) * vector, WHOLE_SHARE * vector
        term = Term(regions, whole, -float(regions @ codebook.regions.mean + whole @ codebook.whole.mean))
        rows = self.shortlist(lambda: self.estimates(term), k, among)
        best = highest_first(scores := self.logits(term, rows), k)
        return Matches(rows[best], scores[best].clip(max=1), boxes=self.boxes(term, rows[best]))
