"""From files to their contents, a few seconds' worth at a time, so that a crash loses little."""

import time
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.sync.contents import Arrival, Content
from retrieval.collection.sync.scanning import File
from retrieval.data.dataset import Problem
from retrieval.data.images import ImageError
from retrieval.models.encoding import Encoding
from retrieval.models.pipeline.inputs import Read, Reader

if TYPE_CHECKING:
    from retrieval.models.trained import Model

COMMIT_SECONDS, MOST_CHUNK = 5.0, 4096
READERS, TRIED_AT_ONCE = 4, 64


class Encoder:
    """Encodes only what is not `known`, and loads the model only then. Without one, the rest is left out.

    `known` holds contents by digest. Files that give no picture join `problems`.
    """

    def __init__(
        self, model: "Callable[[], Model] | None", known: Mapping[bytes, Content], label: str | None
    ) -> None:
        self.model, self.known, self.label = model, known, label
        self.problems: list[Problem] = []
        self._digests = frozenset(digest.hex() for digest in known)

    def chunks(
        self, files: Sequence[File], given: Mapping[File, Content], familiar: Container[File] = ()
    ) -> Generator[list[Arrival], None, None]:
        """The files in order. Those `given` are not read. The `familiar` ones are likely known, or bad."""
        found: dict[File, Content | ImageError | None] = dict(given)
        unread = [file for file in files if file not in found]
        if self.model is None or all(file in familiar for file in unread):
            found |= self._without_model(unread)
        chunk, began = [], time.monotonic()
        with closing(self._encoded([file.path for file in unread if file not in found])) as encoded:
            for file in files:
                content = found[file] if file in found else next(encoded)
                if isinstance(content, ImageError):
                    self.problems.append(Problem(file.path, content.cause, content.detail))
                elif content is not None:
                    chunk.append(Arrival(file, content))
                if chunk and (len(chunk) == MOST_CHUNK or time.monotonic() - began > COMMIT_SECONDS):
                    yield chunk
                    chunk, began = [], time.monotonic()
        if chunk:
            yield chunk

    def _without_model(self, files: list[File]) -> Iterator[tuple[File, Content | ImageError | None]]:
        """It takes seconds to load, and moved or bad files do not need it. This stops when one does."""
        reader = Reader(8, self._digests)

        def read(file: File) -> Content | ImageError | None:
            (one,) = reader([file.path], np.empty((1, 8, 8, 3), np.uint8))
            return self.known.get(bytes.fromhex(one.digest)) if isinstance(one, Read) else one

        with ThreadPoolExecutor(READERS) as pool:
            for start in range(0, len(files), TRIED_AT_ONCE):
                some = files[start : start + TRIED_AT_ONCE]
                contents = dict(zip(some, pool.map(read, some), strict=True))
                if self.model is not None and None in contents.values():
                    return
                yield from contents.items()

    def _encoded(self, paths: list[str]) -> Generator[Content | ImageError, None, None]:
        assert self.model is not None
        model = self.model()
        with closing(model.stream(paths, True, self.label, self._digests)) as batches:
            for reads, encoding in batches:
                source, row = encoding and _holding(encoding.searchable(model.thresholds)), 0
                for read in reads:
                    if isinstance(read, ImageError):
                        yield read
                    elif read.frame is None:
                        yield self.known[bytes.fromhex(read.digest)]
                    else:
                        digest = bytes.fromhex(read.digest)
                        yield Content(digest, *read.size, source or None, row, read.taken, read.fingerprint)
                        row += 1


def _holding(rows: Encoding) -> Callable[[], Encoding]:
    return lambda: rows
