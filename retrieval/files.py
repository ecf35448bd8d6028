"""Paths as users give them, where caches go, and how a file is written whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """The folder named by RETRIEVAL_CACHE, or else this product's part of the user's cache folder."""
    return Path(os.environ.get("RETRIEVAL_CACHE") or user_cache_path("multilabel-retrieval"))


def expanded(path: str | os.PathLike[str]) -> Path:
    """Unlike Path.expanduser, it takes a name such as ~draft.jpg, which is nobody's home, as written."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(expanded(path)))  # noqa: PTH100  (links keep their names)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path with the same suffix, which becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        if path.is_file():
            shutil.copymode(path, temporary)  # A private file stays private.
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
