"""What a collection answers with. Boxes are x0, y0, x1, y1 in pixels of the upright, full-size image."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.searchable import Searchable
from retrieval.data.dataset import Problem
from retrieval.models.encoding import Encoding
from retrieval.search.classes import ImageClass
from retrieval.search.matches import Matches

Box = tuple[float, float, float, float]
Size = tuple[int, int] | None  # width and height; None for the user's own vectors


@dataclass
class IndexReport:
    added: int = 0  # new files, and those whose content changed
    changed: int = 0  # the latter alone
    moved: int = 0
    unchanged: int = 0
    removed: int = 0
    out_of_reach: int = 0  # kept, though their folder is unmounted, empty or unreadable
    total: int = 0
    skipped: list[Problem] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # folders of previews, bins and snapshots

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"skipped": [problem._asdict() for problem in self.skipped]}


class Found(NamedTuple):
    """A class found in an image."""

    label: str
    probability: float
    box: Box

    def summary(self) -> dict[str, Any]:
        return {"class": self.label, "probability": self.probability, "box": self.box}


class Located(NamedTuple):
    """One object, with a tight box."""

    label: str
    score: float  # of this box, from 0 to 1
    box: Box

    def summary(self) -> dict[str, Any]:
        return {"class": self.label, "score": self.score, "box": self.box}


class Photo(NamedTuple):
    id: int
    path: str
    name: str  # within the indexed folder
    size: Size
    digest: str | None  # of the file's content
    objects: list[Found]  # likeliest first


class Hit(NamedTuple):
    id: int
    path: str
    name: str
    size: Size
    score: float  # higher is closer
    label: str | None  # the class asked for, or else one found in the image
    box: Box | None  # rough
    distance: int | None  # Hamming, in a search by codes

    def summary(self) -> dict[str, Any]:
        return {("class" if name == "label" else name): value for name, value in self._asdict().items()}


def end_of_matches(count: int) -> str:
    """What stands between the hits that show a text and the rest."""
    return f"{'The matches end here' if count else 'Nothing matches well'}. These come closest."


def rounded(scores: np.ndarray) -> list[float]:
    return scores.astype(float).round(6).tolist()


def found_in(rows: Encoding, objects: np.ndarray, classes: Sequence[str]) -> list[Found]:
    table = rows.region_table
    values = (
        table.labels[objects].tolist(),
        rounded(table.probabilities[objects]),
        _boxes(table.boxes[objects]),
    )
    return [Found(classes[label], chance, box) for label, chance, box in zip(*values, strict=True)]


def located_in(label: str, boxes: np.ndarray, scores: np.ndarray, size: Size) -> list[Located]:
    """Of boxes that are fractions of an image."""
    found = zip(rounded(scores), _boxes(boxes * np.tile(_sizes([size]), 2)), strict=True)
    return [Located(label, score, box) for score, box in found if box[0] < box[2] and box[1] < box[3]]


def photos_at(snapshot: Searchable, rows: np.ndarray) -> list[Photo]:
    objects, places = snapshot.encoding.region_table.of_images(rows)
    photos = [Photo(*record, []) for record in _records(snapshot, rows)]
    for place, found in zip(
        places.tolist(), found_in(snapshot.encoding, objects, snapshot.state.classes), strict=True
    ):
        photos[place].objects.append(found)
    return photos


def hits_of(snapshot: Searchable, matches: Matches, shown: ImageClass | None = None) -> list[Hit]:
    """With the name and the boxes of the class `shown`, or else with what the matches point to."""
    records, classes = _records(snapshot, matches.rows), snapshot.state.classes
    nothing: list[Any] = [None] * len(records)
    sizes, labels, boxes = [record[3] for record in records], nothing, nothing
    if shown is not None:
        labels, boxes = [shown.name] * len(records), rough_boxes(shown, matches.rows, sizes)
    elif matches.boxes is not None:
        boxes = _boxes(matches.boxes * np.tile(_sizes(sizes), 2))
    elif matches.objects is not None:
        found = iter(found_in(snapshot.encoding, matches.objects[matches.objects >= 0], classes))
        objects = [next(found) if has_one else None for has_one in (matches.objects >= 0).tolist()]
        labels, boxes = [x and x.label for x in objects], [x and x.box for x in objects]
    if matches.label is not None:
        labels = [classes[matches.label]] * len(records)
    distances = nothing if matches.distances is None else matches.distances.tolist()
    values = zip(records, rounded(matches.scores), labels, boxes, distances, strict=True)
    return [Hit(*record[:4], score, label, box, distance) for record, score, label, box, distance in values]


def rough_boxes(of: ImageClass, rows: np.ndarray, sizes: Sequence[Size]) -> list[Box | None]:
    return _boxes(of.rough_boxes(rows, _sizes(sizes))) if len(rows) else []


def _sizes(sizes: Sequence[Size]) -> np.ndarray:
    return np.reshape([size or (np.nan, np.nan) for size in sizes], (-1, 2))


def _boxes(corners: np.ndarray) -> list[Any]:
    """None for a row of NaN."""
    return [tuple(box) if box[0] == box[0] else None for box in corners.astype(float).round(1).tolist()]


def _records(snapshot: Searchable, rows: np.ndarray) -> list[tuple[int, str, str, Size, str | None]]:
    """The id, path, name, size and digest at each row."""
    with (catalogue := snapshot.catalogue).transaction():
        images = catalogue.images_by_id(snapshot.ids[rows].tolist())
        # A writer may have moved an image into a folder that the snapshot does not know.
        folders = snapshot.folders if catalogue.revision() == snapshot.revision else folders_of(catalogue)
    roots = {folder: os.fspath(folders[folder]) for folder in {x.folder for x in images} if folder in folders}
    records = []
    for image in images:
        name, size = os.fsdecode(image.name), image.width and (image.width, image.height)
        path, digest = path_in(roots.get(image.folder), name), image.digest and image.digest.hex()
        records.append((image.id, path, name, size, digest))
    return records
