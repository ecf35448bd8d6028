"""What every reader shares: images, labels and boxes gathered one by one into a Dataset."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from math import isfinite
from pathlib import Path

import numpy as np

from retrieval.data.dataset import Boxes, Dataset, Problem
from retrieval.data.files.finding import fold, listing
from retrieval.data.images import ImageError, read_header
from retrieval.data.readers.common.locator import Locator
from retrieval.data.readers.common.source import QUERY_WORDS, SPLIT_WORDS, TRAIN_WORDS
from retrieval.errors import InputError

# A class's number, its x0, y0, x1, y1 or None, and whether it is difficult.
Object = tuple[int, Sequence[float] | None, bool]


class Collector:
    """Gathers a dataset whose names are paths below `root`. Classes are numbered as they first appear."""

    def __init__(self, root: Path, format: str) -> None:
        self.root, self.format = root, format
        self.skipped: list[Problem] = []
        self.notes: list[Problem] = []
        self._rows: dict[str, int] = {}
        self._classes: dict[str, int] = {}
        self._spellings: dict[str, int] = {}
        self._labelled_rows, self._labels = array("q"), array("q")
        self._boxes = array("d")  # image, label, four corners and the difficult flag of each

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, path: str) -> bool:
        return path in self._rows

    def class_number(self, name: str) -> int:
        number = self._spellings.get(name)
        if number is None:
            number = self._spellings[name] = self._classes.setdefault(fold(name), len(self._classes))
        return number

    def declare(self, file: Path, names: Iterable[str]) -> list[int]:
        """The numbers of the classes that a file lists."""
        numbers = [self.class_number(name) for name in names]
        counts = Counter(numbers)
        if twice := [repr(name) for name, number in self._classes.items() if counts[number] > 1]:
            self.note(file, "same_name", f"categories that share a name are one class: {listing(twice)}")
        return numbers

    def skip(self, path: str | Path, cause: str, detail: str) -> None:
        self.skipped.append(Problem(str(path), cause, detail))

    def note(self, path: str | Path, cause: str, detail: str) -> None:
        self.notes.append(Problem(str(path), cause, detail))

    def note_several(self, path: str) -> None:
        self.note(path, "several_annotations", "it was labelled more than once, and has all those labels")

    def locate(
        self, locator: Locator, name: str, annotation: str | None = None, line: tuple[Path, int] | None = None
    ) -> str | None:
        """A picture's path. If there is not exactly one, the picture, or else its annotation, is skipped."""
        matches = locator.matches(name)
        if len(matches) == 1:
            return matches[0]
        path = annotation or os.path.join(locator.folder, name.replace("\\", "/"))  # noqa: PTH118
        where = f" ({line[0].name}, line {line[1]})" if line else ""
        if matches:
            self.skip(path, "ambiguous", f"the image could be {' or '.join(matches)}{where}")
        else:
            self.skip(path, "missing_image", f"the image is missing{where}")
        return None

    def add(self, path: str, labels: Sequence[int]) -> int:
        """Add an image, or more labels to one already there. Gives its row."""
        row = self._rows.setdefault(path, len(self._rows))
        for label in labels:
            self._labelled_rows.append(row)
            self._labels.append(label)
        return row

    def add_objects(
        self, path: str, objects: Sequence[Object], frame: tuple[float, float] | None, relative: bool = False
    ) -> None:
        """Add an image with boxes measured in a `frame` of (width, height), or as fractions if `relative`.

        The boxes are brought to the pixels of the upright picture on disk, and clipped to it.
        """
        try:
            (width, height), orientation = read_header(path)
        except ImageError as error:
            self.skip(path, error.cause, error.detail)
            return
        if path in self:
            self.note_several(path)
        row = self.add(path, [label for label, _, _ in objects])
        if relative:
            frame = (1, 1)
        elif frame is None or not min(frame) > 0:
            frame = (width, height)
        elif not _same_shape(frame, (width, height)):
            if orientation > 4 and _same_shape(frame, (height, width)):
                objects = [
                    (label, box and _turn(box, frame, orientation), hard) for label, box, hard in objects
                ]
                frame = (frame[1], frame[0])
            elif objects:
                sizes = f"it is {width}x{height}, but was labelled as {frame[0]:g}x{frame[1]:g}"
                self.note(path, "wrong_size", f"{sizes}; its labels are kept, not its boxes")
                return
        across, down = width / frame[0], height / frame[1]
        for label, box, difficult in objects:
            if box is None:
                continue
            if not relative and max(box) <= 1 and any(value % 1 for value in box):
                self.note(
                    path, "empty_box", "a box is in fractions of the picture, not pixels; its label is kept"
                )
                continue
            x0, y0, x1, y1 = box[0] * across, box[1] * down, box[2] * across, box[3] * down
            if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height) and isfinite(sum(box)):
                x0, x1 = max(min(x0, x1), 0), min(max(x0, x1), width)
                y0, y1 = max(min(y0, y1), 0), min(max(y0, y1), height)
            if 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height:
                self._boxes.extend((row, label, x0, y0, x1, y1, difficult))
            else:
                detail = "a box has no area inside the picture; its label is kept"
                self.note(path, "empty_box", detail)

    def dataset(self, with_boxes: bool = False) -> Dataset:
        self._check_classes()
        labels = np.zeros((len(self._rows), len(self._classes)), dtype=bool)
        labels[np.asarray(self._labelled_rows), np.asarray(self._labels)] = True
        boxes = None
        if with_boxes:
            table = np.asarray(self._boxes).reshape(-1, 7)
            image, label = table[:, 0].astype(np.int64), table[:, 1].astype(np.int64)
            boxes = Boxes(image, label, table[:, 2:6].astype(np.float32), table[:, 6] > 0)
        paths, prefix = list(self._rows), str(self.root).rstrip(os.sep) + os.sep
        names = [path.removeprefix(prefix).replace(os.sep, "/") for path in paths]
        return Dataset(
            paths, names, list(self._classes), labels, boxes, self.skipped, self.notes, self.format
        )

    def _check_classes(self) -> None:
        spelt: dict[str, str] = {}
        for name in self._classes:
            if (other := spelt.setdefault(re.sub(r"[ ._-]", "", name), name)) != name:
                self.note(self.root, "similar_classes", f"{other!r} and {name!r} are read as two classes")
        if self._classes and all(name.isdecimal() for name in self._classes):
            self.note(self.root, "unnamed_classes", "its classes have numbers and no names")
        splits = [name for name in self._classes if name in SPLIT_WORDS]
        if set(splits) & set(TRAIN_WORDS) and set(splits) & set(QUERY_WORDS):
            if len(splits) == len(self._classes):
                raise InputError(
                    f"The only labels in {self.root} are {listing(splits)}, which name splits and not "
                    "classes. Give the file that holds the classes."
                )
            self.note(self.root, "split_as_class", f"{listing(splits)} are read as classes, not as splits")


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether one size is the other scaled, give or take the rounding of a side."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= 2 * max(*first, *second)


def _turn(box: Sequence[float], frame: tuple[float, float], orientation: int) -> Sequence[float]:
    """Carry a box drawn on the stored pixels through an EXIF orientation of 5 to 8."""
    x0, y0, x1, y1 = box
    if orientation in (6, 7):
        y0, y1 = frame[1] - y1, frame[1] - y0
    if orientation in (7, 8):
        x0, x1 = frame[0] - x1, frame[0] - x0
    return y0, x0, y1, x1
