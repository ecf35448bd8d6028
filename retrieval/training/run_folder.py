"""A training run's folder: what it is for, the checkpoint from which it resumes, and its progress."""

import hashlib
import io
import math
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Callback, Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from retrieval.common.files import replacing, write_whole
from retrieval.common.outputs import is_as_written, note_written
from retrieval.common.ranks import from_first, gather, world
from retrieval.common.targets import LIBRARIES
from retrieval.data.dataset import Dataset
from retrieval.data.features import FeatureSet
from retrieval.errors import DamageError, InputError
from retrieval.models.module import DivergedError
from retrieval.models.stored import DESCRIPTION

FORMAT_VERSION = 1
OUTWARD = (
    "devices",
    "num_nodes",
    "log_every_n_steps",
    "enable_progress_bar",
)  # settings that decide no weights
MOST_LINES = 30


class RunFolder:
    """The folder of the run that `cfg` and `dataset` describe. Only the first rank touches it."""

    def __init__(self, cfg: DictConfig, dataset: Dataset, start: str | None = None) -> None:
        """`start` is the fingerprint of the model that it starts from."""
        self.cfg, self.identity = cfg, _identity(cfg, dataset, start)
        self.folder = Path(str(cfg.output))
        self._checkpoint, self._record = self.folder / f"{self.identity}.ckpt", self.folder / "run.yaml"

    @contextmanager
    def claimed(self) -> Iterator[Path | None]:
        """Hold the folder, and give the checkpoint of an unfinished run of the same kind, if there is one."""
        if len(set(gather(self.identity))) > 1:
            raise InputError(
                "The ranks differ in settings, labels or images. Give all the same command and data."
            )
        with ExitStack() as stack:
            checkpoint = None if world().rank else stack.enter_context(self._held())
            content = from_first(
                lambda: checkpoint.read_bytes() if checkpoint and world().world_size > 1 else b""
            )
            if content and world().rank:  # Another machine may not see the folder.
                checkpoint = Path(stack.enter_context(tempfile.TemporaryDirectory())) / self._checkpoint.name
                checkpoint.write_bytes(content)
            yield checkpoint

    @contextmanager
    def _held(self) -> Iterator[Path | None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is training into {self.folder}. Choose another output=.") from None
        with lock:
            self._make_room()
            try:
                yield self._sound_checkpoint()
            except DivergedError:
                self._checkpoint.unlink(missing_ok=True)  # Resuming would only diverge again.
                raise
            stamp = {"format_version": FORMAT_VERSION, "identity": self.identity}
            record = OmegaConf.to_yaml(stamp) + OmegaConf.to_yaml(self.cfg, resolve=True)
            write_whole(self._record, record.encode())
            note_written(self.folder / DESCRIPTION)
            self._checkpoint.unlink(missing_ok=True)

    def _sound_checkpoint(self) -> Path | None:
        if not self._checkpoint.exists():
            return None
        try:
            with zipfile.ZipFile(self._checkpoint) as archive:  # torch itself compares no checksums.
                if archive.testzip() is None:
                    torch.load(self._checkpoint, "cpu", weights_only=True)
                    return self._checkpoint
        except Exception:  # A damaged archive raises nearly every type.
            pass
        raise DamageError(f"{self._checkpoint} is damaged. Delete it, and the same command starts afresh.")

    def _finished_run(self) -> str | None:
        """The identity of the run that made the model here."""
        if not self._record.exists() or self.cfg.overwrite is True:
            return None
        try:
            return yaml.safe_load(self._record.read_bytes())["identity"]
        except (yaml.YAMLError, LookupError, TypeError):
            raise DamageError(
                f"{self._record} is damaged, so it cannot say which run made the model beside it. The model "
                "does not need it. Choose another output=, or pass overwrite=true."
            ) from None

    def _make_room(self) -> None:
        others = [path for path in self.folder.glob("run-*.ckpt") if path != self._checkpoint]
        finished = self._finished_run()
        other_model = (self.folder / DESCRIPTION).exists() and finished != self.identity
        # A checkpoint of this run shows that the folder was already given to it.
        if (others or other_model) and self.cfg.overwrite is not True and not self._checkpoint.exists():
            held = "a model" if other_model else "an unfinished run"
            raise InputError(
                f"{self.folder} holds {held} with other settings, labels or code. "
                "Choose another output=, or pass overwrite=true."
            )
        if finished and not self._checkpoint.exists() and _may_be_edited(self.folder / DESCRIPTION):
            raise InputError(
                f"{self.folder / DESCRIPTION} may have been edited since this run wrote it. Choose another "
                "output=, or pass overwrite=true."
            )
        for path in others:
            path.unlink()

    def checkpointer(self) -> Checkpoint:
        return _EveryEpoch(self._checkpoint)


def _may_be_edited(path: Path) -> bool:
    return path.exists() and not is_as_written(path)


class _EveryEpoch(Checkpoint):
    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


class WholeCheckpoints(TorchCheckpointIO):
    """A kill leaves the last checkpoint and nothing else, and a full disk is blamed on the right file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, content := io.BytesIO())  # Given a file, torch would hide an OSError.
        with replacing(Path(path)) as file:
            file.write(content.getbuffer())


class EpochLines(Callback):
    """Progress as one line an epoch, or for every few if they are many."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        epochs = trainer.max_epochs or 1
        if (epochs - trainer.current_epoch - 1) % math.ceil(epochs / MOST_LINES):
            return
        shown = ", ".join(f"{name} {value:.3f}" for name, value in trainer.progress_bar_metrics.items())
        module.print(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}: {shown}", flush=True)


def _identity(cfg: DictConfig, dataset: Dataset, start: str | None) -> str:
    """A digest of all that decides the weights. Where the images lie does not."""
    file_sizes = [os.path.getsize(path) if os.path.isfile(path) else -1 for path in dataset.paths]  # noqa: PTH113, PTH202
    described = (
        OmegaConf.to_yaml(cfg.model, resolve=True),
        {key: value for key, value in cfg.trainer.items() if key not in OUTWARD},
        OmegaConf.to_yaml(cfg.callbacks, resolve=True),
        start,
        dataset.digests() if isinstance(dataset, FeatureSet) else None,
        cfg.seed,
        dataset.classes,
        list(dataset.names),
        file_sizes,
    )
    digest = hashlib.sha256(repr(described).encode())
    for array in (dataset.labels, *(vars(dataset.boxes).values() if dataset.boxes else ())):
        digest.update(array.tobytes())
    # An edited loss of one's own must neither resume nor replace the run of the old one.
    for module in re.findall(r"_target_: ([\w.]+)\.", described[0]):
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and not f"{module}.".startswith(LIBRARIES):
            digest.update(Path(file).read_bytes())
    return f"run-{digest.hexdigest()[:16]}"
