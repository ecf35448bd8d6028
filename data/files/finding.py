"""Finding pictures on disk: all those under a folder, or the one that a label file names."""

import os
import unicodedata
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path

from retrieval.common.files import absolute
from retrieval.data.dataset import Problem
from retrieval.data.files.clutter import is_clutter
from retrieval.data.files.suffixes import PICTURE_SUFFIXES, raw_pairs
from retrieval.errors import InputError

# Full-width letters become plain ones, and invisible padding goes.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys((0, 0xAD, 0x200B, 0xFEFF))


def list_pictures(folder: str | Path, skipped: list[Problem] | None = None) -> list[str]:
    """The sorted absolute paths of the files named like pictures, less the RAW file of each pair."""
    paths = list_files(folder, PICTURE_SUFFIXES, skipped)
    paired = raw_pairs(paths)
    return [path for path in paths if path not in paired]


def list_files(
    folder: str | Path,
    suffixes: tuple[str, ...],
    skipped: list[Problem] | None = None,
    passed_over: list[str] | None = None,
    passes_over: Callable[[str], bool] = is_clutter,
) -> list[str]:
    """The sorted absolute paths of the files under a folder that have one of the suffixes, in any case.

    Hidden files are left out, and folders of clutter join `passed_over`. Links are followed, each folder
    once. Folders that cannot be listed, and links that cannot be followed, join `skipped`.
    """
    root = existing(folder)
    if not root.is_dir():
        raise InputError(f"{root} is a file, not a folder.")
    found: list[str] = []
    skipped = [] if skipped is None else skipped
    passed_over = [] if passed_over is None else passed_over
    seen: set[Path] = set()
    # Linked folders wait, so that a folder reachable both ways is listed under its own name.
    folders, linked = [str(root)], list[str]()
    while folders or linked:
        current = (folders or linked).pop()
        if (real := Path(current).resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(current) as listed:
                entries = sorted(listed, key=attrgetter("name"))
        except OSError as error:
            skipped.append(Problem(current, "unreadable", f"it cannot be listed ({error.strerror})"))
            continue
        for entry in entries:
            is_hidden = entry.name.startswith(".")
            is_wanted = entry.name.lower().endswith(suffixes) and not is_hidden
            try:
                if entry.is_dir():
                    waiting = linked if entry.is_symlink() else folders
                    (passed_over if passes_over(entry.path) else waiting).append(entry.path)
                    continue
            except OSError as error:
                if not (is_wanted or is_hidden):  # Whoever opens a wanted file will report it.
                    skipped.append(
                        Problem(entry.path, "unreadable", f"it cannot be followed ({error.strerror})")
                    )
            if is_wanted:
                found.append(entry.path)
    return sorted(found)


def children(folder: Path, folders_only: bool = False) -> list[Path]:
    """What a folder visibly holds, sorted; nothing if it is no folder."""
    return [folder / name for name in _names(folder, folders_only)]


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files directly in a folder that have one of the suffixes, sorted."""
    named = (folder / name for name in _names(folder) if name.lower().endswith(suffixes))
    return [path for path in named if os.path.isfile(path)]  # noqa: PTH113


def _names(folder: Path, folders_only: bool = False) -> list[str]:
    if not folder.is_dir():
        return []
    try:
        with os.scandir(folder) as entries:
            return sorted(
                entry.name
                for entry in entries
                if (not is_clutter(entry.path) if _is_folder(entry) else not folders_only)
                and not entry.name.startswith(".")
            )
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}).") from None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that cannot be followed.
        return False


def child(folder: Path, *names: str) -> Path | None:
    """The first of the names that a folder holds, in any letter case."""
    held = {name.lower(): name for name in _names(folder)}
    return next((folder / held[name.lower()] for name in names if name.lower() in held), None)


def existing(path: str | Path) -> Path:
    """The absolute form of a path that exists; otherwise an error that says what is there instead."""
    whole = absolute(path)
    if whole.exists():
        return whole
    nearest = next(parent for parent in whole.parents if parent.exists())
    held = listing(path.name for path in children(nearest))
    raise InputError(f"{path} does not exist. {nearest} holds: {held}.")


def listing(names: Iterable[str], limit: int = 12) -> str:
    """Names for a message, cut short."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more or "nothing"


def fold(text: str) -> str:
    """One spelling for names that differ only in case, width, spacing or how accents are stored."""
    return unicodedata.normalize("NFC", " ".join(text.translate(_PLAIN).split()).lower())
