"""The feedback searches that a collection has in memory. Their files hold all that matters."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.reader import Reader
from retrieval.collection.saved import SavedSearch
from retrieval.collection.view import View
from retrieval.errors import InputError
from retrieval.search.searcher import Taught

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch
    from retrieval.feedback.space import Space

AT_HAND = 8  # searches that keep their kernel values, which may take 100 MB each


@dataclass
class Loaded:
    search: "FeedbackSearch"
    content: bytes | None  # of its file, as `search` knows it
    as_class: tuple[tuple[View, View], Taught] | None = None  # with its own snapshot and the class's


class Learning:
    """The searches share one `Space`, and so one lock."""

    def __init__(self, collection: Reader) -> None:
        self.collection = collection
        self._lock, self._depth = threading.RLock(), 0
        self._space: tuple[View, Space] | None = None
        self._loaded: OrderedDict[Path, Loaded] = OrderedDict()  # least recently used first

    @contextmanager
    def holding(self) -> "Iterator[tuple[View, Space]]":
        """The lock, and the images as they are now. Calls within the block see the same images."""
        with self._lock:
            if self._space is None or not self._depth:
                self._space = self._refreshed()
                while len(self._loaded) > AT_HAND:
                    self._loaded.popitem(last=False)
            self._depth += 1
            try:
                yield self._space
            finally:
                self._depth -= 1

    @contextmanager
    def reading(self, file: SavedSearch, learns: bool = True) -> Iterator[Loaded]:
        """The search as its file has it now. Unless it `learns`, it pushes no other out of memory."""
        from retrieval.feedback.search import FeedbackSearch

        with self.holding() as (_, space):
            content, loaded = file.content(), self._loaded.get(file.path)
            if loaded is None or loaded.content != content:
                file.require_readable()
                search = FeedbackSearch(space) if content is None else FeedbackSearch.load(file.path, space)
                self._loaded[file.path] = loaded = Loaded(search, content)
                self._loaded.move_to_end(file.path, last=False)
            if learns:
                self._loaded.move_to_end(file.path)
            yield loaded

    @contextmanager
    def changing(self, file: SavedSearch) -> Iterator["FeedbackSearch"]:
        with self.holding(), file.locked(), self.reading(file) as loaded:
            try:
                yield loaded.search
                loaded.search.save(file.path)
                loaded.content, loaded.as_class = file.make_spare(), None
            except BaseException:
                self._loaded.pop(file.path, None)
                raise

    def _refreshed(self) -> "tuple[View, Space]":
        from retrieval.feedback.space import Space

        snapshot = self.collection.snapshot()
        if not snapshot.count:
            raise InputError(f"{self.collection.folder} holds no images to teach with. Index some first.")
        if self._space is not None and self._space[0].holds_the_same(snapshot):
            return snapshot, self._space[1]
        self._loaded.clear()
        rows = slice(None) if snapshot.live.all() else snapshot.live
        vectors, ids = snapshot.encoding.embeddings[rows], snapshot.ids[rows]
        space = Space(vectors, ids, device=self.collection.device)
        if snapshot.has_words:
            from retrieval.feedback.word_guide import WordGuide

            space.guide = WordGuide(snapshot.searcher.words, np.flatnonzero(snapshot.live))
        return snapshot, space
