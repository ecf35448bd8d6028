"""The Lightning data module: batches of training images, or of their cached features, with their targets."""

from collections.abc import Callable, Sequence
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
from retrieval.data.targets import Targets


class Batch(NamedTuple):
    inputs: Any  # (batch, 3, side, side) uint8 pixels, or what `recall` gave for them
    targets: Targets


class Batcher:
    """Makes a batch from rows of a dataset whose images have these (images, 2) `sizes`.

    `recall` gives cached features for rows. Without it, the batch holds pixels.
    """

    def __init__(
        self, dataset: Dataset, sizes: np.ndarray, side: int, recall: Callable[[Sequence[int]], Any] | None
    ) -> None:
        self.dataset, self.sizes, self.side, self.recall = dataset, sizes, side, recall

    def __call__(self, rows: Sequence[int], augmented: bool = False) -> Batch:
        chosen = np.asarray(rows)
        boxes, box_labels = self._objects(chosen)
        if self.recall is not None:
            inputs = self.recall(rows)
        else:
            side = round(self.side * 1.25) if augmented else self.side
            squares = [read_square(self.dataset.paths[row], side)[0] for row in rows]
            if augmented:
                # Seeded from torch, whose state differs in each loader worker and is set at each epoch.
                rng = np.random.default_rng(int(torch.randint(2**62, ())))
                for place, square in enumerate(squares):
                    squares[place], boxes[place] = augment(square, boxes[place], self.side, rng)
            inputs = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)
        labels = torch.from_numpy(self.dataset.labels[chosen]).float()
        found, present = labels.topk(max(1, int(labels.sum(1).max())))
        all_boxed = all(
            set(np.flatnonzero(self.dataset.labels[row])) <= set(own)
            for row, own in zip(rows, box_labels, strict=True)
        )
        objects = _padded(boxes, 0), _padded(box_labels, -1)
        targets = Targets(labels, present.where(found > 0, -1), *objects, all_boxed)
        return Batch(inputs, targets)

    def augmented(self, rows: Sequence[int]) -> Batch:
        return self(rows, augmented=True)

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
    """`rows_of` gives the rows that an epoch trains on, and `held` those that validate."""

    def __init__(
        self,
        batcher: Batcher,
        rows_of: Callable[[int], np.ndarray],
        held: np.ndarray,
        batch_size: int,
        augmented: bool,
        workers: int,
    ) -> None:
        super().__init__()
        self.batcher, self.rows_of, self.held = batcher, rows_of, held
        self.batch_size, self.augmented, self.workers = batch_size, augmented, workers

    def train_dataloader(self) -> DataLoader:
        rows = self.rows_of(self.trainer.current_epoch if self.trainer else 0)
        make = self.batcher.augmented if self.augmented else self.batcher
        # A short last batch holds few triplets, and batch norm cannot take a batch of one.
        return self.loader(rows, collate_fn=make, shuffle=True, drop_last=len(rows) > self.batch_size)

    def val_dataloader(self) -> DataLoader:
        return self.loader(self.held)

    def loader(self, rows: np.ndarray, **options: Any) -> DataLoader:
        options = {"collate_fn": self.batcher, "pin_memory": torch.cuda.is_available(), **options}
        return DataLoader(rows.tolist(), self.batch_size, num_workers=self.workers, **options)
