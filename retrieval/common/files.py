"""Paths as users give them, where caches go, and how a file is written whole or not at all."""

import os
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from retrieval.errors import InputError

NAME = "multilabel-retrieval"


def cache_folder(kind: str) -> Path:
    """A private folder under RETRIEVAL_CACHE, or else in the user's cache folder."""
    if named := os.environ.get("RETRIEVAL_CACHE"):
        return private_folder(Path(named) / kind)
    with suppress(OSError):
        if os.access(folder := private_folder(private_folder(user_cache_path(NAME)) / kind), os.W_OK):
            return folder
    # With no writable home, as in many containers. Anyone could have made a folder of this name.
    root = private_folder(Path(tempfile.gettempdir(), f"{NAME}-{os.getuid()}"))
    if root.lstat().st_uid != os.getuid():
        raise InputError(f"{root} belongs to another user. Set RETRIEVAL_CACHE to a folder of your own.")
    return private_folder(root / kind)


def private_folder(path: Path) -> Path:
    """Make a folder, or take one that is there, and close it to all but its owner."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        with suppress(OSError):  # It is another's, or its file system has no modes.
            path.chmod(0o700)
    return path


def expanded(path: str | os.PathLike[str]) -> Path:
    """Unlike Path.expanduser, it takes a name such as ~draft.jpg, which is nobody's home, as written."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(expanded(path)))  # noqa: PTH100  (links keep their names)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which becomes `path` only if the block finishes, and keeps the mode of what was there.

    On Linux it has no name until then, so that not even a kill leaves a copy. `durable` waits for the disk.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if path.is_file() else None
        with _new_file(temporary, 0o666 if mode is None else 0o600) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(path)
        if durable:
            sync_folder(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename, error.filename2 = str(path), None  # A full disk names no file by itself.
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _new_file(path: Path, mode: int) -> Iterator[BinaryIO]:
    """It takes its name when the block ends or, where files cannot be unnamed, at once."""
    try:
        unnamed = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, mode)
    except (AttributeError, OSError):
        with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
    else:
        with os.fdopen(unnamed, "r+b") as file:
            yield file
            # Python follows the link only if given a descriptor, which the absolute path then overrules.
            os.link(f"/proc/self/fd/{unnamed}", path, src_dir_fd=unnamed)


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    with replacing(path, durable) as file:
        file.write(content)


def sync_folder(path: Path) -> None:
    """Make a folder's entries outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
