"""A collection's images, labelled with some classes: trained, taught, or any words."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retrieval.collection.export.labels import Entry, Mark
from retrieval.collection.filtering import Conditions, Filter
from retrieval.collection.reader import Reader
from retrieval.collection.results import hits_of
from retrieval.common.checks import whole_number
from retrieval.errors import InputError
from retrieval.models.words.codebook import FOUND
from retrieval.search.matches import Matches
from retrieval.search.searcher import Filters, Searcher


class Class(NamedTuple):
    name: str
    chances: np.ndarray  # (n,)
    found: np.ndarray  # (n,) bool
    is_taught: bool  # Its chances of 1 and 0 are then the user's answers.
    boxes: Callable[[np.ndarray], dict[str, Any]]  # the fields of the `Matches` of some rows that give boxes


def labelled(
    collection: Reader, conditions: Conditions, confirmed_only: bool, background: int | None
) -> tuple[list[Entry], list[str]]:
    """The images that hold any of `conditions.classes`, then some that hold none; and the classes' names."""
    snapshot = collection.snapshot()
    searcher = snapshot.searcher
    conditions = conditions._replace(classes=conditions.classes or tuple(snapshot.state.classes))
    if not (conditions.classes and snapshot.count):
        raise InputError("There is nothing to export. It takes a class, and a collection with images.")
    filters = Filter(collection, snapshot, conditions).filters
    classes = _classes(searcher, filters, snapshot.state.classes)
    allowed = searcher.allowed(filters._replace(classes=(), words=(), taught=()))
    allowed = np.ones(len(snapshot.ids), bool) if allowed is None else allowed
    entries: dict[int, Entry] = {}

    def enter(matches: Matches, statuses: list[str]) -> None:
        for hit, status in zip(hits_of(collection.catalogue, snapshot, matches), statuses, strict=True):
            mark = Mark(hit.label, hit.box, hit.score, status)
            entries.setdefault(hit.id, Entry(*hit[:4], [])).marks.append(mark)

    for name, chances, found, is_taught, boxes in classes:
        confirmed = (chances == 1) & is_taught
        rows = np.flatnonzero(allowed & (confirmed if confirmed_only else found))
        rows = rows[np.argsort(-chances[rows], kind="stable")]
        statuses = np.where(confirmed[rows], "confirmed", "predicted").tolist()
        enter(Matches(rows, chances[rows], text=name, **boxes(rows)), statuses)
    if not entries:
        names = " or ".join(x.name for x in classes)
        raise InputError(f"No image {'is confirmed as' if confirmed_only else 'holds'} {names}.")

    empty = allowed & ~np.any([x.found for x in classes], 0)
    refusals = [(x.chances == 0) & x.is_taught for x in classes]
    rejected = empty & np.all(refusals, 0)
    doubts = np.max([x.chances for x in classes], 0)
    wanted = (0 if confirmed_only else len(entries)) if background is None else background
    # The misses lie just under the threshold, so the background is drawn from well below it.
    others = np.flatnonzero(empty & ~rejected)
    others = others[np.argsort(doubts[others], kind="stable")][: -(-3 * len(others) // 4)]
    drawn = np.random.default_rng(0).permutation(others)[: whole_number("background", wanted, least=0)]
    for rows, status in ((np.flatnonzero(rejected), "rejected"), (np.sort(drawn), "predicted")):
        enter(Matches(rows, doubts[rows]), [status] * len(rows))
    return list(entries.values()), [x.name for x in classes]


def _classes(searcher: Searcher, filters: Filters, names: list[str]) -> list[Class]:
    def by_term(term: Any) -> Callable[[np.ndarray], dict[str, Any]]:
        return lambda rows: {} if term is None else {"boxes": searcher.words.boxes(term, rows)}

    def trained(label: int) -> Class:
        column, rough = searcher.column(label), searcher.column(label, floor=0)
        chances, objects = np.zeros(len(searcher.encoding)), np.full(len(searcher.encoding), -1)
        chances[rough.rows], objects[column.rows] = rough.probabilities, column.objects
        return Class(names[label], chances, objects >= 0, False, lambda rows: {"objects": objects[rows]})

    classes = [Class(x.name, x.chances, x.holding(), True, by_term(x.term)) for x in filters.taught]
    for term in filters.words:
        chances = np.exp(-np.logaddexp(0, -searcher.words.logits(term)))
        classes.append(Class(str(term.text), chances, chances > FOUND, False, by_term(term)))
    return classes + [trained(label) for label in filters.classes]
