"""The files of a saved search. Labels cannot be made again, so each search has a spare copy."""

from pathlib import Path

from retrieval.common.files import write_whole
from retrieval.errors import DamageError

SPARES = "spare"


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
