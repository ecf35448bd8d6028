"""Telling our own earlier output from a user's file."""

from collections.abc import Callable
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
