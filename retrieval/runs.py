"""A training run's folder: what it is for, the checkpoint from which it resumes, and its progress."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Callback, Checkpoint
from pytorch_lightning.utilities import rank_zero_only

from retrieval.data.dataset import Dataset
from retrieval.errors import InputError
from retrieval.files import replacing
from retrieval.models.stored import DESCRIPTION

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._checkpoint, self._record = folder / "last.ckpt", folder / "run.yaml"

    @contextmanager
    def claimed(self, cfg: DictConfig, dataset: Dataset) -> Iterator[Path | None]:
        """Hold the folder for this run, and give the checkpoint of an unfinished run of the same kind."""
        if rank_zero_only.rank > 0:  # type: ignore[attr-defined]
            yield self._checkpoint if self._checkpoint.exists() else None
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is training into {self.folder}. Choose another output=.") from None
        with lock:
            identity = _identity(cfg, dataset)
            earlier = (
                OmegaConf.select(OmegaConf.load(self._record), "identity") if self._record.exists() else None
            )
            if earlier != identity and not cfg.overwrite:
                for name, held in ((DESCRIPTION, "a model"), (self._checkpoint.name, "an unfinished run")):
                    if (self.folder / name).exists():
                        raise InputError(
                            f"{self.folder} holds {held} with other settings or labels. "
                            "Choose another output=, or pass overwrite=true."
                        )
            if earlier != identity:
                self._checkpoint.unlink(missing_ok=True)
            record = {
                "format_version": FORMAT_VERSION,
                "identity": identity,
                **OmegaConf.to_container(cfg, resolve=True),
            }  # type: ignore[dict-item]
            with replacing(self._record) as temporary:
                OmegaConf.save(record, temporary)
            yield self._checkpoint if self._checkpoint.exists() else None
            self._checkpoint.unlink(missing_ok=True)

    def checkpointer(self) -> Checkpoint:
        return _EveryEpoch(self._checkpoint)


class _EveryEpoch(Checkpoint):
    """Writes beside the last checkpoint and renames, so that a kill always leaves a whole one."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        unfinished = self.path.with_suffix(".part")
        trainer.save_checkpoint(unfinished, weights_only=False)
        if trainer.is_global_zero:
            unfinished.replace(self.path)


class EpochLines(Callback):
    """Progress as one line an epoch."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        shown = ", ".join(f"{name} {value:.3f}" for name, value in trainer.progress_bar_metrics.items())
        module.print(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}: {shown}", flush=True)


def _identity(cfg: DictConfig, dataset: Dataset) -> str:
    """A digest of all that decides the weights. Where the images lie does not."""
    file_sizes = [os.path.getsize(path) if os.path.isfile(path) else -1 for path in dataset.paths]  # noqa: PTH113, PTH202
    described = (
        OmegaConf.to_yaml(cfg.model, resolve=True),
        cfg.seed,
        dataset.classes,
        list(dataset.names),
        file_sizes,
    )
    digest = hashlib.sha256(repr(described).encode())
    for array in (dataset.labels, *(vars(dataset.boxes).values() if dataset.boxes else ())):
        digest.update(array.tobytes())
    return f"run-{digest.hexdigest()[:16]}"
