"""The Lightning data module: which rows make each batch, and where the batches come from."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from retrieval.common.ranks import ALONE, World
from retrieval.data.batches import Batch, Batcher, Resident


class TrainingData(LightningDataModule):
    """`rows_of` gives the rows that an epoch trains on, and `held` those that validate.

    Every rank draws the same batches of `batch_size`, and loads its own share of each.
    """

    def __init__(
        self,
        source: Batcher | Resident,
        rows_of: Callable[[int], np.ndarray],
        held: np.ndarray,
        batch_size: int,
        augmented: bool,
        workers: int,
        seed: int,
        world: World = ALONE,
    ) -> None:
        super().__init__()
        self.source, self.rows_of, self.held, self.world = source, rows_of, held, world
        self.batch_size, self.augmented, self.workers, self.seed = batch_size, augmented, workers, seed

    def train_dataloader(self) -> Iterable[Batch]:
        epoch = self.trainer.current_epoch if self.trainer else 0
        rng = np.random.default_rng([self.seed, epoch])
        rows = rng.permutation(self.rows_of(epoch))
        # A short last batch holds few triplets, and batch norm cannot take a batch of one.
        rows = rows[: max(1, len(rows) // self.batch_size) * self.batch_size]
        return self.batches(rows, self.world, self.augmented, int(rng.integers(2**62)))

    def val_dataloader(self) -> Iterable[Batch]:
        return self.batches(self.held, self.world)

    def batches(
        self, rows: np.ndarray, world: World = ALONE, augmented: bool = False, seed: int = 0
    ) -> Iterable[Batch]:
        """The rows in order. `seed` is for the loader's workers."""
        if isinstance(self.source, Resident):
            return _Gathered(self.source, rows, self.batch_size, world)
        return DataLoader(
            rows.tolist(),
            self.batch_size,
            num_workers=self.workers,
            collate_fn=partial(self.source, augmented=augmented, world=world),
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator().manual_seed(seed),
        )


class _Gathered:
    """Batches from the device. Their rows are uploaded once, before the first."""

    def __init__(self, resident: Resident, rows: np.ndarray, batch_size: int, world: World) -> None:
        self.resident, self.rows, self.world = resident, rows, world
        self.parts = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[Batch]:
        index = torch.as_tensor(self.rows, device=self.resident.device)
        return (self.resident.batch(self.rows[part], index[part], self.world) for part in self.parts)
