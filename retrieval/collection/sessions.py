"""Named feedback searches on a collection, saved at every label."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np

from retrieval.collection.counting import count_predicted
from retrieval.collection.export.paths import require_replaceable
from retrieval.collection.export.spreadsheet import csv_text, has_header, write_csv
from retrieval.collection.querying import Query
from retrieval.collection.reader import Reader
from retrieval.collection.results import Hit, hits_of
from retrieval.collection.saved import SavedSearch, saved_in
from retrieval.collection.view import View
from retrieval.common.files import expanded
from retrieval.errors import InputError
from retrieval.search.searcher import Matches

if TYPE_CHECKING:
    from retrieval.feedback.audit import Estimate
    from retrieval.feedback.search import FeedbackSearch
    from retrieval.feedback.space import Space

KINDS = ("confirmed", "predicted", "rejected", "shortlist")
LONGEST_FILE_NAME = 240
AT_HAND = 8  # sessions that keep their kernel values, which may take 100 MB each
_HEADER = ("id", "name", "path", "score")


class FeedbackSessions:
    """A collection's sessions. They share one `Space`, and so one lock."""

    def __init__(self, collection: Reader) -> None:
        self.collection, self.folder = collection, collection.folder / "searches"
        self._lock, self._depth = threading.RLock(), 0
        self._open: dict[str, FeedbackSession] = {}
        self._space: tuple[View, Space] | None = None
        self._latest: Space | None = None
        self._learning: dict[FeedbackSession, None] = {}  # least recently used first

    def names(self) -> list[str]:
        return sorted(unquote(saved.path.stem) for saved in saved_in(self.folder))

    def checks(self) -> list[Callable[[], None]]:
        return [saved.check for saved in saved_in(self.folder)]

    def __getitem__(self, name: str) -> "FeedbackSession":
        if not name.strip() or not name.isprintable():
            raise InputError(f"A search needs a name of printable characters, not {name!r}.")
        stem = "".join(c if c.isalnum() else quote(c, safe=" ").replace(".", "%2E") for c in name.strip())
        if len(stem.encode()) > LONGEST_FILE_NAME:
            raise InputError(f"The name {name[:30]!r}... is too long for a search. Choose a shorter one.")
        return self._open.setdefault(stem, FeedbackSession(self, name.strip(), self.folder / f"{stem}.json"))

    @contextmanager
    def holding(self) -> "Iterator[tuple[View, Space]]":
        """The lock, and the images as they are now. Calls within the block see the same images."""
        with self._lock:
            if self._space is None or not self._depth:
                self._space = self._refreshed()
                self._release(self._space[1])
            self._depth += 1
            try:
                yield self._space
            finally:
                self._depth -= 1

    def note_learning(self, session: "FeedbackSession") -> None:
        self._learning.pop(session, None)
        self._learning[session] = None

    def _release(self, space: "Space") -> None:
        """Let go of older sessions, and of those on an earlier Space. Their files hold all that matters."""
        for session in list(self._learning)[:-AT_HAND]:
            del self._learning[session]
            session.release()
        for session in list(self._open.values()) if space is not self._latest else ():
            session.release()
        self._latest = space

    def _refreshed(self) -> "tuple[View, Space]":
        from retrieval.feedback.space import Space

        snapshot = self.collection.snapshot()
        if not snapshot.count:
            raise InputError(f"{self.collection.folder} holds no images to teach with. Index some first.")
        if self._space is not None and self._space[0].holds_the_same(snapshot):
            return snapshot, self._space[1]
        rows = slice(None) if snapshot.live.all() else snapshot.live
        vectors, ids = snapshot.encoding.embeddings[rows], snapshot.ids[rows]
        space = Space(vectors, ids, device=self.collection.device)
        if snapshot.has_words:
            from retrieval.search.taught import WordGuide

            space.guide = WordGuide(snapshot.searcher.words, np.flatnonzero(snapshot.live))
        return snapshot, space


