"""Images with their labels, as every dataset format takes them, and the table among those formats."""

from collections.abc import Iterator
from typing import NamedTuple

from retrieval.collection.export.spreadsheet import csv_text
from retrieval.collection.records import Box, Located
from retrieval.collection.searchable import Searchable

COLUMNS = (
    *("id", "name", "path", "score", "label", "status", "x0", "y0", "x1", "y1", "hit_score"),
    *("box_kind", "box_score", "objects"),
)


class Label(NamedTuple):
    """A class that an image holds."""

    name: str
    chance: float
    confirmed: bool  # by the user
    rough_box: Box | None  # stored, and only for lists
    objects: list[Located] | None = None  # best first; None if none were looked for, as in a scene

    @property
    def is_missed(self) -> bool:
        """Whether it is somewhere in the image, and no box says where."""
        return self.objects == []

    @property
    def status(self) -> str:
        return "confirmed" if self.confirmed else "predicted"


class LabelledImage(NamedTuple):
    id: int
    path: str
    name: str
    size: tuple[int, int] | None
    labels: list[Label]
    rejected: list[str]  # the classes that the user said it does not hold
    chance: float  # of the likeliest of the classes, held or not
    hit_score: float | None = None  # in the search that found it
    source: Searchable | None = None  # in which its copies can be found

    @property
    def status(self) -> str:
        """Of an image with no label."""
        return "rejected" if self.rejected else "predicted"


class LabelledImages(NamedTuple):
    classes: list[str]  # all that were asked
    images: list[LabelledImage]


def table_rows(labelled: LabelledImages) -> Iterator[tuple]:
    """A row for each label, and one for each image that has none."""
    for image in labelled.images:
        start = image.id, image.name, image.path
        for label in image.labels:
            box, *about = _shown_box(label)
            yield (
                *start,
                label.chance,
                label.name,
                label.status,
                *(box or [None] * 4),
                image.hit_score,
                *about,
            )
        if not image.labels:
            yield *start, image.chance, None, image.status, *[None] * 4, image.hit_score, None, None, None


def _shown_box(label: Label) -> tuple[Box | None, str | None, float | None, int | None]:
    """A row's box, its kind and its score, and the number of objects."""
    if label.objects:
        return label.objects[0].box, "tight", label.objects[0].score, len(label.objects)
    if label.is_missed:
        return None, None, None, 0
    return label.rough_box, label.rough_box and "rough", None, None


def table_text(labelled: LabelledImages) -> str:
    return csv_text(COLUMNS, table_rows(labelled))
