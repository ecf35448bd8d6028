"""Batches of training images, or of their cached features, with their targets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from retrieval.common.ranks import ALONE, World
from retrieval.data.augment import Transform, augment
from retrieval.data.batching.targets import Share, Targets
from retrieval.data.dataset import Dataset
from retrieval.data.images import read_square

FILLING = 256  # images whose features are read at a time


class Batch(NamedTuple):
    inputs: Any  # (batch, 3, side, side) uint8 pixels, or what `recall` gave for them
    targets: Targets
    share: Share


class Batcher:
    """Makes a batch from rows of a dataset whose images have these (images, 2) `sizes`.

    `recall` gives cached features for rows. Without it, the batch holds pixels.
    """

    def __init__(
        self,
        dataset: Dataset,
        sizes: np.ndarray,
        side: int,
        recall: Callable[[Sequence[int]], Any] | None,
        transform: Transform = augment,
    ) -> None:
        self.dataset, self.sizes, self.side, self.recall = dataset, sizes, side, recall
        self.transform = transform
        objects, boxed = dataset.boxes, np.zeros_like(dataset.labels)
        if objects is not None:
            boxed[objects.image, objects.label] = True
        self.label_counts, self.all_boxed = (
            dataset.labels.sum(1),
            np.asarray((boxed >= dataset.labels).all(1)),
        )
        self.box_counts = np.bincount([] if objects is None else objects.image, minlength=len(dataset))

    def __call__(self, rows: Sequence[int], augmented: bool = False, world: World = ALONE) -> Batch:
        """The share of these rows that falls to this rank."""
        chosen, share = np.asarray(rows), Share.of(len(rows), world)
        own = slice(share.start, share.stop)
        boxes, box_labels = self._objects(chosen)
        if self.recall is not None:
            inputs = self.recall(rows[own])
        else:
            side = round(self.side * 1.25) if augmented else self.side
            squares = [read_square(self.dataset.paths[row], side)[0] for row in rows[own]]
            if augmented:
                # Seeded from torch, whose state differs in each loader worker and is set at each epoch.
                rng = np.random.default_rng([int(torch.randint(2**62, ())), world.rank])
                changed = [
                    self.transform(*image, self.side, rng) for image in zip(squares, boxes[own], strict=True)
                ]
                squares, boxes[own] = map(list, zip(*changed, strict=True))
            inputs = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
        # Padded as for the whole batch, so that the losses take the same branches on every rank.
        targets = self.targets(chosen, (boxes, box_labels))
        return Batch(inputs, Targets._make(x[own] if isinstance(x, Tensor) else x for x in targets), share)

    def targets(self, rows: np.ndarray, objects: tuple[list, list] | None = None) -> Any:
        """The Targets of these rows, with their own boxes and box labels unless others are given."""
        boxes, box_labels = objects or self._objects(rows)
        labels, most = (
            torch.from_numpy(self.dataset.labels[rows]).float(),
            max(1, self.label_counts[rows].max()),
        )
        found, present = (part[:, :most] for part in labels.sort(dim=1, descending=True, stable=True))
        padded = _padded(boxes, 0), _padded(box_labels, -1)
        return Targets(
            labels,
            present.where(found > 0, -1),
            *padded,
            bool(self.all_boxed[rows].all()),
            torch.tensor(rows),
        )

    def _objects(self, rows: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        if self.dataset.boxes is None:
            return [np.empty((0, 4), np.float32)] * len(rows), [np.empty(0, np.int64)] * len(rows)
        objects = self.dataset.boxes.subset(rows)
        corners = (
            (objects.corners / np.tile(self.sizes[rows[objects.image]], 2)).clip(0, 1).astype(np.float32)
        )
        ends = np.searchsorted(objects.image, np.arange(1, len(rows)))
        return np.split(corners, ends), np.split(objects.label, ends)


def _padded(arrays: list[np.ndarray], filler: int) -> Tensor:
    return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True, padding_value=filler)


class Resident:
    """All the cached features and targets on the device, so that a batch is a few gathers there."""

    def __init__(self, batcher: Batcher, device: torch.device) -> None:
        assert batcher.recall is not None
        self.batcher, self.device, count = batcher, device, len(batcher.dataset)
        first = batcher.recall([0])
        self.features = first._make(x.new_empty(count, *x.shape[1:], device=device) for x in first)
        for start in range(0, count, FILLING):
            block = batcher.recall(range(start, min(start + FILLING, count)))
            for whole, part in zip(self.features, block, strict=True):
                whole[start : start + FILLING] = part
        self.targets = [part.to(device) for part in batcher.targets(np.arange(count))[:4]]

    @staticmethod
    def size(batcher: Batcher) -> int:
        """The bytes that it would take."""
        assert batcher.recall is not None
        widest = batcher.targets(np.array([batcher.label_counts.argmax(), batcher.box_counts.argmax()]))
        return len(batcher.dataset) * sum(part[0].nbytes for part in (*batcher.recall([0]), *widest[:4]))

    def batch(self, rows: np.ndarray, index: Tensor, world: World) -> Batch:
        """What the batcher would give. `index` holds the same rows on the device."""
        batcher, share = self.batcher, Share.of(len(rows), world)
        own = index[share.start : share.stop]
        most_labels, most_boxes = max(1, batcher.label_counts[rows].max()), batcher.box_counts[rows].max()
        widths = None, most_labels, most_boxes, most_boxes
        parts = (
            part[:, :width].index_select(0, own) for part, width in zip(self.targets, widths, strict=True)
        )
        targets = Targets._make([*parts, bool(batcher.all_boxed[rows].all()), own, 0])
        return Batch(self.features._make(part.index_select(0, own) for part in self.features), targets, share)