class FeedbackSession:
    """One named search, by catalogue ids. Any number of threads and processes may use it at once."""

    def __init__(self, sessions: FeedbackSessions, name: str, path: Path) -> None:
        self._sessions, self.name, self.path = sessions, name, path
        self._file = SavedSearch(path)
        self._search: FeedbackSearch | None = None
        self._saved: bytes | None = None  # the file as `_search` knows it

    @contextmanager
    def reading(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, up to date, for several questions about one moment. Do not change it."""
        with self._loaded() as search:
            self._sessions.note_learning(self)
            yield search

    def release(self) -> None:
        self._search = None

    @contextmanager
    def _loaded(self) -> Iterator["FeedbackSearch"]:
        from retrieval.feedback.search import FeedbackSearch

        with self._sessions.holding() as (_, space):
            saved = self._file.content()
            if self._search is None or saved != self._saved:
                self._file.require_readable()
                self._search = (
                    FeedbackSearch(space) if saved is None else FeedbackSearch.load(self.path, space)
                )
                self._saved = saved
            yield self._search

    @contextmanager
    def changing(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, which is saved when the block ends. If the block fails, nothing has changed."""
        from filelock import FileLock

        self.path.parent.mkdir(exist_ok=True)
        with self._sessions.holding(), FileLock(self.path.parent / ".lock"), self.reading() as search:
            try:
                yield search
                search.save(self.path)
                self._saved = self._file.make_spare()
            except BaseException:
                self.release()
                raise

    @property
    def labels(self) -> dict[int, bool]:
        """The answers for images that are in the collection, oldest first."""
        with self._sessions.holding() as (snapshot, _), self._loaded() as search:
            labels = search.labels
            numbers = list(map(int, labels))
            return dict(compress(zip(numbers, labels.values(), strict=True), snapshot.rows_of(numbers) >= 0))

    @property
    def text(self) -> str | None:
        with self._loaded() as search:
            return search.text

    def describe(self, text: str) -> None:
        """Start from these words, which stay in the ranking beside the labels."""
        self._sessions.collection.snapshot().require_words()
        with self.changing() as search:
            search.describe(text)

    def label(self, answers: Mapping[int, bool | None]) -> None:
        """True for relevant, False for not, None to take a label away. One call is one step to undo."""
        with self.changing() as search:
            search.label(answers)

    def skip(self, ids: Iterable[int]) -> None:
        with self.changing() as search:
            search.skip(ids)

    def undo(self) -> bool:
        with self.changing() as search:
            return search.undo()

    def audit(self, clicks: int = 200) -> list[int]:
        """Draw images at random for `estimate`. `suggest` then asks about them first."""
        with self.changing() as search:
            return search.audit(clicks).tolist()

    def estimate(self, recall: float = 0.9, confidence: float = 0.9) -> "Estimate | None":
        """How many images are relevant; None until an audit of the present images has an answer."""
        with self.reading() as search:
            if not (0 < recall <= 1 and 0 < confidence < 1):
                raise InputError(
                    f"recall and confidence lie between 0 and 1, unlike {recall} and {confidence}."
                )
            with suppress(InputError):
                return search.estimate(recall, confidence)
            return None

    def count_predicted(self) -> tuple[int, bool]:
        """How many unlabelled images are judged relevant, and whether that figure comes from a sample."""
        with self.reading() as search:
            return count_predicted(search)

    def suggest(self, k: int = 5) -> list[Hit]:
        """The images to ask about next."""
        with self.reading() as search:
            return self._hits(search, (search.audit_left() or [])[:k] or search.suggest(k))

    def resembling(self, image: str | Path | np.ndarray, k: int = 5) -> list[Hit]:
        """Questions to start from: the look-alikes of any picture, neither labelled nor skipped."""
        with self.reading() as search:
            asked = {*search.labels, *search.skipped}
        hits = Query(self._sessions.collection, "appearance", k + len(asked), ()).answer(
            image, None, None, None, 1, 1
        )
        return [hit for hit in hits if hit.id not in asked][:k]

    def rank(self, k: int = 20) -> list[Hit]:
        """The best results: those labelled relevant, then the rest by score. Above 0 is judged relevant."""
        with self.reading() as search:
            return self._hits(search, search.rank(k) if self._has_learned(search) else [])

    def images(self, kind: str) -> list[Hit]:
        """Those "confirmed" or "rejected" by a label, or the unlabelled ones "predicted" to be relevant.

        The "shortlist" is the ranking down to an audit's cut-off; with no audit, confirmed and predicted.
        """
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        with self.reading() as search:
            if kind == "shortlist":
                estimate = self.estimate()
                return (
                    self.rank(estimate.cutoff)
                    if estimate
                    else self.images("confirmed") + self.images("predicted")
                )
            labelled = [number for number, answer in self.labels.items() if answer == (kind == "confirmed")]
            return self._hits(search, search.predicted() if kind == "predicted" else labelled)

    def csv(self, kind: str) -> str:
        return csv_text(_HEADER, _lines(self.images(kind)))

    def export(self, folder: str | Path, overwrite: bool = False) -> dict[str, int]:
        """Write a .csv file for each kind of `images`, and say how many images each lists."""
        paths = export_paths(folder, overwrite)
        with self.reading():
            lists = {kind: self.images(kind) for kind in KINDS}
        for kind, hits in lists.items():
            write_csv(paths[kind], _HEADER, _lines(hits))
        return {kind: len(hits) for kind, hits in lists.items()}

    def delete(self) -> None:
        self._file.delete()

    def _has_learned(self, search: "FeedbackSearch") -> bool:
        return search.has_a_lead or bool(self.labels)

    def _hits(self, search: "FeedbackSearch", ids: Any) -> list[Hit]:
        ids = np.asarray(ids, np.int64)
        scores = search.scores(ids) if len(ids) and self._has_learned(search) else np.zeros(len(ids))
        with self._sessions.holding() as (snapshot, _):
            rows, searcher = snapshot.rows_of(ids), snapshot.searcher
            if search.has_a_lead and (guidance := search.concept().guidance):
                matches = Matches(
                    rows, scores, boxes=searcher.words.boxes(guidance.model, rows), text=self.name
                )
            else:
                matches = Matches(rows, scores, searcher.telling_objects(snapshot.encoding[[]], rows))
            return hits_of(self._sessions.collection.catalogue, snapshot, matches)


def answers_from(groups: Mapping[bool | None, Iterable[int]]) -> dict[int, bool | None]:
    """The answer for each id, from the ids for each answer."""
    answers: dict[int, bool | None] = {}
    for answer, ids in groups.items():
        for number in ids:
            if answers.setdefault(number, answer) is not answer:
                raise InputError(f"Image {number} is given two different answers.")
    return answers


def export_paths(folder: str | Path, overwrite: bool) -> dict[str, Path]:
    """Where each kind of list goes, if all of them may be written."""
    paths = {kind: expanded(folder) / f"{kind}.csv" for kind in KINDS}
    for path in paths.values():
        require_replaceable(path, lambda file: has_header(file, _HEADER), overwrite)
    return paths


def _lines(hits: list[Hit]) -> list[tuple]:
    return [(hit.id, hit.name, hit.path, hit.score) for hit in hits]
