"""The one rule for a command's output: it replaces only what is, byte for byte, as we wrote it there.

The digest of each output is kept in the cache folder. Without it, a file is refused like any other's.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from retrieval.common.files import cache_folder, replacing, write_whole
from retrieval.errors import InputError


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Call it before the work, so that a refusal wastes nothing. An empty file has nothing to lose."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not overwrite and path.exists() and path.stat().st_size and not is_as_written(path):
        raise refusal(path)


def refusal(path: Path) -> InputError:
    return InputError(
        f"{path} exists, and has been changed or is not this command's earlier output. Choose another name, "
        "or pass --overwrite."
    )


def is_as_written(path: Path) -> bool:
    try:
        return _record_of(path).read_text() == digest_of(path)
    except (OSError, UnicodeError):
        return False


def note_written(path: Path) -> None:
    with suppress(OSError):  # The next run then asks before it replaces the file.
        write_whole(_record_of(path), digest_of(path).encode())


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """As `replacing`, for a path that `require_replaceable` has passed."""
    with replacing(path) as file:
        yield file
    note_written(path)


def write_output(path: Path, content: bytes) -> None:
    with output_file(path) as file:
        file.write(content)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record_of(path: Path) -> Path:
    return cache_folder("outputs-1") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
