"""The Lightning data module: batches of training images, or of their cached features, with their targets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from retrieval.data.augment import augment
from retrieval.data.dataset import Dataset
from retrieval.data.images import read_square
from retrieval.data.targets import Share, Targets
from retrieval.distributed import ALONE, Place


class Batch(NamedTuple):
    inputs: Any  # (batch, 3, side, side) uint8 pixels, or what `recall` gave for them
    targets: Targets
    share: Share


class Batcher:
    """Makes a batch from rows of a dataset whose images have these (images, 2) `sizes`.

    `recall` gives cached features for rows. Without it, the batch holds pixels.
    """

    def __init__(
        self, dataset: Dataset, sizes: np.ndarray, side: int, recall: Callable[[Sequence[int]], Any] | None
    ) -> None:
        self.dataset, self.sizes, self.side, self.recall = dataset, sizes, side, recall

    def __call__(self, rows: Sequence[int], augmented: bool = False, place: Place = ALONE) -> Batch:
        """The share of these rows that falls to `place`."""
        chosen, share = np.asarray(rows), Share.of(len(rows), place)
        own = slice(share.start, share.stop)
        boxes, box_labels = self._objects(chosen)
        if self.recall is not None:
            inputs = self.recall(rows[own])
        else:
            side = round(self.side * 1.25) if augmented else self.side
            squares = [read_square(self.dataset.paths[row], side)[0] for row in rows[own]]
            if augmented:
                # Seeded from torch, whose state differs in each loader worker and is set at each epoch.
                rng = np.random.default_rng([int(torch.randint(2**62, ())), place.rank])
                changed = [augment(*image, self.side, rng) for image in zip(squares, boxes[own], strict=True)]
                squares, boxes[own] = map(list, zip(*changed, strict=True))
            inputs = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
        # Padded as for the whole batch, so that the losses take the same branches on every rank.
        labels = torch.from_numpy(self.dataset.labels[chosen]).float()
        found, present = labels.topk(max(1, int(labels.sum(1).max())))
        all_boxed = all(
            set(np.flatnonzero(self.dataset.labels[row])) <= set(own)
            for row, own in zip(rows, box_labels, strict=True)
        )
        parts = labels, present.where(found > 0, -1), _padded(boxes, 0), _padded(box_labels, -1)
        return Batch(inputs, Targets._make([*(part[own] for part in parts), all_boxed]), share)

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


class TrainingData(LightningDataModule):
    """`rows_of` gives the rows that an epoch trains on, and `held` those that validate.

    Every rank draws the same batches of `batch_size`, and loads its own share of each.
    """

    def __init__(
        self,
        batcher: Batcher,
        rows_of: Callable[[int], np.ndarray],
        held: np.ndarray,
        batch_size: int,
        augmented: bool,
        workers: int,
        place: Place = ALONE,
    ) -> None:
        super().__init__()
        self.batcher, self.rows_of, self.held, self.place = batcher, rows_of, held, place
        self.batch_size, self.augmented, self.workers = batch_size, augmented, workers

    def train_dataloader(self) -> DataLoader:
        rows = self.rows_of(self.trainer.current_epoch if self.trainer else 0)
        make = partial(self.batcher, augmented=self.augmented, place=self.place)
        # A short last batch holds few triplets, and batch norm cannot take a batch of one.
        return self.loader(rows, collate_fn=make, shuffle=True, drop_last=len(rows) > self.batch_size)

    def val_dataloader(self) -> DataLoader:
        return self.loader(self.held, collate_fn=partial(self.batcher, place=self.place))

    def loader(self, rows: np.ndarray, **options: Any) -> DataLoader:
        """Whole batches, unless the options say otherwise."""
        options = {"collate_fn": self.batcher, "pin_memory": torch.cuda.is_available(), **options}
        return DataLoader(rows.tolist(), self.batch_size, num_workers=self.workers, **options)
