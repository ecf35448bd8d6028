"""The SQLite catalogue: what the collection is, and which file each id stands for.

It keeps a rollback journal and no write-ahead log, so that reading needs no free or writable disk.
Names are stored as the file system's bytes, which need not be UTF-8.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from retrieval.collection.arrays import Extent
from retrieval.errors import InputError
from retrieval.files import replacing

FORMAT_VERSION = 1
FILE = "catalogue.sqlite"
PATIENCE = 120  # seconds to wait for another process's transaction

_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE state (json TEXT NOT NULL);
CREATE TABLE folders (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, from_collection BLOB);
-- An image that has gone keeps its id and digest, so that its labels return with it.
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT, present INTEGER NOT NULL DEFAULT 1,
    folder INTEGER NOT NULL, name BLOB NOT NULL,
    size INTEGER, modified INTEGER, changed INTEGER, other_disk INTEGER, digest BLOB,
    width INTEGER, height INTEGER
);
CREATE INDEX by_name ON images (folder, name);
CREATE INDEX by_digest ON images (digest);
CREATE INDEX gone ON images (id) WHERE NOT present;
CREATE TABLE skipped (folder INTEGER, name BLOB, cause TEXT, detail BLOB, PRIMARY KEY (folder, name));
"""


@dataclass
class State:
    """All that a commit changes besides the tables."""

    model: str | None  # its name; None for a collection of the user's own vectors
    fingerprint: str
    classes: list[str]
    thresholds: list[float]
    bits: int
    category_bits: int
    revision: int = 0  # counts commits
    generation: int = 0  # names the folder of arrays, which is new whenever rows are renumbered
    extents: dict[str, Extent] = field(default_factory=dict)
    inodes: dict[str, int] = field(default_factory=dict)  # of each indexed folder, by its number
    # By the same numbers: subfolders that were forgotten (True), or indexed again since. The deepest decides.
    forgotten: dict[str, dict[str, bool]] = field(default_factory=dict)


def create_catalogue(folder: Path, state: State) -> None:
    with replacing(folder / FILE) as temporary, _explained(folder), closing(sqlite3.connect(temporary)) as db:
        db.executescript(f"BEGIN; {_SCHEMA}")
        db.execute("INSERT INTO state VALUES (?)", [json.dumps(asdict(state))])
        db.commit()


class Catalogue:
    """One connection, which threads take in turn."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.RLock()
        if not (folder / FILE).is_file():
            cause = f"it has no {FILE}" if folder.exists() else "there is no such folder"
            raise InputError(f"{folder} is not a collection: {cause}. Make one with `retrieval index`.")
        with _explained(folder):
            self._db = sqlite3.connect(folder / FILE, PATIENCE, isolation_level=None, check_same_thread=False)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            self._db.close()
            raise InputError(
                f"{folder} has collection format {version}, newer than the {FORMAT_VERSION} that this "
                "release reads. Upgrade multilabel-retrieval."
                if version > FORMAT_VERSION
                else f"{folder / FILE} is damaged or is not a collection's. Restore it from a copy."
            )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view, in which changes are made all together or not at all. They may nest."""
        with self._lock, _explained(self.folder):
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            with self._db:
                yield self._db

    def select(self, query: str, *values: object) -> list[tuple]:
        with self.transaction() as db:
            return db.execute(query, values).fetchall()

    def revision(self) -> int:
        return self.select("SELECT json_extract(json, '$.revision') FROM state")[0][0]

    def state(self) -> State:
        state = State(**json.loads(self.select("SELECT json FROM state")[0][0]))
        state.extents = {
            name: Extent(kind, tuple(shape), crc) for name, (kind, shape, crc) in state.extents.items()
        }
        return state

    @contextmanager
    def committing(self) -> Iterator[tuple[sqlite3.Connection, State]]:
        """A writing transaction that ends by saving the state as the next revision."""
        with self.transaction(writing=True) as db:
            state = self.state()
            yield db, state
            state.revision += 1
            db.execute("UPDATE state SET json = ?", [json.dumps(asdict(state))])

    def folders(self) -> dict[int, Path]:
        """Where each indexed folder is now: it may have been moved or copied along with the collection."""
        return {number: path for number, path, _ in self._located()}

    def settle_folders(self) -> None:
        """Note where the folders are, if they or the collection have moved since it was last noted."""
        for number, path, moved in self._located():
            if moved:
                self.record_folder(number, path)

    def _located(self) -> Iterator[tuple[int, Path, bool]]:
        home = str(self.folder.resolve())
        for number, path, relative in self.select("SELECT id, path, from_collection FROM folders"):
            recorded, beside = os.fsdecode(path), os.path.normpath(os.path.join(home, os.fsdecode(relative)))  # noqa: PTH118
            moved = beside != recorded and beside != os.path.realpath(recorded)
            came_along = moved and self.holds_its_images(number, Path(beside))
            yield number, Path(beside if came_along else recorded), moved

    def record_folder(self, number: int | None, path: Path) -> int:
        """Note where a folder is, or with no number enter a new one."""
        real = path.resolve()
        relative = os.path.relpath(real, self.folder.resolve()) if real.drive == self.folder.drive else real
        with self.transaction(writing=True) as db:
            values = number, os.fsencode(path), os.fsencode(relative)
            return db.execute("REPLACE INTO folders VALUES (?, ?, ?) RETURNING id", values).fetchall()[0][0]

    def holds_its_images(self, number: int, path: Path) -> bool:
        sample = self.select("SELECT name, size FROM images WHERE folder = ? AND present LIMIT 16", number)
        files = ((path / os.fsdecode(name), size) for name, size in sample)
        held = sum(os.path.isfile(file) and size in (None, file.stat().st_size) for file, size in files)  # noqa: PTH113
        return 2 * held >= len(sample) > 0


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise
    except sqlite3.DatabaseError as error:
        name = error.sqlite_errorname
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            advice = "What was committed is safe. See that the disk has room and is writable, then run again."
        elif name.startswith("SQLITE_BUSY"):
            advice = "Another program is holding it; close that one."
        else:
            advice = "It is damaged. Restore it from a copy, or index into a new collection."
        raise InputError(f"Cannot use {folder / FILE}: {error}. {advice}") from error
