"""The Lightning data module: which rows make each batch, and where the batches come from."""

import os
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from retrieval.common.ranks import ALONE, World
from retrieval.data.batching.batches import Batch, Batcher, Resident
from retrieval.data.images.budget import DECODING

SHARED_MEMORY = Path("/dev/shm")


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
        pinned: bool = False,
    ) -> None:
        super().__init__()
        self.source, self.rows_of, self.held, self.world = source, rows_of, held, world
        self.batch_size, self.augmented, self.workers, self.seed = batch_size, augmented, workers, seed
        self.pinned = pinned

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
        collate = partial(self.source, augmented=augmented, world=world)
        has_locks = self.workers and os.name == "posix"
        return DataLoader(
            rows.tolist(),
            self.batch_size,
            num_workers=self.workers,
            collate_fn=partial(_sent, collate, self.workers * world.local_world_size),
            pin_memory=self.pinned,
            worker_init_fn=partial(_share_budget, _budget_file().name) if has_locks else None,
            generator=torch.Generator().manual_seed(seed),
        )


@cache
def _budget_file() -> Any:
    """It lasts as long as this process."""
    return NamedTemporaryFile()


def _share_budget(path: str, _worker: int) -> None:
    DECODING.share(os.open(path, os.O_RDWR))


def _sent(collate: Callable[[list[int]], Batch], workers: int, rows: list[int]) -> Any:
    """A batch goes through shared memory while that has room for every worker's, and else through a pipe."""
    batch = collate(rows)
    if not (workers and SHARED_MEMORY.is_dir()):
        return batch
    inputs = [batch.inputs] if isinstance(batch.inputs, Tensor) else batch.inputs
    needed = 2 * workers * (sum(part.nbytes for part in inputs) + 2**20)
    return batch if needed < shutil.disk_usage(SHARED_MEMORY).free else _ByValue(batch)


class _ByValue:
    """It arrives as the batch itself. Only the loader's own pickler puts tensors in shared memory."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.batch),)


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
