"""Proposals and frozen feature maps on disk, keyed by an image's content and all that affects them.

Maps and proposals are kept apart, so that other proposals do not run the backbone again. The folder
may be deleted at any time between runs.
"""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils.data import get_worker_info

from retrieval.common.files import write_whole
from retrieval.data.images import ImageError
from retrieval.errors import InputError
from retrieval.models.network.backbone import Backbone
from retrieval.models.network.head import Features
from retrieval.models.pipeline.cache_files import Shelf, Stored
from retrieval.models.pipeline.runner import Runner
from retrieval.models.pipeline.stream import Batch, stream
from retrieval.models.proposals.proposer import Proposer

Result = TypeVar("Result")

MAP_PARTS, PROPOSAL_PARTS = Features._fields[:3], Features._fields[3:]


class Known(NamedTuple):
    """An image that has been read."""

    digest: str
    size: tuple[int, int]  # width and height, upright


class FeatureCache:
    """Serves the parts of Features named in `reads`, and keeps up to `room` bytes of them at hand."""

    def __init__(self, backbone: Backbone, proposer: Proposer | None, reads: tuple[str, ...]) -> None:
        self.backbone, self.proposer, self.reads = backbone, proposer, reads
        self._maps = Shelf(
            "maps",
            backbone.architecture,
            backbone.digest,
            backbone.side,
            backbone.number_format,
            *sorted(backbone.arguments.items()),
        )
        self._proposals = Shelf("proposals", proposer and proposer.fingerprint, backbone.side)
        self._at_hand: dict[str, dict[str, Tensor]] = {}
        self.room = 0

    def fill(self, paths: Sequence[str | Path], progress: str | None = None) -> list[Known | ImageError]:
        """Compute and store whatever the images lack."""
        return [image for batch in self.stream(list, paths, progress) for image in batch]

    def stream(
        self,
        work: Callable[[list[Known | ImageError]], Result],
        paths: Sequence[str | Path],
        progress: str | None = None,
    ) -> Generator[Result, None, None]:
        """`fill`, with `work` on each batch once it is in the cache."""
        device = self.backbone.mean.device
        stages: dict[Shelf, tuple[Callable[..., list[Tensor]], tuple[str, ...]]] = {}
        stages[self._maps] = Runner(self.backbone, device, self.backbone.compiled), MAP_PARTS
        if (proposer := self.proposer) is not None:
            propose = Runner(proposer, device) if proposer.runs_on(device) else proposer.on_host
            stages[self._proposals] = propose, PROPOSAL_PARTS

        def fill_and_work(batch: Batch) -> Result:
            for shelf, (runner, parts) in stages.items():
                _fill_shelf(shelf, runner, parts, batch)
            sizes = {read.digest: read.size for read in batch.decoded}
            return work(
                [
                    x
                    if isinstance(x, ImageError)
                    else Known(x.digest, sizes.get(x.digest) or self._size(x.digest))
                    for x in batch.reads
                ]
            )

        return stream(fill_and_work, paths, self.backbone.side, device, Stored(list(stages)), progress)

    def _size(self, digest: str) -> tuple[int, int]:
        if (size := self._maps.image_size(digest)) is None:
            raise InputError(f"{self._maps.folder} was emptied while in use. Run the command again.")
        return size

    def read(self, digests: Sequence[str]) -> Features:
        """The features, on the CPU, of images that have been through `fill`."""
        rows = [self._at_hand.get(digest) or self._load(digest) for digest in digests]
        unread = torch.empty(len(rows), 0)
        return Features(
            *(
                torch.stack([row[part] for row in rows]) if part in self.reads else unread
                for part in Features._fields
            )
        )

    def _load(self, digest: str) -> dict[str, Tensor]:
        row: dict[str, Tensor] = {}
        for shelf, parts in ((self._maps, MAP_PARTS), (self._proposals, PROPOSAL_PARTS)):
            if wanted := [part for part in parts if part in self.reads]:
                with safe_open(shelf.file(digest), "pt") as file:
                    row |= {part: file.get_tensor(part).clone() for part in wanted}
        if self.room > 0 and get_worker_info() is None:
            self.room -= sum(value.nbytes for value in row.values())
            self._at_hand[digest] = row
        return row


def _fill_shelf(
    shelf: Shelf, runner: Callable[..., list[Tensor]], parts: tuple[str, ...], batch: Batch
) -> None:
    rows = [row for row, read in enumerate(batch.decoded) if not shelf.image_size(read.digest)]
    if not rows:
        return
    pixels = batch.pixels if len(rows) == len(batch.pixels) else batch.pixels[rows]
    for row, *values in zip(rows, *runner(pixels, remaining=batch.remaining), strict=True):
        read = batch.decoded[row]
        tensors = {name: value.contiguous() for name, value in zip(parts, values, strict=True)}
        write_whole(
            shelf.file(read.digest), save(tensors, {"width": str(read.size[0]), "height": str(read.size[1])})
        )
