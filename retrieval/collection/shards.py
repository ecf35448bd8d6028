"""Encodings that other processes have made ready, as files that the next `add` merges.

Merging is ordinary indexing that finds its encodings here, so it gives the same collection.
"""

import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.catalogue import FORMAT_VERSION, Catalogue
from retrieval.collection.encoder import Content, Encoded, chunks, encode_files, gather, read_contents
from retrieval.collection.scanning import File, Scope, scan
from retrieval.files import replacing
from retrieval.search.rows import IMAGE_FIELDS, OBJECT_FIELDS, Rows

if TYPE_CHECKING:
    from retrieval.models.trained import Model


class Shards:
    """The finished shards of one indexed folder. A file is known in them by its name, size and time."""

    def __init__(self, catalogue: Catalogue, scope: Scope) -> None:
        label = (
            f"{FORMAT_VERSION}-{catalogue.state().fingerprint}-{scope.number}-{zlib.crc32(scope.prefix):08x}"
        )
        self.folder = catalogue.folder / "shards" / label
        self._places: dict[tuple, tuple[Path, int]] = {}
        self._read = lru_cache(maxsize=256)(_read)
        for path in self.folder.glob("[!.]*.npz"):
            # What a power cut has left unreadable is encoded again.
            with suppress(ValueError, EOFError, zipfile.BadZipFile):
                keys = self._read(path)[0]
                self._places |= {key: (path, row) for row, key in enumerate(keys)}

    def __contains__(self, file: File) -> bool:
        return _key(file) in self._places

    def __getitem__(self, file: File) -> Encoded:
        path, row = self._places[_key(file)]
        _, contents, rows = self._read(path)
        return Encoded(contents[row], rows, row)

    def write(self, encoded: dict[File, Encoded]) -> None:
        contents = [item.content for item in encoded.values()]
        with replacing(self.folder / f"{uuid.uuid4().hex}.npz") as temporary:
            np.savez(
                temporary,
                names=np.array([file.name for file in encoded]),
                stamps=np.array([file.stamp for file in encoded]),
                digests=np.array([content.digest.hex() for content in contents]),
                sizes=np.array([content[1:] for content in contents]),
                **vars(gather(list(encoded.values()))),
            )

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()


def encode_share(
    catalogue: Catalogue, scope: Scope, model: Callable[[], "Model"], rank: int, ranks: int, progress: bool
) -> int:
    """Encode this rank's share of the new and changed files into shards, and say how many that was."""
    found, shards, count = scan(catalogue, scope), Shards(catalogue, scope), 0
    files: Sequence[File] = [*found.new, *(file for file, _ in found.touched)]
    files = [file for file in files if zlib.crc32(file.name) % ranks == rank and file not in shards]
    for chunk in chunks(files, progress):
        # Bad files are met again, and listed, when the shards are merged.
        contents = read_contents(chunk, [])
        held = "SELECT 1 FROM images WHERE digest = ? AND present"
        contents = {file: c for file, c in contents.items() if not catalogue.select(held, c.digest)}
        if encoded := encode_files(model, contents, []):
            shards.write(encoded)
            count += len(encoded)
    return count


def _key(file: File) -> tuple:
    return file.name, *file.stamp


def _read(path: Path) -> tuple[list[tuple], list[Content], Rows]:
    with np.load(path) as file:
        keys = [
            (name, *stamp)
            for name, stamp in zip(file["names"].tolist(), file["stamps"].tolist(), strict=True)
        ]
        pairs = zip(file["digests"].tolist(), file["sizes"].tolist(), strict=True)
        contents = [Content(bytes.fromhex(digest), *size) for digest, size in pairs]
        return keys, contents, Rows(**{name: file[name] for name in (*IMAGE_FIELDS, *OBJECT_FIELDS)})
