"""Bringing the collection up to date with one folder. Every commit leaves a state to resume from."""

import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.encoder import (
    Encoded,
    chunks,
    encode_files,
    gather,
    problem_with,
    read_contents,
)
from retrieval.collection.results import IndexReport
from retrieval.collection.scanning import Entry, File, Scan, Scope, entries, scan
from retrieval.collection.shards import Shards
from retrieval.collection.snapshot import Snapshot
from retrieval.collection.twins import Twins
from retrieval.collection.writer import add_rows
from retrieval.data.dataset import Problem

if TYPE_CHECKING:
    from retrieval.models.trained import Model

log = logging.getLogger(__name__)

_FILE = "folder = ?, name = ?, size = ?, modified = ?, changed = ?, other_disk = ?"


def survey(catalogue: Catalogue, scope: Scope) -> Scan:
    """A scan, in which a folder that may only be unmounted has lost nothing."""
    found = scan(catalogue, scope)
    if found.stand_in:
        log.warning(
            "%s is not the folder that was indexed there, and may be unmounted. Its images are kept and "
            "nothing is added. If it was replaced, --forget it and index it again.",
            scope.root,
        )
    elif found.missing and not (found.unchanged or found.touched) and all(map(problem_with, found.new)):
        log.warning("%s holds no pictures. Its images are kept, in case it is only unmounted.", scope.path)
        found.out_of_reach, found.missing = found.out_of_reach + len(found.missing), []
    return found


