"""The one dataset type that every reader fills."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    """What is wrong with a file: `cause` is a fixed word for programs, `detail` a phrase for people."""

    path: str
    cause: str
    detail: str

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}"


@dataclass(frozen=True, eq=False)
class Boxes:
    """The m objects of a dataset, in order of image.

    Corners are x0, y0, x1, y1 in pixels of the upright image, counted from 0, end exclusive.
    """

    image: np.ndarray  # (m,) int64
    label: np.ndarray  # (m,) int64
    corners: np.ndarray  # (m, 4) float32
    difficult: np.ndarray  # (m,) bool; crowds count as difficult

    def __post_init__(self) -> None:
        if not len(self.image) == len(self.label) == len(self.corners) == len(self.difficult):
            raise ValueError("Boxes needs one image, label, row of corners and flag for each object.")
        if (np.diff(self.image) < 0).any():
            order = np.argsort(self.image, kind="stable")
            for name in ("image", "label", "corners", "difficult"):
                object.__setattr__(self, name, getattr(self, name)[order])

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Boxes":
        return Boxes(self.image[chosen], self.label[chosen], self.corners[chosen], self.difficult[chosen])

    def of(self, image: int) -> "Boxes":
        """The objects of one image."""
        return self[slice(*np.searchsorted(self.image, [image, image + 1]))]

    def subset(self, images: np.ndarray) -> "Boxes":
        """The objects of the given images, which are numbered afresh in the order given."""
        starts = np.searchsorted(self.image, images)
        counts = np.searchsorted(self.image, images, side="right") - starts
        rows = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        renumbered = np.repeat(np.arange(len(images)), counts)
        return Boxes(renumbered, self.label[rows], self.corners[rows], self.difficult[rows])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images with their labels. An image may have no label, and a label may have no box."""

    paths: Sequence[str]  # absolute
    names: Sequence[str]  # unique: the path below the dataset's folder
    classes: list[str]
    labels: np.ndarray  # (images, classes) bool, difficult objects included
    boxes: Boxes | None = None
    skipped: list[Problem] = field(default_factory=list)  # files left out
    notes: list[Problem] = field(default_factory=list)  # files kept, though something in them was amiss
    format: str = ""

    def __post_init__(self) -> None:
        if len(self.names) != len(self) or self.labels.shape != (len(self), len(self.classes)):
            raise ValueError(
                f"{len(self)} paths and {len(self.classes)} classes do not match "
                f"{len(self.names)} names and labels of shape {self.labels.shape}."
            )

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} images, {len(self.classes)} classes, {len(self.skipped)} skipped)"

    def subset(self, indices: Sequence[int] | np.ndarray | slice) -> "Dataset":
        """The images at `indices` (numbers, a mask or a slice), in that order."""
        chosen = np.arange(len(self))[list(indices) if isinstance(indices, tuple) else indices]
        return replace(
            self,
            paths=[self.paths[index] for index in chosen.tolist()],
            names=[self.names[index] for index in chosen.tolist()],
            labels=self.labels[chosen],
            boxes=None if self.boxes is None else self.boxes.subset(chosen),
        )

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same images with columns in the order of `classes`; any class not among them is dropped."""
        if list(classes) == self.classes:
            return self
        places = {name: place for place, name in enumerate(classes)}
        column = np.array([places.get(name, -1) for name in self.classes], dtype=np.int64)
        labels = np.zeros((len(self), len(classes)), dtype=bool)
        labels[:, column[column >= 0]] = self.labels[:, column >= 0]
        boxes = self.boxes
        if boxes is not None:
            boxes = replace(boxes, label=column[boxes.label])[column[boxes.label] >= 0]
        return replace(self, classes=list(classes), labels=labels, boxes=boxes)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """One dataset of all the parts and all their classes. An image in several parts gets all its labels."""
    if len(parts) == 1:
        return parts[0]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    parts = [part.with_classes(classes) for part in parts]
    starts = np.cumsum([0, *map(len, parts)])
    columns = [
        (part.boxes.image + start, part.boxes.label, part.boxes.corners, part.boxes.difficult)
        for part, start in zip(parts, starts, strict=False)
        if part.boxes is not None
    ]
    whole = Dataset(
        paths=[path for part in parts for path in part.paths],
        names=[name for part in parts for name in part.names],
        classes=classes,
        labels=np.concatenate([part.labels for part in parts]),
        boxes=Boxes(*map(np.concatenate, zip(*columns, strict=True))) if columns else None,
        skipped=list(dict.fromkeys(problem for part in parts for problem in part.skipped)),
        notes=list(dict.fromkeys(problem for part in parts for problem in part.notes)),
        format=parts[0].format,
    )
    first: dict[str, int] = {}
    for index, path in enumerate(whole.paths):
        if (earlier := first.setdefault(path, index)) != index:
            whole.labels[earlier] |= whole.labels[index]
    return whole.subset(list(first.values()))
