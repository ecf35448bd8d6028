"""Paths as lines of text."""

import os
from collections.abc import Sequence

from retrieval.errors import InputError


def path_lines(paths: Sequence[str], advice: str) -> bytes:
    """Each by the very bytes of its name, so that other programs find the file."""
    if broken := next((path for path in paths if "\n" in path), None):
        raise InputError(f"The name {broken!r} holds a line break, and would pass for two. {advice}")
    return b"".join(os.fsencode(path) + b"\n" for path in paths)