class Update:
    """One pass over one folder, by a writer who holds the lock. It adds its counts to `report`."""

    def __init__(
        self, catalogue: Catalogue, scope: Scope, model: Callable[[], "Model"], report: IndexReport
    ) -> None:
        self.catalogue, self.scope, self.model, self.report = catalogue, scope, model, report
        self.snapshot, self.shards = Snapshot(catalogue), Shards(catalogue, scope)
        self.problems: list[Problem] = []
        self.missing: dict[int, Entry] = {}
        self.displaced: dict[int, bytes] = {}  # ids, and the names at which other content has appeared
        self.placed: set[int] = set()  # the ids given a file in this pass
        self.filled: set[bytes] = set()  # and those files' names
        self.twins = Twins(catalogue, self.snapshot, scope, self.missing)

    def run(self, progress: bool, found: Scan | None = None) -> None:
        found = found or survey(self.catalogue, self.scope)
        self.problems += found.problems
        self.report.unchanged += found.unchanged
        self.report.out_of_reach += found.out_of_reach
        self.missing |= {entry.id: entry for entry in found.missing}
        if not found.stand_in:
            with self.catalogue.committing() as (_, state):
                state.inodes[str(self.scope.number)] = self.scope.root.stat().st_ino
        files = sorted([*self._unrenamed(found.new), *self._rewritten(found, progress)])
        for chunk in chunks(self._not_bad_again(files), progress):
            self._enter(chunk)
        self._finish()

    def follow_edits(self, found: Scan, progress: bool) -> None:
        """Enter the known files whose content has changed, and no others."""
        for chunk in chunks(self._rewritten(found, progress), progress):
            self._enter(chunk)

    def _rewritten(self, found: Scan, progress: bool) -> list[File]:
        """The touched files whose content is new. Their old entries step aside, and may turn up elsewhere."""
        known, rewritten = dict(found.touched), []
        for chunk in chunks(list(known), progress):
            failures: list[Problem] = []
            contents = read_contents(chunk, failures)
            unreadable = {problem.path for problem in failures if problem.cause == "unreadable"}
            self.problems += failures
            with self.catalogue.committing() as (db, _):
                for file in chunk:
                    entry = known[file]
                    if file.path in unreadable:
                        self.report.out_of_reach += 1
                    elif file in contents and contents[file].digest == entry.digest:
                        self._place(db, entry.id, file)
                        self.report.unchanged += 1
                    else:
                        db.execute("UPDATE images SET present = 0 WHERE id = ?", [entry.id])
                        self.displaced[entry.id] = entry.name
                        rewritten += [file] if file in contents else []
        return rewritten

    def _unrenamed(self, files: list[File]) -> list[File]:
        """Follow the files of a renamed folder, which keep their stamps, without reading them."""
        if not files:
            return files
        lost = list(self.missing.values())
        for number, root in self.snapshot.folders.items():
            if not os.path.isdir(root):  # noqa: PTH112
                lost += entries(self.catalogue, Scope(number, root, b""))
        by_stamp: dict[tuple, Entry | None] = {}
        for entry in lost:
            key = entry.name.rpartition(b"/")[2], entry.stamp
            by_stamp[key] = None if key in by_stamp else entry  # Where two are alike, their content decides.
        others = []
        with self.catalogue.committing() as (db, _):
            for file in files:
                if same := by_stamp.pop((file.name.rpartition(b"/")[2], file.stamp), None):
                    self._place(db, same.id, file)
                    self.report.moved += 1
                else:
                    others.append(file)
        return others

    def _not_bad_again(self, files: list[File]) -> list[File]:
        within, values = self.scope.condition()
        bad = {name for (name,) in self.catalogue.select(f"SELECT name FROM skipped WHERE {within}", *values)}
        again = {file: problem for file in files if file.name in bad and (problem := problem_with(file))}
        self.problems += again.values()
        return [file for file in files if file not in again]

    def _enter(self, files: Sequence[File]) -> None:
        encoded = {file: self.shards[file] for file in files if file in self.shards}
        contents = read_contents([file for file in files if file not in encoded], self.problems)
        contents |= {file: item.content for file, item in encoded.items()}
        files = [file for file in files if file in contents]
        ids: dict[File, int] = {}
        for file in files:
            number, row = self.twins.claim(file, contents[file].digest)
            ids |= {} if number is None else {file: number}
            if row >= 0:
                encoded[file] = Encoded(contents[file], self.snapshot.rows, row)
        encoded |= encode_files(
            self.model, {f: contents[f] for f in files if f not in encoded}, self.problems
        )

        with self.catalogue.committing() as (db, state):
            appended: dict[int, Encoded] = {}
            for file in filter(encoded.__contains__, files):
                item, number = encoded[file], ids.get(file)
                has_row = number is not None and self.snapshot.row_of(number, even_if_gone=True) >= 0
                if has_row and (number in self.displaced or self._is_present(db, number)):
                    self.report.moved += 1
                else:
                    self.report.added += 1
                number = number or self.twins.earlier_version(file, item) or self._new_id(db)
                self._place(db, number, file)
                db.execute(
                    "UPDATE images SET digest = ?, width = ?, height = ? WHERE id = ?",
                    (*item.content, number),
                )
                if not has_row:
                    appended[number] = item
            if appended:
                add_rows(self.catalogue.folder, state, appended, gather(list(appended.values())))

    def _new_id(self, db: sqlite3.Connection) -> int:
        return db.execute("INSERT INTO images (folder, name) VALUES (0, x'') RETURNING id").fetchall()[0][0]

    def _is_present(self, db: sqlite3.Connection, number: int | None) -> bool:
        return db.execute("SELECT present FROM images WHERE id = ?", [number]).fetchall()[0][0]

    def _place(self, db: sqlite3.Connection, number: int, file: File) -> None:
        values = self.scope.number, file.name, *file.stamp, file.other_disk, number
        db.execute(f"UPDATE images SET present = 1, {_FILE} WHERE id = ?", values)
        self.missing.pop(number, None)
        self.placed.add(number)
        self.filled.add(file.name)

    def _finish(self) -> None:
        self.problems.sort()
        within, values = self.scope.condition()
        with self.catalogue.committing() as (db, _):
            db.executemany("UPDATE images SET present = 0 WHERE id = ?", zip(self.missing))
            db.execute(f"DELETE FROM skipped WHERE {within}", values)
            listed = [
                (self.scope.number, self.scope.name_of(path), cause, os.fsencode(detail))
                for path, cause, detail in self.problems
            ]
            db.executemany("REPLACE INTO skipped VALUES (?, ?, ?, ?)", listed)
            # A folder whose images have all turned up elsewhere was moved.
            left = "id != ? AND NOT EXISTS (SELECT 1 FROM images WHERE folder = folders.id AND present)"
            for (number,) in db.execute(
                f"SELECT id FROM folders WHERE {left}", [self.scope.number]
            ).fetchall():
                if not os.path.isdir(self.snapshot.folders[number]):  # noqa: PTH112
                    db.execute("DELETE FROM folders WHERE id = ?", [number])
                    db.execute("DELETE FROM skipped WHERE folder = ?", [number])
        self.shards.clear()
        replaced = [
            name
            for number, name in self.displaced.items()
            if number in self.twins.superseded or number not in self.placed
        ]
        self.report.changed += sum(name in self.filled for name in replaced)
        self.report.removed += len(self.missing) + sum(name not in self.filled for name in replaced)
        self.report.skipped += self.problems
