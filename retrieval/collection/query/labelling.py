"""The one source of labels: each image is labelled by asking each class, whatever list it came from."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from retrieval.collection.export.labels import Label, LabelledImage, LabelledImages
from retrieval.collection.query.locating import Locating, objects_by_class
from retrieval.collection.query.names import Named, Trained
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Hit, Located, Photo, rough_boxes, rounded
from retrieval.common.checks import whole_number
from retrieval.data.files.finding import fold
from retrieval.errors import InputError
from retrieval.search.classes import CONFIRMED, REJECTED

log = logging.getLogger(__name__)


def labelling_classes(selection: Selection) -> list[Named]:
    """Those that the query asks for, or else all the model's."""
    named = list(dict.fromkeys([*selection.texts, *selection.wanted]))
    return named or [Trained(name, label) for label, name in enumerate(selection.snapshot.state.classes)]


def label_images(
    selection: Selection,
    names: Sequence[Named],
    photos: Sequence[Photo | Hit],
    confirmed_only: bool = False,
    locating: Locating | None = None,
) -> LabelledImages:
    """What each of these classes says of each of these images, at the selection's threshold."""
    rows, titles = selection.snapshot.rows_of([photo.id for photo in photos]), _distinct_names(names)
    labels, rejections = [list[Label]() for _ in photos], [list[str]() for _ in photos]
    highest = np.zeros(len(rows))
    holders = []
    for title, some in zip(titles, selection.classes(names) if len(rows) else (), strict=False):
        chances, answers = some.chances(rows), some.answers(rows)
        held = np.flatnonzero(answers == CONFIRMED if confirmed_only else some.holds(rows, chances))
        holders.append(rows[held])
        boxes = rough_boxes(some, rows[held], [photos[place].size for place in held.tolist()])
        confirmed = (answers[held] == CONFIRMED).tolist()
        for place, chance, yes, box in zip(
            held.tolist(), rounded(chances[held]), confirmed, boxes, strict=True
        ):
            labels[place].append(Label(title, chance, yes, box))
        for place in np.flatnonzero(answers == REJECTED).tolist():
            rejections[place].append(title)
        highest = np.maximum(highest, chances)
    if locating and holders:
        found = dict(zip(titles, objects_by_class(selection, names, titles, holders, locating), strict=True))
        labels = [
            [x._replace(objects=(found[x.name] or {}).get(row)) for x in own]
            for row, own in zip(rows.tolist(), labels, strict=True)
        ]
    described = zip(photos, labels, rejections, rounded(highest), strict=True)
    return LabelledImages(
        titles,
        [
            LabelledImage(*x[:4], own, no, chance, source=selection.snapshot)
            for x, own, no, chance in described
        ],
    )


def locate_objects(
    selection: Selection, names: Sequence[Named], ids: Sequence[int], locating: Locating
) -> list[list[Located]]:
    """The objects of these classes in each of these images, best first."""
    rows = np.array([selection.snapshot.checked_row(number) for number in ids], np.int64)
    if not (names and len(rows)):
        return [[] for _ in ids]
    asked = [np.unique(rows)] * len(names)
    if not (selection.texts or selection.wanted):  # Of all the model's classes, only those that it holds.
        asked = [
            x[some.holds(x, some.chances(x))] for x, some in zip(asked, selection.classes(names), strict=True)
        ]
    found = objects_by_class(selection, names, _distinct_names(names), asked, locating)
    for named, some, own in zip(names, found, asked, strict=True):
        if some is None and len(own):
            log.warning("%r gets no box: it is a scene, or this model cannot say where it is.", named.name)
    each = ([x for some in found if some for x in some.get(row, ())] for row in rows.tolist())
    return [sorted(objects, key=lambda x: -x.score) for objects in each]


def dataset_rows(
    selection: Selection, names: Sequence[Named], confirmed_only: bool, background: int | None
) -> np.ndarray:
    """The images that hold any of the classes, surest first; those rejected; and `background` others."""
    if not (names and selection.snapshot.count):
        raise InputError("There is nothing to export. It takes a class, and a collection with images.")
    classes, allowed = selection.classes(names), selection.passing(())
    allowed = selection.snapshot.live if allowed is None else allowed
    lists = []
    for some in classes:
        rows, chances = some.members
        kept = allowed[rows] & (some.answers(rows) == CONFIRMED if confirmed_only else True)
        lists.append(rows[kept][np.argsort(-chances[kept], kind="stable")])
    if not len(held := np.concatenate(lists)):
        told = " or ".join(named.name for named in names)
        raise InputError(f"No image {'is confirmed as' if confirmed_only else 'holds'} {told}.")
    held = held[np.sort(np.unique(held, return_index=True)[1])]
    empty = np.flatnonzero(allowed & ~np.any([some.mask() for some in classes], 0))
    rejected = np.any([some.answers(empty) == REJECTED for some in classes], 0)
    wanted = (0 if confirmed_only else len(held)) if background is None else background
    others = empty[~rejected] if whole_number("background", wanted, least=0) else empty[:0]
    # The misses lie just under the threshold, so the background is drawn from well below it.
    doubts = np.max([some.chances(others) for some in classes], 0)
    others = others[np.argsort(doubts, kind="stable")][: -(-3 * len(others) // 4)]
    drawn = np.random.default_rng(0).permutation(others)[:wanted]
    return np.concatenate([held, empty[rejected], np.sort(drawn)])


def _distinct_names(names: Sequence[Named]) -> list[str]:
    """No two classes share a category."""
    uses = Counter(fold(named.name) for named in names)
    titles = [named.full_name if uses[fold(named.name)] > 1 else named.name for named in names]
    if len(set(titles)) < len(titles):
        raise InputError(f"Two of the classes {', '.join(titles)} have one name. Export them one at a time.")
    return titles
