"""Encodings that are finished but not yet committed, in files called shards, which outlast a kill.

They come from other ranks, from a rebuild, and from files whose ids wait for the end of an update.
"""

import shutil
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from retrieval.collection.store.arrays import read_npz
from retrieval.collection.store.catalogue import FORMAT_VERSION
from retrieval.collection.store.state import State
from retrieval.collection.sync.contents import Arrival, Content, gather
from retrieval.collection.sync.scanning import File
from retrieval.common.files import replacing
from retrieval.errors import DamageError
from retrieval.models.encoding import Encoding

UPDATE, REBUILD = "shards", "rebuild"  # their folders in a collection
AT_HAND = 128  # shards in memory; those of several ranks are read in turn


class Staging:
    """The shards under `parent` that the model of this state made."""

    def __init__(self, parent: Path, state: State) -> None:
        self.folder = parent / f"{FORMAT_VERSION}-{zlib.crc32(ascii(state.model_identity).encode()):08x}"
        self.contents: dict[bytes, Content] = {}  # by digest
        self._digests: dict[tuple, bytes] = {}  # by a file's folder, name and stamp
        self._state = state
        self._read = lru_cache(AT_HAND)(read_npz)
        for path in self.folder.glob("[!.]*.npz"):
            with suppress(DamageError, KeyError):  # What a power cut has left unreadable is encoded again.
                self._enter(path)

    def content_of(self, file: File) -> Content | None:
        return self.contents.get(self._digests.get((file.folder, file.name, *file.stamp), b""))

    def keep(self, arrivals: Sequence[Arrival]) -> None:
        if not arrivals:
            return
        files, contents = zip(*arrivals, strict=True)
        with replacing(path := self.folder / f"{uuid.uuid4().hex}.npz") as shard:
            np.savez(
                shard,
                allow_pickle=False,
                names=np.array([file.name for file in files]),
                stamps=np.array([(file.folder, *file.stamp) for file in files]),
                digests=np.array([content.digest.hex() for content in contents]),
                sizes=np.array([(content.width, content.height) for content in contents]),
                times=np.array([content.taken or "" for content in contents]),
                fingerprints=np.array([(content.fingerprint or b"").hex() for content in contents], "S"),
                **gather(contents).arrays(),
            )
        self._enter(path)

    def clear(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def _enter(self, path: Path) -> None:
        arrays, source = self._read(path), partial(self._rows, path)
        source()  # It may lack an array.
        columns = (
            arrays[x].tolist() for x in ("names", "stamps", "digests", "sizes", "times", "fingerprints")
        )
        for row, (name, (folder, *stamp), text, size, time, pixels) in enumerate(zip(*columns, strict=True)):
            self._digests[folder, name, *stamp] = digest = bytes.fromhex(text)
            fingerprint = bytes.fromhex(pixels.decode()) or None
            self.contents[digest] = Content(digest, size[0], size[1], source, row, time or None, fingerprint)

    def _rows(self, path: Path) -> Encoding:
        return Encoding.from_arrays(self._read(path), self._state.bits, len(self._state.classes))
