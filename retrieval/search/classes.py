"""One kind of class, from three sources: the model's head, any words, and a taught search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval.index.flat import FlatHammingIndex
from retrieval.models.encoding import RegionTable

if TYPE_CHECKING:
    from retrieval.models.words.codebook import Term
    from retrieval.search.words import WordIndex

UNANSWERED, REJECTED, CONFIRMED = -1, 0, 1
ROUNDING = 5e-7  # of a score as users see it, which they may give back as a threshold


class Members(NamedTuple):
    """The images that hold a class."""

    rows: np.ndarray  # rising
    chances: np.ndarray


class ImageClass(ABC):
    """Something that each image of one encoding holds or does not. Only the rows of `live` count."""

    label: int | None = None  # its number among the model's classes, whose regions have codes

    def __init__(self, name: str, threshold: float, live: np.ndarray) -> None:
        self.name, self.threshold, self._live = name, threshold, live

    @abstractmethod
    def chances(self, rows: np.ndarray) -> np.ndarray:
        """That each of these images holds it. The user's answers give 0 or 1."""

    @abstractmethod
    def rough_boxes(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(rows, 4) pixels, given each image's width and height. They are NaN where it has no box."""

    def detector_names(self) -> list[str]:
        """What an open-vocabulary detector should look for: its words, and any translation."""
        return []

    def answers(self, rows: np.ndarray) -> np.ndarray:
        """CONFIRMED, REJECTED or UNANSWERED for each."""
        return np.full(len(rows), UNANSWERED, np.int8)

    def holds(self, rows: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Whether each of these images does, given its chance."""
        return chances > np.float64(self.threshold)

    @cached_property
    def members(self) -> Members:
        chances = self.chances(rows := self._candidates())
        held = self.holds(rows, chances)
        return Members(rows[held], chances[held])

    def mask(self) -> np.ndarray:
        """(n,) bool: the members."""
        return np.unpackbits(self._packed_mask, count=len(self._live)).view(bool)

    def at(self, min_score: float | None) -> Self:
        """The same class, held by the images whose chance is at least this."""
        if min_score is None:
            return self
        moved = copy(self)
        moved.threshold = min_score - ROUNDING
        for cached in ("members", "_packed_mask"):
            vars(moved).pop(cached, None)
        return moved

    def _candidates(self) -> np.ndarray:
        """Rising rows, among which all the members are."""
        return np.flatnonzero(self._live)

    @cached_property
    def _packed_mask(self) -> np.ndarray:  # There may be hundreds of classes.
        mask = np.zeros(len(self._live), bool)
        mask[self.members.rows] = True
        return np.packbits(mask)


class Column(NamedTuple):
    """The likeliest region of one class in each image that holds it and has not been removed."""

    objects: np.ndarray
    rows: np.ndarray
    probabilities: np.ndarray
    codes: FlatHammingIndex


class TrainedClass(ImageClass):
    """An image under the model's threshold has no region. `remembered` gives its chance roughly."""

    def __init__(
        self,
        name: str,
        threshold: float,
        live: np.ndarray,
        label: int,
        column: Column,
        regions: RegionTable,
        remembered: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        super().__init__(name, threshold, live)
        self.label, self.column, self._regions, self._remembered = label, column, regions, remembered
        self._stored_above, self.members = threshold, Members(column.rows, column.probabilities)

    def chances(self, rows: np.ndarray) -> np.ndarray:
        places, stored = self._places(rows)
        chances = np.empty(len(rows), np.float32)
        chances[stored] = self.column.probabilities[places]
        if not stored.all():
            chances[~stored] = self._remembered(rows[~stored]).clip(0, max(0, self._stored_above - 1e-5))
        return chances

    def rough_boxes(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        (places, stored), boxes = self._places(rows), np.full((len(rows), 4), np.nan)
        boxes[stored] = self._regions.boxes[self.column.objects[places]]
        return boxes

    def _candidates(self) -> np.ndarray:
        return self.column.rows if self.threshold >= self._stored_above else super()._candidates()

    def _places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in the column those rows are that it has, and a mask of them."""
        own = self.column.rows
        places = own.searchsorted(rows)
        stored = own.take(places, mode="clip") == rows if len(own) else np.zeros(len(rows), bool)
        return places[stored], stored


class WordClass(ImageClass):
    def __init__(self, name: str, live: np.ndarray, index: "WordIndex", term: "Term") -> None:
        from retrieval.models.words.codebook import FOUND

        super().__init__(name, FOUND, live)
        self.index, self.term = index, term

    def chances(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -self.index.logits(self.term, rows).astype(float)))

    def rough_boxes(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.index.boxes(self.term, rows) * np.tile(sizes, 2)

    def detector_names(self) -> list[str]:
        from retrieval.models.detection.names import names_of_text

        return names_of_text(self.term.text or self.name, self.index.codebook)

    def _candidates(self) -> np.ndarray:
        return np.flatnonzero(self._live & self.index.may_pass(self.term, self.threshold))


class TaughtClass(ImageClass):
    """`chances` and `answers` are of every row. Only words can say where the thing is, as `located` does."""

    def __init__(
        self,
        name: str,
        threshold: float,
        live: np.ndarray,
        chances: np.ndarray,
        answers: np.ndarray,
        located: WordClass | None,
        named: Callable[[], list[str]] = list,
    ) -> None:
        super().__init__(name, threshold, live)
        self._chances, self._answers, self._located = chances, answers, located
        self._named = named

    def chances(self, rows: np.ndarray) -> np.ndarray:
        return self._chances[rows]

    def rough_boxes(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self._located.rough_boxes(rows, sizes) if self._located else np.full((len(rows), 4), np.nan)

    def detector_names(self) -> list[str]:
        return self._named()

    def answers(self, rows: np.ndarray) -> np.ndarray:
        return self._answers[rows]

    def holds(self, rows: np.ndarray, chances: np.ndarray) -> np.ndarray:
        return super().holds(rows, chances) & (self._answers[rows] != REJECTED)
