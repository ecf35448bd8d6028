"""Where outlines and verdicts are kept, by their files' digests, so that no picture is looked at twice.

The file only saves time. A damaged one is begun again, and a disk that takes none is no obstacle.
"""

import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

FILE = "duplicates-1.sqlite"  # Raise the version when outlines or verdicts would come out otherwise.
PATIENCE = 120  # seconds to wait for another process's transaction
_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS pictures (
    number INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, box BLOB, layout BLOB
);
CREATE TABLE IF NOT EXISTS keypoints (number INTEGER PRIMARY KEY, points BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS aligned (pair INTEGER PRIMARY KEY, verdict BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS unrelated (pairs BLOB, checksum INTEGER);
"""
Packed = tuple[bytes, bytes, bytes]


class Verdicts:
    """Pictures have numbers, which are never used again. A pair is the lower number << 32 | the higher."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_SCHEMA)

    def numbers(self) -> dict[bytes, int]:
        return dict(self._db.execute("SELECT digest, number FROM pictures"))

    def add_outlines(self, outlines: Iterable[tuple[bytes, Packed]]) -> dict[bytes, int]:
        numbers = {}
        with self._db as db:
            for digest, (box, layout, points) in outlines:
                db.execute("INSERT OR IGNORE INTO pictures VALUES (NULL, ?, ?, ?)", (digest, box, layout))
                ((number,),) = db.execute("SELECT number FROM pictures WHERE digest = ?", (digest,))
                checksum = zlib.crc32(digest + box + layout + points)
                db.execute("INSERT OR IGNORE INTO keypoints VALUES (?, ?, ?)", (number, points, checksum))
                numbers[digest] = number
        return numbers

    def outline(self, number: int) -> Packed:
        query = "SELECT digest, box, layout, points, checksum FROM pictures JOIN keypoints USING (number)"
        for *parts, checksum in self._db.execute(f"{query} WHERE number = ?", (number,)).fetchall():
            _require(checksum, *parts)
            return parts[1], parts[2], parts[3]
        raise sqlite3.DatabaseError("An outline is lost.")

    def layouts(self, numbers: np.ndarray, length: int) -> np.ndarray:
        """(numbers, length) int8, and zeros for the number 0."""
        layouts, places = (
            np.zeros((len(numbers), length), np.int8),
            {x: at for at, x in enumerate(numbers.tolist())},
        )
        for number, layout in self._db.execute("SELECT number, layout FROM pictures"):
            if number in places and isinstance(layout, bytes) and len(layout) == length:
                layouts[places[number]] = np.frombuffer(layout, np.int8)
        return layouts

    def aligned(self) -> Iterator[tuple[int, bytes]]:
        for pair, verdict, checksum in self._db.execute("SELECT * FROM aligned").fetchall():
            _require(checksum, b"%d" % pair, verdict)
            yield pair, verdict

    def unrelated(self) -> np.ndarray:
        """The sorted pairs that do not align."""
        parts = [np.empty(0, "<i8")]
        for pairs, checksum in self._db.execute("SELECT * FROM unrelated"):
            _require(checksum, pairs)
            parts.append(np.frombuffer(pairs, "<i8"))
        return np.sort(np.concatenate(parts))

    def add_verdicts(self, aligned: dict[int, bytes], unrelated: Sequence[int]) -> None:
        with self._db as db:
            rows = ((pair, x, zlib.crc32(b"%d" % pair + x)) for pair, x in aligned.items())
            db.executemany("REPLACE INTO aligned VALUES (?, ?, ?)", rows)
            if pairs := np.array(unrelated, "<i8").tobytes():
                db.execute("INSERT INTO unrelated VALUES (?, ?)", (pairs, zlib.crc32(pairs)))

    def keep_only(self, digests: Collection[bytes]) -> None:
        gone = [(number,) for digest, number in self.numbers().items() if digest not in digests]
        with self._db as db:
            for table in ("pictures", "keypoints"):
                db.executemany(f"DELETE FROM {table} WHERE number = ?", gone)


def with_verdicts(folder: Path | None, work: Callable[[Verdicts], Result]) -> Result:
    """`work` with the folder's verdicts. It is run again if they turn out to be damaged or unwritable."""
    for file in [folder / FILE] * 2 if folder else ():
        try:
            with closing(sqlite3.connect(file, PATIENCE)) as db:
                return work(Verdicts(db))
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(
                ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANT", "SQLITE_BUSY")
            ):
                break
            with suppress(OSError):
                file.unlink()
    with closing(sqlite3.connect("")) as db:  # A temporary file.
        return work(Verdicts(db))


def keep_only(folder: Path, digests: Callable[[], Collection[bytes]]) -> None:
    """Erase the outlines of all other pictures, if the folder has any."""
    if (folder / FILE).is_file():
        kept = digests()
        with_verdicts(folder, lambda store: store.keep_only(kept))


def _require(checksum: int, *parts: bytes) -> None:
    if not all(isinstance(part, bytes) for part in parts) or zlib.crc32(b"".join(parts)) != checksum:
        raise sqlite3.DatabaseError("A record differs from its checksum.")
