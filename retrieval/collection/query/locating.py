"""Locating classes in a collection's images, in pixels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retrieval.collection.query.names import Named
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Located, located_in, photos_at
from retrieval.errors import InputError


class Locating(NamedTuple):
    """A request for the second stage."""

    detector: str | Path | None = None
    most_new: int | None = None  # More images than this that have yet to be read are refused.


def locating_for(path: str | os.PathLike[str], locate: bool, detector: str | Path | None) -> Locating | None:
    """For an export to this file."""
    if not locate and detector is not None:
        raise InputError("A detector is for locating objects. Leave out --detector or --no-locate.")
    if not locate and Path(path).suffix.lower() in (".yaml", ".yml"):
        raise InputError("YOLO has no label without a box. Leave out --no-locate, or export COCO or a table.")
    return Locating(detector) if locate else None


def objects_by_class(
    selection: Selection,
    names: Sequence[Named],
    titles: Sequence[str],
    rows: Sequence[np.ndarray],
    how: Locating,
) -> list[dict[int, list[Located]] | None]:
    """For each class, its objects in each of its own `rows`, or None if it has no boxes."""
    from retrieval.models.detection.passes import File

    locator, every = selection.source.locator(how.detector), np.unique(np.concatenate(rows))
    photos = dict(zip(every.tolist(), photos_at(selection.snapshot, every), strict=True))
    files = {row: File(photo.path, photo.digest) for row, photo in photos.items()}
    found = locator.locate(
        list(zip(selection.classes(names), rows, strict=True)), files, most_new=how.most_new
    )
    return [
        None
        if some is None
        else {row: located_in(title, *instances, photos[row].size) for row, instances in some.items()}
        for title, some in zip(titles, found, strict=True)
    ]
