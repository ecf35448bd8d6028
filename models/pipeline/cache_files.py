"""The cache's entries on disk: a file for each image and kind. No torch, as workers look here too."""

import hashlib
from pathlib import Path

from safetensors import SafetensorError, safe_open

from retrieval.common.files import cache_folder

VERSION = 2  # Raise it when the reader's pixels, the backbone's outputs or the files' layout change.


class Shelf:
    """The entries of one kind that were computed with the same settings."""

    def __init__(self, kind: str, *settings: object) -> None:
        key = hashlib.sha256(repr((VERSION, *settings)).encode()).hexdigest()[:16]
        self.folder = cache_folder(kind) / key

    def file(self, digest: str) -> Path:
        return self.folder / digest[:2] / f"{digest}.safetensors"

    def image_size(self, digest: str) -> tuple[int, int] | None:
        """The width and height of the image, if its entry is there and whole."""
        try:
            with safe_open(self.file(digest), "numpy") as file:
                return int(file.metadata()["width"]), int(file.metadata()["height"])
        except (OSError, SafetensorError):
            return None


class Stored:
    """The digests that have an entry on every one of these shelves."""

    def __init__(self, shelves: list[Shelf]) -> None:
        self.shelves = shelves

    def __contains__(self, digest: object) -> bool:
        return all(shelf.image_size(str(digest)) for shelf in self.shelves)
