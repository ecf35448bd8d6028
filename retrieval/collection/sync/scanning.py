"""Comparing a folder of photographs with the catalogue, by names and time stamps alone."""

import os
import zlib
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.sync.scopes import Scope, is_forgotten, prefix_of
from retrieval.data.dataset import Problem
from retrieval.data.files.clutter import is_clutter_or_export
from retrieval.data.files.finding import list_files
from retrieval.data.files.suffixes import PICTURE_SUFFIXES, raw_pairs
from retrieval.data.images import ImageError, read_image
from retrieval.data.images.sidecars import SIDECAR_SUFFIXES, sidecars_of

# Size, and times of modification and change. While they stay the same, so does the file: the last catches
# edits that restore the others, and is mixed with the stamps of the file's sidecars.
Stamp = tuple[int, int, int]


class File(NamedTuple):
    path: str
    folder: int
    name: bytes  # within that indexed folder
    stamp: Stamp
    other_disk: int  # than that folder's


@dataclass
class Scan:
    """The files that are new or `touched`, with another stamp, and the ids of images that were not seen."""

    unchanged: int = 0
    new: list[File] = field(default_factory=list)
    touched: dict[File, int] = field(default_factory=dict)
    missing: list[int] = field(default_factory=list)
    out_of_reach: list[int] = field(default_factory=list)  # under a folder that is unmounted or unreadable
    problems: list[Problem] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # folders of previews, bins and the like
    kept: Counter[str] = field(default_factory=Counter)  # images of the collection in each of those
    stand_in: bool = False  # see `is_stand_in`
    emptied: bool = False  # It holds no picture, so it may only be unmounted.


def scan(catalogue: Catalogue, scope: Scope) -> Scan:
    """A folder that may only be unmounted has lost nothing."""
    is_there = os.path.isdir(scope.root)  # noqa: PTH112  (Path.is_dir raises where there is no permission)
    if not is_there or is_stand_in(catalogue, scope.number, scope.root):
        return Scan(
            out_of_reach=[entry[0] for entry in _entries(catalogue, scope).values()], stand_in=is_there
        )
    found = _compared(catalogue, scope)
    if found.missing and not (found.unchanged or found.touched or any(map(_is_picture, found.new))):
        found.out_of_reach, found.missing, found.emptied = found.out_of_reach + found.missing, [], True
    return found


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
    held = Counter(file.stamp[0] for file in (*found.new, *found.touched))
    known = Counter(entry[2] for entry in _entries(catalogue, whole).values())
    return held.total() < known.total() and 2 * (held & known).total() < known.total()


def disk_holding(folder: str | Path) -> int:
    return Path(folder).stat().st_dev


def _entries(catalogue: Catalogue, scope: Scope) -> dict[bytes, tuple]:
    """By name: the id, whether it lay on another disk, and the stamp."""
    within, values = scope.condition()
    query = f"SELECT name, id, other_disk, size, modified, changed FROM images WHERE {within} AND present"
    return {row[0]: row[1:] for row in catalogue.select(query, *values)}


def _stamp_of(sidecars: list[str]) -> int:
    stamps = []
    for sidecar in sidecars:
        with suppress(OSError):
            stamps.append(((status := Path(sidecar).stat()).st_size, status.st_mtime_ns, status.st_ctime_ns))
    return zlib.crc32(ascii(stamps).encode())


def _is_picture(file: File) -> bool:
    try:
        read_image(file.path, max_side=32)
    except ImageError:
        return False
    return True


def _photographs(paths: list[str], scope: Scope, known: Collection[bytes], result: Scan) -> list[str]:
    """One file for each photograph. What the collection holds is never passed over, as it may have labels."""
    pairs = raw_pairs(paths)
    if not (pairs or result.passed_over):
        return paths
    unseen = set(known).difference(scope.names_of(paths))
    clutter = {scope.name_of(folder): folder for folder in result.passed_over}
    for name in sorted(unseen):
        folders = accumulate(name.split(b"/")[:-1], lambda outer, inner: outer + b"/" + inner)
        folder = next(filter(None, map(clutter.get, folders)), None)
        if folder and os.path.lexists(path := scope.path_of(name)):
            result.kept[folder] += 1
            paths.append(path)
    # A RAW file that was indexed before it had a JPEG goes on standing for the pair, also if both move.
    moved, spare = {name.rpartition(b"/")[2] for name in unseen}, set()
    for raw, developed in pairs.items():
        name, is_known = scope.name_of(raw), scope.name_of(developed) in known
        if name not in known and (is_known or name.rpartition(b"/")[2] not in moved):
            spare.add(raw)
        elif not is_known:
            spare.add(developed)
    return [path for path in paths if path not in spare]


def _compared(catalogue: Catalogue, scope: Scope) -> Scan:
    result, known = Scan(), _entries(catalogue, scope)
    suffixes = PICTURE_SUFFIXES + SIDECAR_SUFFIXES
    paths = list_files(scope.path, suffixes, result.problems, result.passed_over, is_clutter_or_export)
    sidecars = {path for path in paths if path[-5:].lower().endswith(SIDECAR_SUFFIXES)}
    paths = _photographs([x for x in paths if x not in sidecars] if sidecars else paths, scope, known, result)
    marks = catalogue.state().forgotten.get(str(scope.number), {})
    result.problems = [p for p in result.problems if not is_forgotten(marks, scope.name_of(p.path) + b"/")]
    unlisted = tuple(problem.path + os.sep for problem in result.problems)
    inside = prefix_of(catalogue.folder, scope.root)  # The collection's own folder may hold thumbnails.
    result.passed_over = sorted(
        folder
        for folder in result.passed_over
        if not is_forgotten(marks, name := scope.name_of(folder) + b"/")
        and not (inside and name.startswith(inside))
    )
    disk_of = cache(disk_holding)
    home = disk_of(scope.root)
    for path, name in zip(paths, scope.names_of(paths), strict=True):
        if (inside and name.startswith(inside)) or (marks and is_forgotten(marks, name)):
            continue
        entry = known.pop(name, None)
        try:
            status = os.stat(path)  # noqa: PTH116  (a Path for each file would double a scan's time)
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if sidecars and (beside := sidecars_of(path, sidecars.__contains__)):
                stamp = *stamp[:2], stamp[2] ^ _stamp_of(beside)
            if entry is not None and entry[2:] == stamp:
                result.unchanged += 1
                continue
            other_disk = disk_of(path.rpartition(os.sep)[0] or os.sep) != home
        except OSError as error:
            result.problems.append(Problem(path, "unreadable", f"it cannot be read ({error.strerror})"))
            result.out_of_reach += entry[:1] if entry else ()
            continue
        file = File(path, scope.number, name, stamp, int(other_disk))
        if entry is None:
            result.new.append(file)
        else:
            result.touched[file] = entry[0]

    @cache
    def unmounted(folder: Path, other_disk: bool) -> bool:
        if os.path.isdir(folder):  # noqa: PTH112
            return other_disk and disk_of(folder) == home
        return os.path.islink(folder) or unmounted(folder.parent, other_disk)  # noqa: PTH114

    for name, (number, other_disk, *_) in known.items():
        path = scope.path_of(name)
        is_away = path.startswith(unlisted) or unmounted(Path(path).parent, bool(other_disk))
        (result.out_of_reach if is_away else result.missing).append(number)
    return result
