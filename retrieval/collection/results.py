"""What a collection answers with. Boxes are x0, y0, x1, y1 in pixels of the upright, full-size image."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np

from retrieval.collection.export.labels import COLUMNS, Entry, Mark, table_rows
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.view import View
from retrieval.data.dataset import Problem
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding
from retrieval.search.matches import Matches

Box = tuple[float, float, float, float]
UNNAMED = "match"  # the class of what a search by a box finds, as a box with none would be background
_STATUSES = {True: "confirmed", False: "rejected", None: "predicted"}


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


class Photo(NamedTuple):
    id: int
    path: str
    name: str  # within the indexed folder
    size: tuple[int, int] | None  # width and height; None for the user's own vectors
    digest: str | None  # of the file's content
    objects: list[Found]  # likeliest first


class Hit(NamedTuple):
    id: int
    path: str
    name: str
    size: tuple[int, int] | None
    score: float  # higher is closer
    label: str | None  # None where no class was found in the image
    box: Box | None
    distance: int | None  # Hamming, in a search by codes

    def summary(self) -> dict[str, Any]:
        return {("class" if name == "label" else name): value for name, value in self._asdict().items()}


class Results(list[Hit]):
    """The hits, best first; where `grouped`, class by class. `objects` are those of the query.

    In a search by words, `matches_well` says whether the best hit is likely to show them. In the results of
    a taught search, `answers` holds the user's labels by path, as ids clash between collections.
    """

    matches_well: bool | None = None

    def __init__(
        self,
        hits: Iterable[Hit] = (),
        objects: Sequence[Found] = (),
        grouped: bool = False,
        answers: Mapping[str, bool] | None = None,
    ) -> None:
        super().__init__(hits)
        self.objects, self.grouped, self.answers = list(objects), grouped, dict(answers or {})
        self.headings: dict[str, str] = {}  # for each cluster, the query's classes that it answers

    @overload
    def __getitem__(self, place: SupportsIndex) -> Hit: ...

    @overload
    def __getitem__(self, place: slice) -> "Results": ...

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        if not isinstance(place, slice):
            return found
        vars(part := Results(found)).update(vars(self))
        return part

    def groups(self) -> dict[str | None, list[Hit]]:
        """The hits under each class, or all under None if the search does not group them."""
        groups: dict[str | None, list[Hit]] = {}
        for hit in self:
            groups.setdefault(hit.label if self.grouped else None, []).append(hit)
        return groups

    def summary(self) -> dict[str, Any]:
        return {
            "hits": [hit.summary() for hit in self],
            "objects": [found.summary() for found in self.objects],
        } | ({} if self.matches_well is None else {"matches_well": self.matches_well})

    def entries(self) -> list[Entry]:
        """Each image once, with the class and box of each of its hits."""
        entries: dict[str, Entry] = {}
        for hit in self:
            status = _STATUSES[self.answers.get(hit.path)]
            entry = entries.setdefault(hit.path, Entry(*hit[:4], []))
            label = hit.label or (UNNAMED if hit.box else None)
            shown = (None, None) if status == "rejected" else (label, hit.box)
            entry.marks.append(Mark(*shown, hit.score, status))
        return list(entries.values())

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write the hits as COCO (.json), YOLO (.yaml) or a table (.csv), and give the files."""
        from retrieval.collection.export.datasets import write_dataset

        return write_dataset(self.entries(), path, overwrite)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each hit, and the columns of an exported table."""
        try:
            import pandas
        except ImportError as error:
            raise InputError("A DataFrame needs pandas: pip install pandas") from error
        return pandas.DataFrame(table_rows(self.entries()), columns=list(COLUMNS))

    def _repr_html_(self) -> str:
        from retrieval.collection.export.notebook import gallery

        return gallery(self.entries())


def found_in(rows: Encoding, objects: np.ndarray, classes: Sequence[str]) -> list[Found]:
    probabilities = rows.region_table.probabilities[objects].astype(float).round(6).tolist()
    boxes = rows.region_table.boxes[objects].astype(float).round(1).tolist()
    values = zip(rows.region_table.labels[objects].tolist(), probabilities, boxes, strict=True)
    return [Found(classes[label], probability, tuple(box)) for label, probability, box in values]


def photos_at(catalogue: Catalogue, snapshot: View, rows: np.ndarray) -> list[Photo]:
    objects, places = snapshot.encoding.region_table.of_images(rows)
    photos = [Photo(*record, []) for record in _records(catalogue, snapshot, rows)]
    for place, found in zip(
        places.tolist(), found_in(snapshot.encoding, objects, snapshot.state.classes), strict=True
    ):
        photos[place].objects.append(found)
    return photos


def hits_of(catalogue: Catalogue, snapshot: View, matches: Matches) -> list[Hit]:
    classes, count = snapshot.state.classes, len(matches.rows)
    objects = np.full(count, -1) if matches.objects is None else matches.objects
    shown = iter(found_in(snapshot.encoding, objects[objects >= 0], classes))
    distances = [None] * count if matches.distances is None else matches.distances.tolist()
    records, scores = (
        _records(catalogue, snapshot, matches.rows),
        matches.scores.astype(float).round(6).tolist(),
    )
    hits = []
    for record, score, has_object, distance in zip(records, scores, objects >= 0, distances, strict=True):
        label, _, box = next(shown) if has_object else (None, None, None)
        label = label if matches.label is None else classes[matches.label]
        hits.append(Hit(*record[:4], score, matches.text or label, box, distance))
    if matches.boxes is None:
        return hits
    boxes = (
        (matches.boxes * np.reshape([hit.size * 2 for hit in hits if hit.size], (-1, 4))).round(1).tolist()
    )
    return [hit._replace(label=matches.text, box=tuple(box)) for hit, box in zip(hits, boxes, strict=True)]


def _records(
    catalogue: Catalogue, snapshot: View, rows: np.ndarray
) -> list[tuple[int, str, str, tuple[int, int] | None, str | None]]:
    """The id, path, name, size and digest at each row."""
    with catalogue.transaction():
        images = catalogue.images_by_id(snapshot.ids[rows].tolist())
        # A writer may have moved an image into a folder that the snapshot does not know.
        folders = snapshot.folders if catalogue.revision() == snapshot.revision else folders_of(catalogue)
    roots = {folder: os.fspath(folders[folder]) for folder in {x.folder for x in images} if folder in folders}
    records = []
    for image in images:
        name, size = os.fsdecode(image.name), image.width and (image.width, image.height)
        records.append(
            (
                image.id,
                path_in(roots.get(image.folder), name),
                name,
                size,
                image.digest and image.digest.hex(),
            )
        )
    return records
