"""Proposals and frozen feature maps on disk, keyed by an image's content and all that affects them.

Maps and proposals are kept apart, so that other proposals do not run the backbone again. The folder
may be deleted at any time between runs.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils.data import get_worker_info

from retrieval.data.images import ImageError, content_digest, read_square
from retrieval.files import cache_folder, replacing
from retrieval.models.network.backbone import Backbone
from retrieval.models.network.head import Features
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.transfer import run_on, stack_pixels

VERSION = 1  # Raise it when the reader's pixels, the backbone's outputs or the files' layout change.
MAP_PARTS, PROPOSAL_PARTS = Features._fields[:3], Features._fields[3:]


class Known(NamedTuple):
    """An image that has been read."""

    digest: str
    size: tuple[int, int]  # width and height, upright


class FeatureCache:
    """Serves the parts of Features named in `reads`, and keeps up to `memory` bytes of them at hand."""

    def __init__(
        self, backbone: Backbone, proposer: Proposer | None, reads: tuple[str, ...], memory: int = 0
    ) -> None:
        self.backbone, self.proposer, self.reads = backbone, proposer, reads
        self._maps = _folder(
            "maps", backbone.architecture, backbone.digest, backbone.side, backbone.number_format
        )
        self._proposals = _folder("proposals", proposer and proposer.fingerprint, backbone.side)
        self._at_hand: dict[str, dict[str, Tensor]] = {}
        self._room = memory

    def fill(self, paths: Sequence[str | Path]) -> list[Known | ImageError]:
        """Compute and store whatever a batch of images lacks."""
        results: list[Known | ImageError] = []
        lacking_maps, lacking_proposals, squares, sizes = [], [], {}, {}
        for path in paths:
            try:
                digest = content_digest(path)
                size = _stored_size(_file(self._maps, digest))
                has_proposals = self.proposer is None or _stored_size(_file(self._proposals, digest))
                lacking_maps += [] if size else [digest]
                lacking_proposals += [] if has_proposals else [digest]
                if not (size and has_proposals):
                    squares[digest], size = read_square(path, self.backbone.side)
                sizes[digest] = size
                results.append(Known(digest, size))
            except ImageError as error:
                results.append(error)
        for stage, folder, parts, lacking in (
            (self.backbone, self._maps, MAP_PARTS, lacking_maps),
            (self.proposer, self._proposals, PROPOSAL_PARTS, lacking_proposals),
        ):
            digests = [digest for digest in lacking if digest in squares]
            if stage is not None and digests:
                device = self.backbone.mean.device
                pixels = stack_pixels([squares[digest] for digest in digests], device)
                for digest, *values in zip(digests, *run_on(device, stage, pixels), strict=True):
                    _store(_file(folder, digest), dict(zip(parts, values, strict=True)), sizes[digest])
        return results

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
        for folder, parts in ((self._maps, MAP_PARTS), (self._proposals, PROPOSAL_PARTS)):
            if wanted := [part for part in parts if part in self.reads]:
                with safe_open(_file(folder, digest), "pt") as file:
                    row |= {part: file.get_tensor(part).clone() for part in wanted}
        if self._room > 0 and get_worker_info() is None:
            self._room -= sum(value.nbytes for value in row.values())
            self._at_hand[digest] = row
        return row


def _folder(kind: str, *settings: object) -> Path:
    return cache_folder() / kind / hashlib.sha256(repr((VERSION, *settings)).encode()).hexdigest()[:16]


def _file(folder: Path, digest: str) -> Path:
    return folder / digest[:2] / f"{digest}.safetensors"


def _stored_size(path: Path) -> tuple[int, int] | None:
    """The image's size, if its entry is there and whole."""
    try:
        with safe_open(path, "pt") as file:
            return int(file.metadata()["width"]), int(file.metadata()["height"])
    except (FileNotFoundError, SafetensorError):
        return None


def _store(path: Path, parts: dict[str, Tensor], size: tuple[int, int]) -> None:
    content = save(
        {name: part.contiguous() for name, part in parts.items()},
        {"width": str(size[0]), "height": str(size[1])},
    )
    with replacing(path) as temporary:
        temporary.write_bytes(content)
