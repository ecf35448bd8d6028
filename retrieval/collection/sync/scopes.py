"""Which part of which indexed folder a path stands for."""

import os
from pathlib import Path
from typing import NamedTuple

from retrieval.collection.folders import folders_of
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.state import State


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
        return self.names_of([path])[0]

    def names_of(self, paths: list[str]) -> list[bytes]:
        start = len(str(self.root).rstrip(os.sep)) + 1
        return [os.fsencode(path[start:].replace(os.sep, "/")) for path in paths]

    def holds(self, other: "Scope") -> bool:
        return self.number == other.number and other.prefix.startswith(self.prefix)

    def condition(self) -> tuple[str, tuple]:
        """SQL for the rows within it, and its values."""
        end = self.prefix[:-1] + b"0" if self.prefix else b"\xff" * 256  # "0" follows "/".
        return "folder = ? AND name >= ? AND name < ?", (self.number, self.prefix, end)


def known_scopes(catalogue: Catalogue) -> dict[Path, Scope]:
    return {root: Scope(number, root, b"") for number, root in folders_of(catalogue).items()}


def find_scope(catalogue: Catalogue, path: Path) -> Scope | None:
    folders = folders_of(catalogue)
    # An indexed folder needs no search through the links of all the others.
    for number, root in [item for item in folders.items() if item[1] == path] or folders.items():
        if (prefix := prefix_of(path, root)) is not None:
            return Scope(number, root, prefix)
    return None


def mark_forgotten(state: State, scope: Scope) -> None:
    """Scans pass over this subfolder from now on, until it is indexed by name."""
    prefix, marks = os.fsdecode(scope.prefix), state.forgotten.get(str(scope.number), {})
    outside = {start: mark for start, mark in marks.items() if not start.startswith(prefix)}
    state.forgotten[str(scope.number)] = outside | {prefix: True}


def is_forgotten(marks: dict[str, bool], name: bytes) -> bool:
    deepest = max(filter(os.fsdecode(name).startswith, marks), key=len, default="")
    return marks.get(deepest, False)


def prefix_of(path: Path, root: Path) -> bytes | None:
    """What the names under `path` start with within `root`; None if a scan of `root` would not reach them."""
    for form in (os.fspath, os.path.realpath):
        inner, outer = (os.path.join(form(place), "") for place in (path, root))  # noqa: PTH118
        if os.path.normcase(inner).startswith(os.path.normcase(outer)):
            parts = Path(inner[len(outer) :]).parts
            if not any(part.startswith(".") for part in parts):
                return b"".join(os.fsencode(part) + b"/" for part in parts)
    return None
