"""One pass of a network over each file, whatever is then looked for, kept on disk by the file's digest."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from retrieval.common.files import write_whole
from retrieval.data.images import ImageError
from retrieval.models.pipeline.cache_files import Shelf, Stored

if TYPE_CHECKING:
    import torch

    from retrieval.models.pipeline.stream import Batch

log = logging.getLogger(__name__)

Candidates = dict[str, np.ndarray]  # what a network made of one image


class File(NamedTuple):
    path: str
    digest: str | None = None  # With one that the cache has, the file is not opened.


class Stage(NamedTuple):
    """A network that is ready on a device."""

    side: int
    run: "Callable[[Batch], list[Candidates]]"


class CachedPass(ABC):
    """Only a file that the cache lacks loads the network, or torch."""

    def __init__(self, device: str | None) -> None:
        self.device = device
        self._stages: dict[torch.device, Stage] = {}
        self._loading = threading.RLock()

    @property
    @abstractmethod
    def shelf(self) -> Shelf: ...

    @abstractmethod
    def _stage(self, device: "torch.device") -> Stage: ...

    def lacking(self, files: Sequence[File]) -> list[File]:
        return [x for x in dict.fromkeys(files) if not (x.digest and self.shelf.image_size(x.digest))]

    def candidates(self, files: Sequence[File]) -> Iterator[Candidates | None]:
        """For each file in turn. One that cannot be read gives None, and a warning."""
        digests: dict[File, str | ImageError] = {}
        if lacking := self.lacking(files):
            from retrieval.common.devices import on_best_device

            digests = on_best_device(self.device, lambda device: self._fill(lacking, device))
        if errors := [x for x in digests.values() if isinstance(x, ImageError)]:
            more = f", nor in {len(errors) - 1:,} more" if errors[1:] else ""
            log.warning("Nothing can be located in one image%s. %s", more, errors[0])
        for file in files:
            digest = digests.get(file, file.digest)
            yield load_file(self.shelf.file(digest)) if isinstance(digest, str) else None

    def _fill(self, files: list[File], device: "torch.device") -> dict[File, str | ImageError]:
        from retrieval.models.pipeline.stream import stream

        with self._loading:
            if device not in self._stages:
                self._stages[device] = self._stage(device)
        (side, run), shelf = self._stages[device], self.shelf

        def store(batch: "Batch") -> list[str | ImageError]:
            for read, found in zip(batch.decoded, run(batch) if batch.decoded else (), strict=True):
                size = dict(zip(("width", "height"), map(str, read.size), strict=True))
                arrays = {name: np.ascontiguousarray(values) for name, values in found.items()}
                write_whole(shelf.file(read.digest), save(arrays, size))
            return [x if isinstance(x, ImageError) else x.digest for x in batch.reads]

        with closing(
            stream(store, [x.path for x in files], side, device, Stored([shelf]), "Locating")
        ) as done:
            return dict(zip(files, (x for batch in done for x in batch), strict=True))
