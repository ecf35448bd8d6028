"""The files of a saved search. Labels cannot be made again, so each search has a spare copy."""

import unicodedata
from pathlib import Path
from urllib.parse import quote

from retrieval.common.files import write_whole
from retrieval.errors import DamageError, InputError

SPARES = "spare"
LONGEST_FILE_NAME = 240
_JOINERS = "\u200c\u200d" + "".join(map(chr, range(0xE0020, 0xE0080)))  # of scripts, emoji and flags


class SavedSearch:
    def __init__(self, path: Path) -> None:
        self.path, self.spare = path, path.parent / SPARES / path.name

    def content(self) -> bytes | None:
        """None if nothing was ever saved."""
        if self.path.exists():
            return self.path.read_bytes()
        self.require_readable()
        return None

    def require_readable(self) -> None:
        if (self.path.exists() or self.spare.exists()) and not _version(self.path):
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
        self.spare.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


def plain_name(name: str) -> str:
    """One spelling for names that look the same: composed letters and ordinary spaces."""
    spaced = "".join(" " if unicodedata.category(c) == "Zs" else c for c in name)
    return unicodedata.normalize("NFC", spaced).strip()


def file_stem(name: str) -> str:
    # Emoji newer than Python's tables count as unassigned.
    if not name or not all(c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Cn" for c in name):
        raise InputError("A search needs a name of printable letters, digits or signs, on one line.")
    stem = "".join(c if c.isalnum() else quote(c, safe=" ").replace(".", "%2E") for c in name)
    if len(stem.encode()) > LONGEST_FILE_NAME:
        raise InputError(f"The name {name[:30]!r}... is too long for a search. Choose a shorter one.")
    return stem


def saved_in(folder: Path) -> list[SavedSearch]:
    names = {path.name for place in (folder, folder / SPARES) for path in place.glob("[!.]*.json")}
    return [SavedSearch(folder / name) for name in sorted(names)]


def _version(path: Path) -> int:
    """0 if it is missing or damaged."""
    from retrieval.feedback.journal import read_journal

    try:
        return read_journal(path).version if path.exists() else 0
    except DamageError:
        return 0
