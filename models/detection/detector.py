"""An open-vocabulary detector: every instance of whatever an English text names."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress as ignoring
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from retrieval.common.files import write_whole
from retrieval.models.detection import sources
from retrieval.models.detection.instances import Instances, areas, suppress, voted
from retrieval.models.detection.passes import CachedPass, Candidates, Stage
from retrieval.models.pipeline.cache_files import Shelf
from retrieval.models.vectors import unit

if TYPE_CHECKING:
    import torch

    from retrieval.models.detection.owl import Owl
    from retrieval.models.pipeline.stream import Batch

PROMPTS = (  # A name's query is the mean of these, which follow CLIP's.
    "{}",
    "a photo of a {}",
    "itap of a {}.",
    "a bad photo of the {}.",
    "a photo of the large {}.",
    "a photo of the small {}.",
    "art of the {}.",
)
MOST_IOU, VOTING_IOU = 0.4, 0.6
FIRST_LEAD = 1.0  # in logits, so that a trombone is not found by its "translation", a trumpet
LEAST_LOGIT = -6.0  # Below it no box is worth comparing.


class Detector(CachedPass):
    """`name` is an OWL-ViT or OWLv2 on the hub, or its folder. Nothing is loaded until it is needed."""

    def __init__(self, name: str | Path | None = None, device: str | None = None) -> None:
        super().__init__(device)
        self.name = sources.checked_name(name)

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf("detections", sources.identity(self.name))

    def queries(self, names: Sequence[str]) -> np.ndarray:
        """(names, width) unit vectors. They are cached too, as transformers takes seconds to import."""
        files = {
            x: self.shelf.file(hashlib.sha256(repr((PROMPTS, x)).encode()).hexdigest()) for x in set(names)
        }
        vectors = {}
        for name, file in files.items():
            with ignoring(OSError, SafetensorError):
                vectors[name] = load_file(file)["query"]
            if name not in vectors:
                with self._loading:
                    vectors[name] = unit(self._owl.text_vectors([x.format(name) for x in PROMPTS]).mean(0))
                write_whole(file, save({"query": vectors[name]}))
        return np.array([vectors[name] for name in names])

    @cached_property
    def _owl(self) -> "Owl":
        from retrieval.models.detection.owl import Owl

        return Owl(sources.folder_of(self.name))

    def _stage(self, device: "torch.device") -> Stage:
        from retrieval.models.pipeline.runner import Runner

        owl = self._owl
        runner = Runner(owl.image_side(device), device)

        def run(batch: "Batch") -> list[Candidates]:
            pixels, shown = owl.framed(batch.pixels, [read.size for read in batch.decoded])
            boxes, *others = (x.numpy() for x in runner(pixels))
            return list(map(packed, boxes / np.tile(shown, 2)[:, None], *others))

        return Stage(owl.side, run)


def packed(boxes: np.ndarray, vectors: np.ndarray, shifts: np.ndarray, scales: np.ndarray) -> Candidates:
    """One image's patches as the cache keeps them, with each vector in bytes."""
    boxes, steps = boxes.clip(0, 1).astype(np.float32), abs(vectors).max(1).clip(1e-9) / 127
    patches = {
        "boxes": boxes,
        "vectors": np.rint(vectors / steps[:, None]).astype(np.int8),
        "factors": steps * scales,
        "offsets": shifts * scales,
    }
    return {name: values[areas(boxes) > 0] for name, values in patches.items()}


def patch_logits(patches: Candidates, queries: np.ndarray) -> np.ndarray:
    """(queries, patches)"""
    return queries @ patches["vectors"].T.astype(np.float32) * patches["factors"] + patches["offsets"]


def detected(patches: Candidates, queries: np.ndarray) -> Instances:
    """The instances of the first query, with the detector's own scores, unless another is far surer."""
    each = patch_logits(patches, queries)
    logits = each[(each.max(1, initial=LEAST_LOGIT) + FIRST_LEAD * (np.arange(len(each)) == 0)).argmax()]
    boxes, scores = patches["boxes"][logits > LEAST_LOGIT], 1 / (1 + np.exp(-logits[logits > LEAST_LOGIT]))
    kept = suppress(boxes, scores, MOST_IOU)
    return Instances(voted(boxes[kept], boxes, scores, VOTING_IOU), scores[kept])
