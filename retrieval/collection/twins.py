"""Recognising a file that the collection has met before, so that it keeps its id and needs no encoding."""

import os
from collections.abc import Container

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.encoder import Encoded
from retrieval.collection.results import path_in
from retrieval.collection.scanning import File, Scope
from retrieval.collection.snapshot import Snapshot

SAME_PICTURE = 0.97  # the cosine above which a file that was saved again is the same picture


class Twins:
    """The images of a snapshot, by content. Each id is handed out once."""

    def __init__(
        self, catalogue: Catalogue, snapshot: Snapshot, scope: Scope, missing: Container[int]
    ) -> None:
        self.catalogue, self.snapshot, self.scope, self.missing = catalogue, snapshot, scope, missing
        self.superseded: set[int] = set()  # ids kept for a new version of their picture
        self._claimed: set[int] = set()
        self._known: dict[bytes, tuple[int, dict[object, list[int]]]] = {}

    def claim(self, file: File, digest: bytes) -> tuple[int | None, int]:
        """An id of this content whose own file has gone, and a row that encodes this content or -1."""
        row, free = self._known.get(digest) or self._look_up(digest)
        for key in _keys(self.scope.number, file.name):
            while free.get(key):
                if (number := free[key].pop()) not in self._claimed:
                    self._claimed.add(number)
                    return number, row
        return None, row

    def earlier_version(self, file: File, item: Encoded) -> int | None:
        """The id of the picture that had this name, if it looks the same, as when its tags were edited."""
        query = "SELECT id FROM images WHERE folder = ? AND name = ? AND NOT present ORDER BY id DESC"
        for (number,) in self.catalogue.select(query, self.scope.number, file.name):
            row = -1 if number in self._claimed else self.snapshot.row_of(number, even_if_gone=True)
            if (
                row >= 0
                and self.snapshot.rows.embeddings[row] @ item.rows.embeddings[item.row] > SAME_PICTURE
            ):
                self._claimed.add(number)
                self.superseded.add(number)
                return number
        return None

    def _look_up(self, digest: bytes) -> tuple[int, dict[object, list[int]]]:
        query = "SELECT id, present, folder, name FROM images WHERE digest = ? AND id <= ? ORDER BY id DESC"
        row, free = -1, dict[object, list[int]]()
        for number, present, folder, name in self.catalogue.select(query, digest, self.snapshot.last_id):
            if number in self.superseded:  # Its row in the snapshot shows other content.
                continue
            row = max(row, self.snapshot.row_of(number, even_if_gone=True))
            path = path_in(self.snapshot.folders.get(folder), os.fsdecode(name))
            if not present or number in self.missing or not os.path.exists(path):  # noqa: PTH110
                for key in _keys(folder, name):
                    free.setdefault(key, []).append(number)
        if free or row >= 0:
            self._known[digest] = row, free
        return row, free


def _keys(folder: int, name: bytes) -> tuple[object, ...]:
    """Among copies, a file takes the id that had its place, else its name, else any."""
    return (folder, name), name, name.rpartition(b"/")[2], None
