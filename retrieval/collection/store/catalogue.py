"""The SQLite catalogue: the state, and which file each id stands for. Every row carries a checksum.

It keeps a rollback journal and no write-ahead log, so that reading needs no free or writable disk.
Names are stored as the file system's bytes, which need not be UTF-8. It asks nothing newer than SQLite 3.31.
"""

import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from retrieval.collection.store.state import State
from retrieval.common.files import private_folder
from retrieval.errors import DamageError, InputError
from retrieval.search.duplicates.verdicts import keep_only

FORMAT_VERSION = 3
FILE = "catalogue.sqlite"
PATIENCE = 120  # seconds to wait for another process's transaction
MOST_VALUES = 900  # in one statement

# What reading a file's bytes gave: the date in its own metadata, and the fingerprint of its pixels.
_CONTENTS = "CREATE TABLE contents (digest BLOB PRIMARY KEY, taken TEXT, fingerprint BLOB, checksum INTEGER)"
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE state (json TEXT NOT NULL, checksum INTEGER);
CREATE TABLE folders (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, from_collection BLOB, checksum INTEGER
);
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT, present INTEGER NOT NULL DEFAULT 1,
    folder INTEGER NOT NULL, name BLOB NOT NULL,
    size INTEGER, modified INTEGER, changed INTEGER, other_disk INTEGER, digest BLOB,
    width INTEGER, height INTEGER, checksum INTEGER
);
CREATE INDEX by_name ON images (folder, name);
CREATE INDEX by_digest ON images (digest);
CREATE INDEX gone ON images (id) WHERE NOT present;
CREATE TABLE skipped (
    folder INTEGER, name BLOB, cause TEXT, detail BLOB, checksum INTEGER, PRIMARY KEY (folder, name)
);
{_CONTENTS};
"""


class Image(NamedTuple):
    """One that has gone keeps its id and digest, so that its labels return with it."""

    id: int
    present: int
    folder: int
    name: bytes  # within its folder
    # The rest is None for the user's own vectors.
    size: Any = None
    modified: Any = None
    changed: Any = None
    other_disk: Any = None
    digest: Any = None
    width: Any = None
    height: Any = None


COLUMNS = {
    "state": ("json",),
    "folders": ("id", "path", "from_collection"),
    "images": Image._fields,
    "skipped": ("folder", "name", "cause", "detail"),
    "contents": ("digest", "taken", "fingerprint"),
}


def create_catalogue(folder: Path, state: State) -> None:
    unfinished = folder / f".{FILE}"
    unfinished.unlink(missing_ok=True)
    with _explained(folder), closing(sqlite3.connect(unfinished)) as db:
        db.executescript(f"BEGIN; {_SCHEMA}")
        db.execute("INSERT INTO state VALUES (?, ?)", (state.text(), _checksum(state.text())))
        db.commit()
    unfinished.replace(folder / FILE)


class Catalogue:
    """One connection, which threads take in turn. An older version is read as it is; a write upgrades it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path, self._lock = folder, folder / FILE, threading.RLock()
        self._are_names_checked = False
        if not self.path.is_file():
            if any(folder.glob("arrays-*")):
                raise _beyond_repair(folder, "missing")
            cause = f"it has no {FILE}" if folder.exists() else "there is no such folder"
            raise InputError(f"{folder} is not a collection: {cause}. Make one with `retrieval index`.")
        with _explained(folder):
            self._db = sqlite3.connect(self.path, PATIENCE, isolation_level=None, check_same_thread=False)
            # A large transaction would otherwise lock readers out from its first spill to its end.
            self._db.execute("PRAGMA cache_spill = OFF")
        if not 1 <= (version := self.version()) <= FORMAT_VERSION:
            self._db.close()
            if version < 1:
                raise _beyond_repair(folder, "damaged or is not a collection's")
            raise InputError(
                f"{self.path} has collection format {version}, newer than the {FORMAT_VERSION} that this "
                "release reads. Upgrade multilabel-retrieval; if there is no newer one, the file is damaged."
            )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def version(self) -> int:
        return self.select("PRAGMA user_version")[0][0]

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view, in which changes are made all together or not at all. They may nest."""
        with self._lock, _explained(self.folder):
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            with self._db:
                if writing and self.version() < FORMAT_VERSION:
                    self._upgrade()
                yield self._db

    @contextmanager
    def committing(self) -> Iterator[State]:
        """A writing transaction that ends by saving the state as the next revision."""
        with self.transaction(writing=True) as db:
            state = self.state()
            tally = state.tally
            before = 0 if tally is None else self._tally() - tally  # so that damage gets no new tally
            yield state
            state.tally = self._tally() - (0 if state.tally is None else before)
            state.revision += 1
            db.execute("UPDATE state SET json = ?, checksum = ?", (text := state.text(), _checksum(text)))

    def select(self, query: str, *values: object) -> list[tuple]:
        """Without checksums."""
        with self.transaction() as db:
            return db.execute(query, values).fetchall()

    def rows(self, table: str, where: str = "1", *values: object) -> list[tuple]:
        with self.transaction():
            width, found = len(COLUMNS[table]), self.select(f"SELECT * FROM {table} WHERE {where}", *values)
            if not found or (len(found[0]) == width and self.version() == 1):  # It had no checksums.
                return found
        rows = [row[:width] for row in found]
        if any(_checksum(*row) != stored[-1] for row, stored in zip(rows, found, strict=True)):
            if table in ("images", "skipped", "contents"):
                raise self.state().damage(self.path, "damaged: a record differs from its checksum")
            raise _beyond_repair(self.folder, f"damaged: its {table} table differs from its checksum")
        return rows

    def images(self, where: str, *values: object) -> list[Image]:
        return list(map(Image._make, self.rows("images", where, *values)))

    def images_by_id(self, ids: Sequence[int]) -> list[Image]:
        with self.transaction():
            found = {row[0]: Image._make(row) for row in self._keyed("images", ids)}
            if not found.keys() >= set(ids):
                raise self.state().damage(self.path, "damaged, or the arrays beside it are: an id is unknown")
        return [found[number] for number in ids]

    def contents(self, digests: Sequence[bytes]) -> Iterator[tuple[bytes, str, bytes]]:
        """The digest, date and fingerprint of those that are recorded. Versions 1 and 2 recorded none."""
        return self._keyed("contents", digests if self.version() > 2 else ())

    def _keyed(self, table: str, keys: Sequence[object]) -> Iterator[Any]:
        for start in range(0, len(keys), MOST_VALUES):
            some = keys[start : start + MOST_VALUES]
            yield from self.rows(table, f"{COLUMNS[table][0]} IN ({','.join('?' * len(some))})", *some)

    def drop_stale_contents(self) -> None:
        """A fingerprint or an outline hints at its picture, so it goes when that picture's encoding does."""
        self.delete(
            "contents", "NOT EXISTS (SELECT 1 FROM images WHERE digest = contents.digest AND present)"
        )
        keep_only(self.folder, lambda: {x for (x,) in self.select("SELECT digest FROM images WHERE present")})

    def gone(self, state: State) -> list[int]:
        """The ids of the images that have gone. They come from an index, which has no checksums."""
        ids = [number for (number,) in self.select("SELECT id FROM images WHERE NOT present")]
        if state.tally is None:
            is_sound = ids == [
                x for (x,) in self.select("SELECT id FROM images NOT INDEXED WHERE NOT present")
            ]
        else:
            is_sound = state.tally == self._tally()
        if not is_sound:
            self.check_structure()
            raise state.damage(self.path, "damaged: a record is lost")
        return ids

    def _tally(self) -> int:
        ((gone,),) = self.select("SELECT sum(id) FROM images WHERE NOT present")
        return (gone or 0) + (len(self.select("SELECT id FROM folders")) << 48)

    def images_named(self, folder: int, name: bytes) -> list[Image]:
        """Those that are present. Believe that there is none only after `check_names`."""
        found = self.images("folder = ? AND name = ?", folder, name)
        return [image for image in found if image.present and (image.folder, image.name) == (folder, name)]

    def check_names(self) -> None:
        """Whether the index of names, which has no checksums, leads to every image. Once is enough."""
        if not self._are_names_checked:
            led_to = "SELECT id FROM images INDEXED BY by_name WHERE folder = a.folder AND name = a.name"
            if self.select(f"SELECT 1 FROM images AS a NOT INDEXED WHERE id NOT IN ({led_to}) LIMIT 1"):
                raise self.state().damage(self.path, "damaged: its index of names differs from its records")
            self._are_names_checked = True

    def all_images(self) -> Iterator[Image]:
        """In the order of their ids, a block at a time."""
        for start in range(0, self.last_id(), block := 20_000):
            yield from self.images("id > ? AND id <= ? ORDER BY id", start, start + block)

    def last_id(self) -> int:
        return self.select("SELECT max(id) FROM images")[0][0] or 0

    def put(self, table: str, rows: Iterable[tuple]) -> None:
        """Add rows, or replace those with their keys."""
        with self.transaction(writing=True) as db:
            statement = f"REPLACE INTO {table} VALUES ({'?, ' * len(COLUMNS[table])}?)"
            db.executemany(statement, ((*row, _checksum(*row)) for row in rows))

    def delete(self, table: str, where: str, *values: object) -> None:
        with self.transaction(writing=True) as db:
            db.execute(f"DELETE FROM {table} WHERE {where}", values)

    def revision(self) -> str:
        """Something that changes with every commit."""
        return self.select("SELECT json FROM state")[0][0]

    def state(self) -> State:
        try:
            ((text,),) = self.rows("state")
            return State.parse(text)
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError):
            raise _beyond_repair(self.folder, "damaged: its state cannot be read") from None

    def check_structure(self) -> None:
        if (verdict := self.select("PRAGMA integrity_check(1)")[0][0]) != "ok":
            if "index" in verdict and "***" not in verdict:
                raise self.state().damage(self.path, f"damaged ({verdict})")
            raise _beyond_repair(self.folder, f"damaged ({' '.join(verdict.split())})")

    def repair(self) -> None:
        """Count damaged images as gone, so that their files can claim them again."""
        with self.committing() as state, self.transaction() as db:
            db.execute("REINDEX")
            state.tally = None
            for table in ("skipped", "contents"):
                if any(_checksum(*row[:-1]) != row[-1] for row in db.execute(f"SELECT * FROM {table}")):
                    db.execute(f"DELETE FROM {table}")
                    state.lacks_contents = True
            damaged = [x[:-1] for x in db.execute("SELECT * FROM images") if _checksum(*x[:-1]) != x[-1]]
            self.put("images", (Image(*row)._replace(present=0) for row in damaged))

    def _upgrade(self) -> None:
        state = self.state()
        if self.version() == 1:
            with suppress(FileNotFoundError):
                description = state.model_folder(self.folder) / "model.json"
                state.model_checksum = zlib.crc32(description.read_bytes())
            self._db.create_function("checksum_of", -1, _checksum)
            for table in COLUMNS.keys() - {"contents"}:
                self._db.execute(f"ALTER TABLE {table} ADD COLUMN checksum INTEGER")
                self._db.execute(f"UPDATE {table} SET checksum = checksum_of({', '.join(COLUMNS[table])})")
            private_folder(self.folder)
        state.lacks_contents = state.model is not None
        self._db.execute(_CONTENTS)
        self._db.execute("UPDATE state SET json = ?, checksum = ?", (text := state.text(), _checksum(text)))
        self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _checksum(*values: object) -> int:
    """Of whole numbers, text, bytes and None, as SQLite gives them back."""
    return zlib.crc32(b"%a" % (values,))


def _beyond_repair(folder: Path, cause: str) -> DamageError:
    return DamageError(f"{folder / FILE} is {cause}. Restore it from a copy, or index into a new collection.")


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote damaged text.
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            advice = "What was committed is safe. See that the disk has room and is writable, then run again."
        elif name.startswith("SQLITE_BUSY"):
            advice = "Another program is holding it; close that one."
        else:
            raise _beyond_repair(folder, f"damaged ({str(error)[:100]})") from error
        raise InputError(f"Cannot use {folder / FILE}: {error}. {advice}") from error
