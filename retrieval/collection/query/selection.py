"""A query's classes and filters in one snapshot: the images that it ranges over."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from retrieval.collection.query.names import Named, Source, Vocabulary, Words
from retrieval.collection.query.query import Query
from retrieval.collection.searchable import Searchable
from retrieval.data.files.finding import listing
from retrieval.errors import InputError
from retrieval.search.classes import ImageClass

MOST_WORDS = 16  # Each is encoded, and scans the collection.

logger = logging.getLogger(__name__)


class Selection:
    """It checks the names when made, before anything slow. `others` are searched along with `source`."""

    def __init__(
        self, query: Query, source: Source, others: Sequence[Source] = (), snapshot: Searchable | None = None
    ) -> None:
        self.query, self.source, self.snapshot = query, source, snapshot or source.snapshot()
        vocabulary = Vocabulary(self.snapshot, [source, *others])
        if query.texts:
            self.snapshot.require_words()
        self.texts = _distinct(map(vocabulary.words, query.texts))
        self.wanted = _distinct(map(vocabulary.meaning, query.classes))
        self.ruled_out = _distinct(vocabulary.meaning(name, in_text=True) for name in query.ruled_out)
        self.unwanted = _distinct([*map(vocabulary.meaning, query.without), *self.ruled_out])
        self.hints, self._classes = vocabulary.hints, dict[Named, ImageClass]()
        named = [*self.texts, *self.wanted]
        if both := next((x for x in named if x in self.unwanted), None):
            raise InputError(f"No image is both with and without {both.name}.")
        if sum(isinstance(x, Words) for x in {*named, *self.unwanted}) > MOST_WORDS:
            raise InputError(f"A search takes at most {MOST_WORDS} texts and words that are not classes.")
        for folder in query.folders:
            snapshots = [self.snapshot, *(other.snapshot() for other in others)]
            if not any(x.holds_folder(folder) for x in snapshots):
                roots = listing(str(root) for x in snapshots for root in x.folders.values())
                raise InputError(f"No indexed image lies in {folder}. The indexed folders are: {roots}.")

    def warn(self) -> "Selection":
        """Log the hints, for a call whose answer has no place for them."""
        for hint in self.hints:
            logger.warning(hint)
        return self

    def classes(self, names: Iterable[Named]) -> list[ImageClass]:
        """Each at the query's threshold."""
        for named in (names := list(names)):
            if named not in self._classes:
                self._classes[named] = named.as_class(self.snapshot).at(self.query.threshold)
        return [self._classes[named] for named in names]

    def passing(self, wanted: Iterable[Named]) -> np.ndarray | None:
        """(rows,) bool, or None for all: the images that hold these classes and pass the other filters."""
        if not self.snapshot.count:
            return self.snapshot.live
        within = self.snapshot.within(self.query.folders, self.query.after, self.query.before)
        return self.snapshot.searcher.allowed(self.classes(wanted), self.classes(self.unwanted), within)

    @cached_property
    def allowed(self) -> np.ndarray | None:
        return self.passing(self.wanted)

    def count(self) -> int:
        return self.snapshot.count if self.allowed is None else int(np.count_nonzero(self.allowed))


def _distinct(names: Iterable[Named]) -> list[Named]:
    return list(dict.fromkeys(names))
