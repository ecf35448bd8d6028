"""A named feedback search on a collection, saved at every step."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from retrieval.collection.export.labels import LabelledImages, table_text
from retrieval.collection.query.labelling import label_images
from retrieval.collection.query.locating import Locating
from retrieval.collection.query.names import TAUGHT, Source
from retrieval.collection.query.negation import split_text
from retrieval.collection.query.plan import Plan
from retrieval.collection.query.query import Names, Query
from retrieval.collection.query.results import Results
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Hit, Photo, hits_of, photos_at
from retrieval.collection.searchable import Searchable
from retrieval.collection.teaching.files import SearchFile
from retrieval.collection.teaching.loaded import LoadedSearches
from retrieval.collection.teaching.quick_count import count_predicted
from retrieval.common.files import expanded
from retrieval.common.outputs import require_replaceable, write_output
from retrieval.errors import InputError
from retrieval.search.classes import TaughtClass
from retrieval.search.matches import Matches

if TYPE_CHECKING:
    from retrieval.feedback.loop.audit import Estimate
    from retrieval.feedback.search import FeedbackSearch

KINDS = ("confirmed", "predicted", "rejected", "shortlist", "likely")
LEADS = 200  # look-alikes of a starting picture that are kept with the search

Mark = Literal["confirmed", "rejected", "skipped", "none"]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaughtSearch:
    """By catalogue ids. Any number of threads and processes may use it at once."""

    file: SearchFile
    _source: Source = field(compare=False, repr=False)
    _loaded: LoadedSearches = field(compare=False, repr=False)
    _filters: Query = field(default=Query(), compare=False, repr=False)
    _may_be_empty: bool = field(default=False, compare=False, repr=False)  # as a class

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def full_name(self) -> str:
        return TAUGHT + self.name

    @property
    def path(self) -> Path:
        return self.file.path

    def within(self, classes: Query | Names = (), **filters: Any) -> "TaughtSearch":
        """The same search, whose questions, results, counts and exports keep to these filters."""
        if (query := Query.of_filters(classes, **filters)).is_filtered:
            Selection(query, self._source).warn()
        return replace(self, _filters=query)

    @contextmanager
    def reading(self) -> Iterator["FeedbackSearch"]:
        """The FeedbackSearch, up to date, for several questions about one moment. Do not change it."""
        with self._loaded.reading(self.file) as loaded:
            yield loaded.search

    def changing(self) -> AbstractContextManager["FeedbackSearch"]:
        """The steps taken within the block are saved when it ends. If it fails, nothing has changed."""
        return self._loaded.changing(self.file)

    @property
    def labels(self) -> dict[int, bool]:
        """The answers for images that are in the collection, oldest first."""
        with self._loaded.holding() as (snapshot, _), self._loaded.reading(self.file, False) as loaded:
            labels = {int(n): answer for n, answer in loaded.search.labels.items()}
            return dict(compress(labels.items(), snapshot.rows_of(list(labels)) >= 0))

    @property
    def text(self) -> str | None:
        with self.reading() as search:
            return search.text

    def marks(self) -> dict[int, Mark]:
        """Of the images in the collection that were skipped or labelled."""
        with self._loaded.holding() as (snapshot, _), self.reading() as search:
            marks: dict[int, Mark] = {int(n): "skipped" for n in search.skipped}
            marks = dict(compress(marks.items(), snapshot.rows_of(list(marks)) >= 0))
            return marks | {n: "confirmed" if yes else "rejected" for n, yes in self.labels.items()}

    def marked(self, mark: Mark) -> list[int]:
        """The images with this mark that pass the filters, the last to change first."""
        with self.reading() as search:
            marks = self.marks()
            return self.passing([int(n) for n in search.answered if marks.get(int(n)) == mark])

    def describe(self, text: str) -> None:
        """Start from these words, which stay in the ranking beside the labels."""
        self._source.snapshot().require_words()
        wanted, ruled_out = split_text(text)
        if not wanted:
            raise InputError(f"{text!r} only rules things out. Double quotes keep a phrase whole.")
        if ruled_out:
            logger.warning(f"The search starts from {wanted!r} alone. Answer no to the rest, or filter it.")
        with self.changing() as search:
            search.describe(wanted)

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

    def mark(self, ids: Iterable[int], mark: Mark, was: Mark) -> None:
        """One step, for those of these images whose mark still is `was`. So it can safely be taken twice."""
        with self._loaded.holding() as (snapshot, _), self.changing() as search:
            marks, present = self.marks(), [n for n in dict.fromkeys(ids) if snapshot.row_of(n) >= 0]
            due = [n for n in present if marks.get(n, "none") == was != mark]
            if mark == "skipped":
                search.skip(due, unlabel=was != "none")
            else:
                search.label(dict.fromkeys(due, None if mark == "none" else mark == "confirmed"))

    def undo(self) -> bool:
        with self.changing() as search:
            return search.undo()

    def audit(self, clicks: int = 200) -> list[int]:
        """Draw images at random for `estimate`. `suggest` then asks about them first."""
        if self._filters.is_filtered:
            raise InputError("An audit counts in the whole collection. Take the filters away first.")
        with self.changing() as search:
            return search.audit(clicks).tolist()

    def stop_audit(self) -> None:
        with self.changing() as search:
            search.stop_audit()

    def estimate(self, recall: float = 0.9, confidence: float = 0.9) -> "Estimate | None":
        """How many images are relevant; None until an audit of the present images has an answer.

        It is of the whole collection. Under filters, a cut-off counts the images above it that pass them.
        """
        if not (0 < recall <= 1 and 0 < confidence < 1):
            raise InputError(f"recall and confidence lie between 0 and 1, unlike {recall} and {confidence}.")
        with self.reading() as search:
            try:
                whole = search.estimate(recall, confidence)
            except InputError:
                return None
            if not self._filters.is_filtered:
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
            checks = [] if self._filters.is_filtered else search.audit_left() or []
            return self._hits(search, checks[:k] or search.suggest(k, self._among()))

    def resembling(self, image: str | Path | np.ndarray, k: int = 5) -> Results:
        """Questions to start from: the look-alikes of any picture, neither labelled nor skipped."""
        with self.reading() as search:
            asked = {*search.labels, *search.skipped}
        query = copy(self._filters)
        query.images, query.by = (image,), "appearance"
        plan = Plan(query, [self._source], k + len(asked))
        hits = plan.results([search() for search in plan.searches])
        return hits.at([place for place, hit in enumerate(hits) if hit.id not in asked][:k])

    def rank(self, k: int = 20) -> Results:
        """The best results: those labelled relevant, then the rest by their chances."""
        with self.reading() as search:
            has_learned = search.has_a_lead or self.labels
            return self._hits(search, search.rank(k, among=self._among()) if has_learned else [])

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

    def labelled(self, kind: str) -> LabelledImages:
        """The images of `ids`. Only those that hold the class have its label."""
        return self.labeller(kind)(None)

    def labeller(self, kind: str) -> Callable[[Locating | None], LabelledImages]:
        """What labels those images as the search is now, and locates their objects without holding it."""
        with self._loaded.holding() as (snapshot, _):
            photos = photos_at(snapshot, snapshot.rows_of(self.ids(kind)))
            selection, names = Selection(Query(), self._source, snapshot=snapshot), [self._lenient]
            selection.classes(names if photos else ())
        return partial(label_images, selection, names, photos, False)

    def hits(self, ids: Iterable[int]) -> Results:
        """These images, with this search's chances and boxes."""
        with self.reading() as search:
            return self._hits(search, list(ids))

    def passing(self, ids: list[int]) -> list[int]:
        """Those of these images that pass the filters."""
        with self._loaded.holding() as (snapshot, _):
            allowed = self._allowed()
            return ids if allowed is None else list(compress(ids, allowed[snapshot.rows_of(ids)]))

    def as_class(self, snapshot: Searchable) -> TaughtClass:
        """For the images of its own collection, or of another with the same model."""
        from retrieval.collection.teaching.chances import taught_class

        with self._loaded.holding() as (own, _), self._loaded.reading(self.file) as loaded:
            if not (loaded.search.has_a_lead or self._may_be_empty):
                raise InputError(f"The search {self.name!r} has no relevant image yet, so it is no class.")
            if loaded.as_class is None or loaded.as_class[0] != (own, snapshot):
                loaded.as_class = (own, snapshot), taught_class(self.name, loaded.search, own, snapshot)
            return loaded.as_class[1]

    def export(self, folder: str | Path, overwrite: bool = False) -> dict[str, int]:
        """Write a .csv file for each kind of `images`, and say how many images each lists."""
        paths = export_paths(folder, overwrite)
        with self.reading():
            lists = {kind: self.labelled(kind) for kind in KINDS}
        for kind, labelled in lists.items():
            write_output(paths[kind], table_text(labelled).encode())
        return {kind: len(labelled.images) for kind, labelled in lists.items()}

    def delete(self) -> None:
        self.file.delete()

    @property
    def _lenient(self) -> "TaughtSearch":
        return replace(self, _may_be_empty=True)

    def _allowed(self) -> np.ndarray | None:
        """The snapshot's rows that pass the filters, or None for all."""
        if not self._filters.is_filtered:
            return None
        with self._loaded.holding() as (snapshot, _):
            return Selection(self._filters, self._source, snapshot=snapshot).allowed

    def _among(self) -> np.ndarray | None:
        """The same, for the items of the Space."""
        with self._loaded.holding() as (snapshot, space):
            allowed = self._allowed()
            return allowed if allowed is None or len(allowed) == len(space) else allowed[snapshot.live]

    def _hits(self, search: "FeedbackSearch", ids: Any) -> Results:
        from retrieval.collection.teaching.chances import chances_of, locator

        with self._loaded.holding() as (snapshot, _):
            matches = Matches(snapshot.rows_of(ids), chances_of(search, list(map(int, ids))))
            hits = hits_of(snapshot, matches, locator(self.name, search, snapshot))
        return Results((hit._replace(label=self.name) for hit in hits), partial(self._label, snapshot))

    def _label(
        self, snapshot: Searchable, photos: Sequence[Photo | Hit], locating: Locating | None = None
    ) -> LabelledImages:
        selection = Selection(Query(), self._source, snapshot=snapshot)
        return label_images(selection, [self._lenient], photos, locating=locating)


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
        require_replaceable(path, overwrite)
    return paths
