"""Named feedback searches on a collection, saved at every label."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from retrieval.collection.counting import count_predicted
from retrieval.collection.export.labels import is_table, table_text
from retrieval.collection.export.paths import require_replaceable
from retrieval.collection.filtering import Conditions, Date, Filter, Folders, Names
from retrieval.collection.querying import Query
from retrieval.collection.reader import Lesson, Reader
from retrieval.collection.results import Results, hits_of
from retrieval.collection.saved import SavedSearch, file_stem, plain_name, saved_in
from retrieval.collection.view import View
from retrieval.common.files import expanded, write_whole
from retrieval.errors import InputError
from retrieval.search.matches import Matches
from retrieval.search.searcher import Taught

if TYPE_CHECKING:
    from retrieval.feedback.audit import Estimate
    from retrieval.feedback.search import FeedbackSearch
    from retrieval.feedback.space import Space

KINDS = ("confirmed", "predicted", "rejected", "shortlist", "likely")
LEADS = 200  # look-alikes of a starting picture that are kept with the search
AT_HAND = 8  # sessions that keep their kernel values, which may take 100 MB each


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
        stem = file_stem(plain := plain_name(name))
        if not plain.isascii():  # It may have been saved under another spelling, which keeps its file.
            spelt = [other for other in self.names() if plain_name(other) == plain]
            plain = name.strip() if name.strip() in spelt else next(iter(spelt), plain)
            stem = file_stem(plain)
        return self._open.setdefault(stem, FeedbackSession(self, plain, self.folder / f"{stem}.json"))

    def named(self, name: str) -> "FeedbackSession | None":
        names, plain = self.names(), plain_name(name)
        same = [x for x in names if x == name] or [x for x in names if plain_name(x) == plain]
        same = same[:1] or [x for x in names if plain_name(x).casefold() == plain.casefold()]
        return self[same[0]] if len(same) == 1 else None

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


class FeedbackSession(Lesson):
    """One named search, by catalogue ids. Any number of threads and processes may use it at once."""

    def __init__(self, sessions: FeedbackSessions, name: str, path: Path) -> None:
        self._sessions, self.name, self.path = sessions, name, path
        self._file = SavedSearch(path)
        self._search: FeedbackSearch | None = None
        self._saved: bytes | None = None  # the file as `_search` knows it
        self._class: tuple[tuple[View, View, bytes | None], Taught] | None = None
        self._whole, self._conditions = self, Conditions()

    def within(
        self,
        classes: Names = (),
        without: Names = (),
        folder: Folders = (),
        after: Date = None,
        before: Date = None,
    ) -> "FeedbackSession":
        """The same search, whose questions, results, counts and exports keep to these filters."""
        if not (conditions := Conditions.of(classes, without, folder, after, before)):
            return self._whole
        Filter(collection := self._sessions.collection, collection.snapshot(), conditions)
        part = copy.copy(self._whole)
        part.release()
        part._conditions = conditions
        return part

    @contextmanager
    def reading(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, up to date, for several questions about one moment. Do not change it."""
        with self._loaded() as search:
            self._sessions.note_learning(self._whole)
            yield search

    def release(self) -> None:
        self._search = self._class = None

    @contextmanager
    def _loaded(self) -> Iterator["FeedbackSearch"]:
        from retrieval.feedback.search import FeedbackSearch

        with self._sessions.holding() as (_, space):
            saved, whole = self._file.content(), self._whole
            if whole._search is None or saved != whole._saved:
                self._file.require_readable()
                whole._search = (
                    FeedbackSearch(space) if saved is None else FeedbackSearch.load(self.path, space)
                )
                whole._saved = saved
            yield whole._search

    @contextmanager
    def changing(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, which is saved when the block ends. If the block fails, nothing has changed."""
        from filelock import FileLock

        self.path.parent.mkdir(exist_ok=True)
        with self._sessions.holding(), FileLock(self.path.parent / ".lock"), self.reading() as search:
            try:
                yield search
                search.save(self.path)
                self._whole._saved = self._file.make_spare()
            except BaseException:
                self._whole.release()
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
        self.require_whole()
        with self.changing() as search:
            return search.audit(clicks).tolist()

    def require_whole(self) -> None:
        if self._conditions:
            raise InputError("An audit counts in the whole collection. Take the filters away first.")

    def estimate(self, recall: float = 0.9, confidence: float = 0.9) -> "Estimate | None":
        """How many images are relevant; None until an audit of the present images has an answer.

        It is of the whole collection, and so None under any filter.
        """
        with self.reading() as search:
            if not (0 < recall <= 1 and 0 < confidence < 1):
                raise InputError(
                    f"recall and confidence lie between 0 and 1, unlike {recall} and {confidence}."
                )
            with suppress(InputError):
                return None if self._conditions else search.estimate(recall, confidence)
            return None

    def count_predicted(self) -> tuple[int, bool]:
        """How many unlabelled images are judged relevant, and whether that figure comes from a sample."""
        with self.reading() as search:
            return count_predicted(search, self._among())

    def suggest(self, k: int = 5) -> Results:
        """The images to ask about next."""
        with self.reading() as search:
            checks = [] if self._conditions else search.audit_left() or []
            return self._hits(search, checks[:k] or search.suggest(k, self._among()))

    def resembling(self, image: str | Path | np.ndarray, k: int = 5) -> Results:
        """Questions to start from: the look-alikes of any picture, neither labelled nor skipped."""
        with self.reading() as search:
            asked = {*search.labels, *search.skipped}
        query = Query(self._sessions.collection, "appearance", k + len(asked), self._conditions)
        return Results(
            [hit for hit in query.answer(image, None, None, None, 1, 1) if hit.id not in asked][:k]
        )

    def rank(self, k: int = 20) -> Results:
        """The best results: those labelled relevant, then the rest by score. Above 0 is judged relevant."""
        with self.reading() as search:
            return self._hits(
                search, search.rank(k, among=self._among()) if self._has_learned(search) else []
            )

    def ids(self, kind: str) -> list[int]:
        """Those "confirmed" or "rejected" by a label, or the unlabelled ones "predicted" to be relevant.

        The "shortlist" is the ranking down to an audit's guaranteed cut-off, and "likely" down to its best
        estimate. With no audit, both are the confirmed and the predicted.
        """
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        with self.reading() as search:
            if kind in ("shortlist", "likely"):
                if (estimate := self.estimate()) is None:
                    return self.ids("confirmed") + self.ids("predicted")
                return search.rank(estimate.likely_cutoff if kind == "likely" else estimate.cutoff).tolist()
            if kind == "predicted":
                return search.predicted(self._among()).tolist()
            return self.passing([n for n, answer in self.labels.items() if answer == (kind == "confirmed")])

    def images(self, kind: str) -> Results:
        """The hits of `ids`."""
        with self.reading():
            return self.hits(self.ids(kind))

    def hits(self, ids: Iterable[int]) -> Results:
        """These images, with this search's scores and boxes."""
        with self.reading() as search:
            return self._hits(search, list(ids))

    def passing(self, ids: list[int]) -> list[int]:
        """Those of these images that pass the filters."""
        with self._sessions.holding() as (snapshot, _):
            allowed = self._allowed()
            return ids if allowed is None else list(compress(ids, allowed[snapshot.rows_of(ids)]))

    def as_class(self, snapshot: View) -> Taught:
        from retrieval.collection.classing import taught_class

        whole = self._whole
        with self._sessions.holding() as (own, _), self.reading() as search:
            if whole._class is None or whole._class[0] != (own, snapshot, whole._saved):
                whole._class = (own, snapshot, whole._saved), taught_class(self.name, search, own, snapshot)
            return whole._class[1]

    def csv(self, kind: str) -> str:
        return table_text(self.images(kind).entries())

    def export(self, folder: str | Path, overwrite: bool = False) -> dict[str, int]:
        """Write a .csv file for each kind of `images`, and say how many images each lists."""
        paths = export_paths(folder, overwrite)
        with self.reading():
            lists = {kind: self.images(kind) for kind in KINDS}
        for kind, hits in lists.items():
            write_whole(paths[kind], table_text(hits.entries()).encode())
        return {kind: len(hits) for kind, hits in lists.items()}

    def delete(self) -> None:
        self._file.delete()

    def _allowed(self) -> np.ndarray | None:
        """The snapshot's rows that pass the filters, or None for all."""
        if not self._conditions:
            return None
        with self._sessions.holding() as (snapshot, _):
            filters = Filter(self._sessions.collection, snapshot, self._conditions).filters
            return snapshot.searcher.allowed(filters)

    def _among(self) -> np.ndarray | None:
        """The same, for the items of the Space."""
        with self._sessions.holding() as (snapshot, space):
            allowed = self._allowed()
            return allowed if allowed is None or len(allowed) == len(space) else allowed[snapshot.live]

    def _has_learned(self, search: "FeedbackSearch") -> bool:
        return search.has_a_lead or bool(self.labels)

    def _hits(self, search: "FeedbackSearch", ids: Any) -> Results:
        ids, labels = np.asarray(ids, np.int64), search.labels
        scores = search.scores(ids) if len(ids) and self._has_learned(search) else np.zeros(len(ids))
        with self._sessions.holding() as (snapshot, _):
            rows = snapshot.rows_of(ids)
            # Only word codes can say where the thing taught is. A trained class's box would show another.
            guidance = search.concept().guidance if search.has_a_lead else None
            boxes = snapshot.searcher.words.boxes(guidance.model, rows) if guidance else None
            matches = Matches(rows, scores, boxes=boxes, text=self.name)
            hits = Results(hits_of(self._sessions.collection.catalogue, snapshot, matches))
        hits.confirmed, hits.rejected = ({int(n) for n in labels if labels[n] is x} for x in (True, False))
        return hits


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
        require_replaceable(path, is_table, overwrite)
    return paths
