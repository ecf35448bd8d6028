"""A named feedback search on a collection, saved at every label."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retrieval.collection.counting import count_predicted
from retrieval.collection.export.labels import is_table, table_text
from retrieval.collection.export.paths import require_replaceable
from retrieval.collection.filtering import Conditions, Date, Filter, Folders, Names
from retrieval.collection.learning import Learning
from retrieval.collection.querying import Query
from retrieval.collection.reader import Lesson
from retrieval.collection.results import Results, hits_of
from retrieval.collection.saved import SavedSearch
from retrieval.collection.view import View
from retrieval.common.files import expanded, write_whole
from retrieval.errors import InputError
from retrieval.search.matches import Matches
from retrieval.search.searcher import Taught

if TYPE_CHECKING:
    from retrieval.feedback.audit import Estimate
    from retrieval.feedback.search import FeedbackSearch

KINDS = ("confirmed", "predicted", "rejected", "shortlist", "likely")
LEADS = 200  # look-alikes of a starting picture that are kept with the search


@dataclass(frozen=True)
class FeedbackSession(Lesson):
    """One named search, by catalogue ids. Any number of threads and processes may use it at once."""

    _learning: Learning = field(compare=False, repr=False)
    file: SavedSearch
    _conditions: Conditions = field(default=Conditions(), compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def path(self) -> Path:
        return self.file.path

    def within(
        self,
        classes: Names = (),
        without: Names = (),
        folder: Folders = (),
        after: Date = None,
        before: Date = None,
    ) -> "FeedbackSession":
        """The same search, whose questions, results, counts and exports keep to these filters."""
        if conditions := Conditions.of(classes, without, folder, after, before):
            Filter(collection := self._learning.collection, collection.snapshot(), conditions)
        return replace(self, _conditions=conditions)

    @contextmanager
    def reading(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, up to date, for several questions about one moment. Do not change it."""
        with self._learning.reading(self.file) as loaded:
            yield loaded.search

    def changing(self) -> AbstractContextManager["FeedbackSearch"]:
        """The FeedbackSearch, which is saved when the block ends. If the block fails, nothing has changed."""
        return self._learning.changing(self.file)

    @property
    def labels(self) -> dict[int, bool]:
        """The answers for images that are in the collection, oldest first."""
        with (
            self._learning.holding() as (snapshot, _),
            self._learning.reading(self.file, learns=False) as loaded,
        ):
            labels = loaded.search.labels
            numbers = list(map(int, labels))
            return dict(compress(zip(numbers, labels.values(), strict=True), snapshot.rows_of(numbers) >= 0))

    @property
    def text(self) -> str | None:
        with self.reading() as search:
            return search.text

    def describe(self, text: str) -> None:
        """Start from these words, which stay in the ranking beside the labels."""
        self._learning.collection.snapshot().require_words()
        with self.changing() as search:
            search.describe(text)

    def start_from(self, image: str | Path | np.ndarray) -> None:
        """Ask about the look-alikes of any picture until one is relevant."""
        leads = [hit.id for hit in self.resembling(image, LEADS)]
        with self.changing() as search:
            search.start_from(leads)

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

        It is of the whole collection. Under filters, a cut-off counts the images above it that pass them.
        """
        with self.reading() as search:
            if not (0 < recall <= 1 and 0 < confidence < 1):
                raise InputError(
                    f"recall and confidence lie between 0 and 1, unlike {recall} and {confidence}."
                )
            try:
                whole = search.estimate(recall, confidence)
            except InputError:
                return None
            if not self._conditions:
                return whole
            ranking = search.rank(whole.cutoff).tolist()
            likely, safe = (len(self.passing(x)) for x in (ranking[: whole.likely_cutoff], ranking))
            return replace(whole, likely_cutoff=likely, cutoff=safe)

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
        query = Query(self._learning.collection, "appearance", k + len(asked), self._conditions)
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
                cutoff = estimate.likely_cutoff if kind == "likely" else estimate.cutoff
                return search.rank(cutoff, among=self._among()).tolist()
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
        with self._learning.holding() as (snapshot, _):
            allowed = self._allowed()
            return ids if allowed is None else list(compress(ids, allowed[snapshot.rows_of(ids)]))

    def as_class(self, snapshot: View) -> Taught:
        from retrieval.collection.classing import taught_class

        with self._learning.holding() as (own, _), self._learning.reading(self.file) as loaded:
            if loaded.as_class is None or loaded.as_class[0] != (own, snapshot):
                loaded.as_class = (own, snapshot), taught_class(self.name, loaded.search, own, snapshot)
            return loaded.as_class[1]

    def export(self, folder: str | Path, overwrite: bool = False) -> dict[str, int]:
        """Write a .csv file for each kind of `images`, and say how many images each lists."""
        paths = export_paths(folder, overwrite)
        with self.reading():
            lists = {kind: self.images(kind) for kind in KINDS}
        for kind, hits in lists.items():
            write_whole(paths[kind], table_text(hits.entries()).encode())
        return {kind: len(hits) for kind, hits in lists.items()}

    def delete(self) -> None:
        self.file.delete()

    def _allowed(self) -> np.ndarray | None:
        """The snapshot's rows that pass the filters, or None for all."""
        if not self._conditions:
            return None
        with self._learning.holding() as (snapshot, _):
            filters = Filter(self._learning.collection, snapshot, self._conditions).filters
            return snapshot.searcher.allowed(filters)

    def _among(self) -> np.ndarray | None:
        """The same, for the items of the Space."""
        with self._learning.holding() as (snapshot, space):
            allowed = self._allowed()
            return allowed if allowed is None or len(allowed) == len(space) else allowed[snapshot.live]

    def _has_learned(self, search: "FeedbackSearch") -> bool:
        return search.has_a_lead or bool(self.labels)

    def _hits(self, search: "FeedbackSearch", ids: Any) -> Results:
        ids, labels = np.asarray(ids, np.int64), search.labels
        scores = search.scores(ids) if len(ids) and self._has_learned(search) else np.zeros(len(ids))
        with self._learning.holding() as (snapshot, _):
            rows = snapshot.rows_of(ids)
            # Only word codes can say where the thing taught is. A trained class's box would show another.
            guidance = search.concept().guidance if search.has_a_lead else None
            boxes = snapshot.searcher.words.boxes(guidance.model, rows) if guidance else None
            matches = Matches(rows, scores, boxes=boxes, text=self.name)
            hits = hits_of(self._learning.collection.catalogue, snapshot, matches)
        return Results(hits, answers={hit.path: labels[hit.id] for hit in hits if hit.id in labels})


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
