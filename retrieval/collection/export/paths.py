"""Telling our own earlier output from a user's file, and listing paths."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from retrieval.errors import InputError


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], overwrite: bool) -> None:
    """Only our own earlier output is written over unasked."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if overwrite or not path.exists() or not path.stat().st_size:
        return
    try:
        ours = is_ours(path)
    except Exception:  # Each format's reader has its own errors for a foreign file.
        ours = False
    if not ours:
        raise InputError(
            f"{path} exists, and is not this command's earlier output. Choose another name, or pass "
            "--overwrite."
        )


def path_lines(paths: Sequence[str], advice: str) -> bytes:
    """Each by the very bytes of its name, so that other programs find the file."""
    if broken := next((path for path in paths if "\n" in path), None):
        raise InputError(f"The name {broken!r} holds a line break, and would pass for two. {advice}")
    return b"".join(os.fsencode(path) + b"\n" for path in paths)
