"""Folders joining and leaving a collection."""

import os
from collections.abc import Sequence
from pathlib import Path

from retrieval.collection.folders import folders_of, holds_its_images, record_folder, settle_folders
from retrieval.collection.records import IndexReport
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.state import State
from retrieval.collection.store.writer import tidy
from retrieval.collection.sync import scanning
from retrieval.collection.sync.scopes import (
    Scope,
    find_scope,
    is_forgotten,
    known_scopes,
    mark_forgotten,
    prefix_of,
)
from retrieval.common.files import absolute
from retrieval.data.files.finding import existing
from retrieval.errors import InputError


def photo_folders(folders: Sequence[str | os.PathLike[str]]) -> list[Path]:
    paths = [existing(absolute(folder)) for folder in folders]
    if file := next((path for path in paths if not path.is_dir()), None):
        raise InputError(f"{file} is a file. Give the folder that holds the photographs.")
    return paths


def enter_folders(catalogue: Catalogue, paths: list[Path]) -> list[Scope]:
    """Scopes that cover these folders once each, or with none all that are known. New ones are entered."""
    if catalogue.state().model is None:
        raise InputError(
            f"{catalogue.folder} was made from vectors. Index photographs into a new collection."
        )
    settle_folders(catalogue)
    known = known_scopes(catalogue)
    if set(paths) <= known.keys():
        return [known[path] for path in dict.fromkeys(paths or known)]
    with catalogue.committing() as state:
        for path in paths:
            if path not in known:
                _enter(catalogue, state, path)
    # One may have become part of another.
    scopes = dict.fromkeys(filter(None, (find_scope(catalogue, path) for path in paths)))
    # A scan of the outer one would pass over what was forgotten, but naming it has just taken that back.
    return [x for x in scopes if not (x.prefix and any(outer != x and outer.holds(x) for outer in scopes))]


def _enter(catalogue: Catalogue, state: State, path: Path) -> None:
    """Indexed folders that lie within it become part of it."""
    if scope := find_scope(catalogue, path):
        marks = state.forgotten.get(str(scope.number), {})
        if is_forgotten(marks, scope.prefix):
            marks[os.fsdecode(scope.prefix)] = False
        return
    folders, outer = folders_of(catalogue), record_folder(catalogue, None, path)
    marks = state.forgotten[str(outer)] = {}
    for number, root in folders.items():
        own_marks = state.forgotten.get(str(number), {})
        if own_marks and holds_its_images(catalogue, number, path):  # It was moved or copied here.
            marks |= own_marks
        if (prefix := prefix_of(root, path)) is None:
            continue
        marks |= {os.fsdecode(prefix) + start: mark for start, mark in own_marks.items()}
        # If it is away now, it may be a disk that is not mounted.
        there = root.is_dir() and any(root.iterdir()) and not scanning.is_stand_in(catalogue, number, root)
        apart = int(not there or scanning.disk_holding(root) != scanning.disk_holding(path))
        images, skipped = (
            catalogue.images("folder = ?", number),
            catalogue.rows("skipped", "folder = ?", number),
        )
        catalogue.put(
            "images",
            (
                x._replace(folder=outer, name=prefix + x.name, other_disk=apart or x.other_disk)
                for x in images
            ),
        )
        catalogue.put("skipped", ((outer, prefix + name, *rest) for _, name, *rest in skipped))
        drop_folder(catalogue, number)


def drop_folder(catalogue: Catalogue, number: int) -> None:
    catalogue.delete("folders", "id = ?", number)
    catalogue.delete("skipped", "folder = ?", number)


def has_read_all(catalogue: Catalogue) -> bool:
    """Until then, an image that has gone needs its row: it may be among the unread files, with other tags."""
    if catalogue.state().model is None:
        return True
    skipped = {row[:2] for row in catalogue.rows("skipped")}
    scans = (scanning.scan(catalogue, scope) for scope in known_scopes(catalogue).values())
    return all((file.folder, file.name) in skipped for x in scans for file in (*x.new, *x.touched))


def forget(catalogue: Catalogue, paths: list[Path]) -> IndexReport:
    if not paths:
        raise InputError("Name the folder whose images are to be forgotten.")
    removed = 0
    with catalogue.committing() as state:
        for path in paths:
            if (scope := find_scope(catalogue, path)) is None:
                known = ", ".join(map(str, folders_of(catalogue).values())) or "none"
                raise InputError(f"{path} is not in the collection. Its folders are: {known}.")
            within, values = scope.condition()
            images = catalogue.images(f"{within} AND present", *values)
            catalogue.put("images", (image._replace(present=0) for image in images))
            catalogue.delete("skipped", within, *values)
            removed += len(images)
            if scope.prefix:
                mark_forgotten(state, scope)
            else:
                drop_folder(catalogue, scope.number)
    return IndexReport(removed=removed, total=tidy(catalogue, lambda: has_read_all(catalogue)))
