"""Comparing a folder of photographs with the catalogue, by names and time stamps alone."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from retrieval.collection.catalogue import Catalogue, State
from retrieval.data.dataset import Problem
from retrieval.data.finding import list_pictures


class Stamp(NamedTuple):
    """While it stays the same, so does the file. The change time catches edits that restore the rest."""

    size: int
    modified: int
    changed: int


class File(NamedTuple):
    path: str
    name: bytes  # within its indexed folder
    stamp: Stamp
    other_disk: bool  # than its indexed folder's


class Entry(NamedTuple):
    id: int
    name: bytes
    stamp: tuple[int, int, int]
    other_disk: bool
    digest: bytes


class Scope(NamedTuple):
    """A folder to scan: all of an indexed folder, or the part whose names start with `prefix`."""

    number: int
    root: Path
    prefix: bytes

    @property
    def path(self) -> Path:
        return self.root / os.fsdecode(self.prefix)

    def path_of(self, name: bytes) -> str:
        return str(self.root / os.fsdecode(name))

    def name_of(self, path: str) -> bytes:
        return os.fsencode(path[len(str(self.root).rstrip(os.sep)) + 1 :].replace(os.sep, "/"))

    def condition(self) -> tuple[str, tuple]:
        """SQL for the rows within it, and its values."""
        end = self.prefix[:-1] + b"0" if self.prefix else b"\xff" * 256  # "0" follows "/".
        return "folder = ? AND name >= ? AND name < ?", (self.number, self.prefix, end)


@dataclass
class Scan:
    unchanged: int = 0
    new: list[File] = field(default_factory=list)
    touched: list[tuple[File, Entry]] = field(default_factory=list)  # with another stamp
    missing: list[Entry] = field(default_factory=list)
    out_of_reach: int = 0  # not seen, but under a folder that is unmounted or cannot be listed
    problems: list[Problem] = field(default_factory=list)
    stand_in: bool = False  # see `is_stand_in`


def find_scope(catalogue: Catalogue, path: Path) -> Scope | None:
    folders = catalogue.folders()
    # An indexed folder needs no search through the links of all the others.
    for number, root in [item for item in folders.items() if item[1] == path] or folders.items():
        if (prefix := _prefix(path, root)) is not None:
            return Scope(number, root, prefix)
    return None


def enter_scope(catalogue: Catalogue, path: Path) -> Scope:
    """The scope of a folder, entered if it is new. Indexed folders that lie within it become part of it."""
    with catalogue.committing() as (db, state):
        catalogue.settle_folders()
        if scope := find_scope(catalogue, path):
            marks = state.forgotten.get(str(scope.number), {})
            if _is_forgotten(marks, scope.prefix):
                marks[os.fsdecode(scope.prefix)] = False
            return scope
        folders, outer = catalogue.folders(), catalogue.record_folder(None, path)
        marks = state.forgotten[str(outer)] = {}
        for number, root in folders.items():
            own_marks = state.forgotten.get(str(number), {})
            if own_marks and catalogue.holds_its_images(number, path):  # It was moved or copied here.
                marks |= own_marks
            if (prefix := _prefix(root, path)) is not None:
                marks |= {os.fsdecode(prefix) + start: mark for start, mark in own_marks.items()}
                # If it is away now, it may be a disk that is not mounted.
                there = root.is_dir() and any(root.iterdir()) and not is_stand_in(catalogue, number, root)
                if not there or disk_holding(root) != disk_holding(path):
                    db.execute("UPDATE images SET other_disk = 1 WHERE folder = ?", [number])
                for table in ("images", "skipped"):
                    change = f"UPDATE {table} SET folder = ?, name = CAST(? || name AS BLOB) WHERE folder = ?"
                    db.execute(change, (outer, prefix, number))
                db.execute("DELETE FROM folders WHERE id = ?", [number])
        return Scope(outer, path, b"")


def entries(catalogue: Catalogue, scope: Scope) -> Iterator[Entry]:
    within, values = scope.condition()
    query = (
        f"SELECT id, name, size, modified, changed, other_disk, digest FROM images WHERE {within} AND present"
    )
    return (Entry(row[0], row[1], row[2:5], row[5], row[6]) for row in catalogue.select(query, *values))


def scan(catalogue: Catalogue, scope: Scope) -> Scan:
    if is_stand_in(catalogue, scope.number, scope.root):
        return Scan(out_of_reach=len(list(entries(catalogue, scope))), stand_in=True)
    return _compared(catalogue, scope)


def is_stand_in(catalogue: Catalogue, number: int, root: Path) -> bool:
    """Whether another directory has taken an indexed folder's place, as a bare mount point does.

    A restored copy is another directory too, but it holds most of the pictures, or as many others.
    """
    if catalogue.state().inodes.get(str(number)) in (None, root.stat().st_ino):
        return False
    whole = Scope(number, root, b"")
    found = _compared(catalogue, whole)
    if found.unchanged:  # Some file systems number their directories anew at each mounting.
        return False
    held = Counter(file.stamp.size for file in (*found.new, *dict(found.touched)))
    known = Counter(entry.stamp[0] for entry in entries(catalogue, whole))
    return held.total() < known.total() and 2 * (held & known).total() < known.total()


def _compared(catalogue: Catalogue, scope: Scope) -> Scan:
    result, known = Scan(), {entry.name: entry for entry in entries(catalogue, scope)}
    paths = list_pictures(scope.path, result.problems)
    marks = catalogue.state().forgotten.get(str(scope.number), {})
    result.problems = [p for p in result.problems if not _is_forgotten(marks, scope.name_of(p.path) + b"/")]
    unlisted = tuple(problem.path + os.sep for problem in result.problems)
    inside = _prefix(catalogue.folder, scope.root)  # The collection's own folder may hold thumbnails.
    disk_of = cache(disk_holding)
    home = disk_of(scope.root)
    for path in paths:
        name = scope.name_of(path)
        if (inside and name.startswith(inside)) or (marks and _is_forgotten(marks, name)):
            continue
        entry = known.pop(name, None)
        try:
            status = os.stat(path)  # noqa: PTH116  (a Path for each file would double a scan's time)
            stamp = Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if entry is not None and entry.stamp == stamp:
                result.unchanged += 1
                continue
            file = File(path, name, stamp, disk_of(path.rpartition(os.sep)[0] or os.sep) != home)
        except OSError as error:
            result.problems.append(Problem(path, "unreadable", f"it cannot be read ({error.strerror})"))
            result.out_of_reach += entry is not None
            continue
        if entry is None:
            result.new.append(file)
        else:
            result.touched.append((file, entry))

    @cache
    def unmounted(folder: Path, other_disk: bool) -> bool:
        if os.path.isdir(folder):  # noqa: PTH112  (Path.is_dir raises where there is no permission)
            return other_disk and disk_of(folder) == home
        return os.path.islink(folder) or unmounted(folder.parent, other_disk)  # noqa: PTH114

    for entry in known.values():
        path = scope.path_of(entry.name)
        if path.startswith(unlisted) or unmounted(Path(path).parent, bool(entry.other_disk)):
            result.out_of_reach += 1
        else:
            result.missing.append(entry)
    return result


def mark_forgotten(state: State, scope: Scope) -> None:
    """Scans pass over this subfolder from now on, until it is indexed by name."""
    prefix, marks = os.fsdecode(scope.prefix), state.forgotten.get(str(scope.number), {})
    outside = {start: mark for start, mark in marks.items() if not start.startswith(prefix)}
    state.forgotten[str(scope.number)] = outside | {prefix: True}


def _is_forgotten(marks: dict[str, bool], name: bytes) -> bool:
    deepest = max(filter(os.fsdecode(name).startswith, marks), key=len, default="")
    return marks.get(deepest, False)


def disk_holding(folder: str | Path) -> int:
    return Path(folder).stat().st_dev


def _prefix(path: Path, root: Path) -> bytes | None:
    """What the names under `path` start with within `root`; None if a scan of `root` would not reach them."""
    for form in (os.fspath, os.path.realpath):
        inner, outer = (os.path.join(form(place), "") for place in (path, root))  # noqa: PTH118
        if os.path.normcase(inner).startswith(os.path.normcase(outer)):
            parts = Path(inner[len(outer) :]).parts
            if not any(part.startswith(".") for part in parts):
                return b"".join(os.fsencode(part) + b"/" for part in parts)
    return None
