"""The files of taught searches, and their names. Labels cannot be made again, so each has a spare copy."""

import unicodedata
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from retrieval.common.files import write_whole
from retrieval.errors import DamageError, InputError

SEARCHES, SPARES = "searches", "spare"
LONGEST_FILE_NAME = 240
_JOINERS = "\u200c\u200d" + "".join(map(chr, range(0xE0020, 0xE0080)))  # of scripts, emoji and flags


@dataclass(frozen=True)
class SearchFile:
    path: Path

    @property
    def name(self) -> str:
        return unquote(self.path.stem)

    @property
    def spare(self) -> Path:
        return self.path.parent / SPARES / self.path.name

    def exists(self) -> bool:
        return self.path.exists() or self.spare.exists()

    def locked(self) -> AbstractContextManager:
        """Against every other writer of the collection's searches."""
        from filelock import FileLock

        self.path.parent.mkdir(exist_ok=True)
        return FileLock(self.path.parent / ".lock")

    def content(self) -> bytes | None:
        """None if nothing was ever saved."""
        if self.path.exists():
            return self.path.read_bytes()
        self.require_readable()
        return None

    def require_readable(self) -> None:
        if self.exists() and not _version(self.path):
            advice = f"Copy {self.spare} over it" if _version(self.spare) else "Restore it from a copy"
            raise DamageError(f"{self.path} is missing or damaged. {advice}, or delete both to start again.")

    def check(self) -> None:
        self.require_readable()
        if _version(self.path) > 1 and not _version(self.spare):  # Version 1 had no spare.
            raise DamageError(f"{self.spare} is missing or damaged. Copy {self.path} over it.")

    def make_spare(self) -> bytes:
        write_whole(self.spare, content := self.path.read_bytes())
        return content

    def delete(self) -> None:
        with self.locked():  # A step that is being saved would bring back one of the two.
            self.spare.unlink(missing_ok=True)
            self.path.unlink(missing_ok=True)


def files_in(collection: Path) -> list[SearchFile]:
    """In the order of their names."""
    folder = collection / SEARCHES
    names = {path.name for place in (folder, folder / SPARES) for path in place.glob("[!.]*.json")}
    return sorted((SearchFile(folder / name) for name in names), key=lambda file: file.name)


def file_for(collection: Path, name: str) -> SearchFile:
    """Where the search of this name is, or will be. One saved under another spelling keeps its file."""
    new = SearchFile(collection / SEARCHES / f"{_file_stem(plain := _plain_name(name))}.json")
    spelt = [] if plain.isascii() else [x for x in files_in(collection) if _plain_name(x.name) == plain]
    return min(spelt, key=lambda file: file.name != name.strip(), default=new)


def file_like(collection: Path, name: str) -> SearchFile | None:
    """The saved search of this name, in any spelling or letter case that leaves no doubt."""
    searches = files_in(collection)
    for form in (str, _plain_name, lambda text: _plain_name(text).casefold()):
        if len(same := [x for x in searches if form(x.name) == form(name)]) == 1:
            return same[0]
    return None


def _plain_name(name: str) -> str:
    """One spelling for names that look the same: composed letters and ordinary spaces."""
    spaced = "".join(" " if unicodedata.category(c) == "Zs" else c for c in name)
    return unicodedata.normalize("NFC", spaced).strip()


def _file_stem(name: str) -> str:
    # Emoji newer than Python's tables count as unassigned.
    if not name or not all(c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Cn" for c in name):
        raise InputError("A search needs a name of printable letters, digits or signs, on one line.")
    stem = "".join(c if c.isalnum() else quote(c, safe=" ").replace(".", "%2E") for c in name)
    if len(stem.encode()) > LONGEST_FILE_NAME:
        raise InputError(f"The name {name[:30]!r}... is too long for a search. Choose a shorter one.")
    return stem


def _version(path: Path) -> int:
    """0 if it is missing or damaged."""
    from retrieval.feedback.loop.journal import read_journal

    try:
        return read_journal(path).version if path.exists() else 0
    except DamageError:
        return 0
