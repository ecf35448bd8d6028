"""The taught searches that a collection has in memory. Their files hold all that matters."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.searchable import Searchable
from retrieval.collection.teaching.files import SearchFile
from retrieval.errors import InputError
from retrieval.search.classes import TaughtClass

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch
    from retrieval.feedback.space import Space

INDEX_FILE = "teaching-index.safetensors"
AT_HAND = 8  # searches that keep their kernel values, which may take 100 MB each


@dataclass
class Loaded:
    search: "FeedbackSearch"
    content: bytes | None  # of its file, as `search` knows it
    as_class: tuple[tuple[Searchable, Searchable], TaughtClass] | None = (
        None  # with its own snapshot and the class's
    )
    is_changing: bool = False


class LoadedSearches:
    """The searches share one `Space`, and so one lock."""

    def __init__(self, latest: Callable[[], Searchable], device: str | None) -> None:
        self._latest, self._device = latest, device
        self._lock, self._depth = threading.RLock(), 0
        self._space: tuple[Searchable, Space] | None = None
        self._loaded: OrderedDict[Path, Loaded] = OrderedDict()  # least recently used first

    @contextmanager
    def holding(self) -> "Iterator[tuple[Searchable, Space]]":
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
    def reading(self, file: SearchFile, learns: bool = True) -> Iterator[Loaded]:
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
    def changing(self, file: SearchFile) -> Iterator["FeedbackSearch"]:
        """It is saved when the outermost such block ends. If that fails, nothing has changed."""
        with self.holding():
            if (loaded := self._loaded.get(file.path)) and loaded.is_changing:
                yield loaded.search
                return
            with file.locked(), self.reading(file) as loaded:
                try:
                    loaded.is_changing = True
                    yield loaded.search
                    loaded.search.save(file.path)
                    loaded.content, loaded.as_class, loaded.is_changing = file.make_spare(), None, False
                except BaseException:
                    self._loaded.pop(file.path, None)
                    raise

    def _refreshed(self) -> "tuple[Searchable, Space]":
        from retrieval.feedback.index_file import IndexFile
        from retrieval.feedback.space import Space

        snapshot = self._latest()
        if not snapshot.count:
            raise InputError(f"{snapshot.folder} holds no images to teach with. Index some first.")
        if self._space is not None and self._space[0].holds_the_same(snapshot):
            return snapshot, self._space[1]
        self._loaded.clear()
        rows = slice(None) if snapshot.live.all() else snapshot.live
        vectors, ids = snapshot.encoding.embeddings[rows], snapshot.ids[rows]
        index_file = IndexFile(
            snapshot.place / INDEX_FILE, str(len(snapshot.ids))
        )  # Rows are only ever added.
        space = Space(vectors, ids, device=self._device, index_file=index_file)
        if snapshot.has_words:
            from retrieval.feedback.learning.word_guide import WordGuide

            space.guide = WordGuide(snapshot.searcher.words, np.flatnonzero(snapshot.live))
        return snapshot, space
