"""A training run: wires the data, the network and the trainer, and writes the model."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from retrieval.data.dataset import Dataset
from retrieval.data.images import ImageError, content_digest, read_square
from retrieval.data.module import Batcher, TrainingData
from retrieval.errors import InputError
from retrieval.models.batches import map_batches
from retrieval.models.cache import FeatureCache, Known
from retrieval.models.devices import choose_device, has_fast_bfloat16
from retrieval.models.module import HashingModule
from retrieval.models.network.head import Features
from retrieval.models.network.pipeline import Network
from retrieval.models.schedule import FitSettings, Schedule
from retrieval.models.trained import Model
from retrieval.runs import EpochLines, RunFolder
from retrieval.search.bits import whole_number

log = logging.getLogger(__name__)


def train(cfg: DictConfig, dataset: Dataset | None = None) -> Model:
    """Train as configs/train.yaml says, on `dataset` or else on `cfg.data`, and save to `cfg.output`."""
    settings: Any = OmegaConf.to_container(cfg.model, resolve=True, throw_on_missing=True)
    fit: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(FitSettings), cfg.model.fit))
    device = choose_device(cfg.device)
    dataset = instantiate(cfg.data).train if dataset is None else dataset
    if not settings["use_boxes"]:
        dataset = replace(dataset, boxes=None)
    _check_labels(dataset)
    whole_number("workers", cfg.workers, least=0)
    with _blaming("seed"):
        seed_everything(whole_number("seed", cfg.seed, least=0), verbose=False)
    with _blaming("model"):
        network = Network(settings, len(dataset.classes)).to(device)
    run = RunFolder(cfg, dataset)
    with run.claimed() as checkpoint, _quiet_lightning():
        cache = None
        if cfg.cache and not settings["finetune"]:
            cache = FeatureCache(
                network.backbone, network.proposer, network.head.reads, int(cfg.memory_gb * 1e9)
            )
        dataset, known = _read_once(dataset, cache, device)
        schedule = Schedule(fit, dataset.labels, cfg.seed)
        sizes = np.array([image.size for image in known])
        recall = _Recall(cache, [image.digest for image in known]) if cache else None
        batcher = Batcher(dataset, sizes, network.backbone.side, recall)
        data = TrainingData(
            batcher, schedule.rows_of, schedule.held, fit.batch_size, settings["finetune"], cfg.workers
        )
        module = HashingModule(network, schedule, dataset.labels, cfg.seed).to(device)
        with _blaming("trainer"):
            trainer = _trainer(cfg, run, schedule, device)
        log.info(
            "%s %s on %d images of %d classes, for %d epochs",
            *(
                "Resuming" if checkpoint else "Training",
                settings["name"],
                *dataset.labels.shape,
                schedule.epochs,
            ),
        )
        module.prepare(data)
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        log.info("Calibrating and fitting the codes")
        ranking = module.to(device).finish(data)
        model = Model(
            network.requires_grad_(False), dataset.classes, ranking, (image.digest for image in known)
        )
        model.save(run.folder)
    log.info("The model is in %s", run.folder)
    return model


class _Recall:
    """Cached features by row. A class, as loader workers cannot be sent a closure."""

    def __init__(self, cache: FeatureCache, digests: list[str]) -> None:
        self.cache, self.digests = cache, digests

    def __call__(self, rows: Sequence[int]) -> Features:
        return self.cache.read([self.digests[row] for row in rows])


def _check_labels(dataset: Dataset) -> None:
    if len(dataset) < 2 or not dataset.labels.any():
        raise InputError(
            f"Training needs two images or more, and a label; there are {len(dataset)} readable images "
            f"with {dataset.labels.sum()} labels. See what was read with `retrieval inspect`."
        )


def _read_once(
    dataset: Dataset, cache: FeatureCache | None, device: torch.device
) -> tuple[Dataset, list[Known]]:
    """Fill the cache, if there is one, and leave out the images that cannot be read."""

    def look_at(path: str) -> Known | ImageError:
        try:
            return Known(content_digest(path), read_square(path, 1)[1])
        except ImageError as error:
            return error

    def read(rows: slice) -> list[Known | ImageError]:
        return cache.fill(dataset.paths[rows]) if cache else list(map(look_at, dataset.paths[rows]))

    log.info("Reading %d images%s", len(dataset), " into the cache, unless they are there" if cache else "")
    results = [result for batch in map_batches(read, len(dataset), device, "Reading") for result in batch]
    for result in results:
        if isinstance(result, ImageError):
            log.warning("Skipped %s", result)
    dataset = dataset.subset(np.array([isinstance(result, Known) for result in results]))
    _check_labels(dataset)
    if absent := [
        name for name, found in zip(dataset.classes, dataset.labels.T, strict=True) if not found.any()
    ]:
        log.warning(
            "No training image has these %d classes, so the model cannot learn them: %s%s",
            *(len(absent), ", ".join(absent[:10]), ", ..." if len(absent) > 10 else ""),
        )
    return dataset, [result for result in results if isinstance(result, Known)]


def _trainer(cfg: DictConfig, run: RunFolder, schedule: Schedule, device: torch.device) -> Trainer:
    options: Any = OmegaConf.to_container(cfg.trainer, resolve=True)
    if options["precision"] == "auto":
        options["precision"] = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
    # A bar that redraws itself is noise in a file or a pipe.
    in_lines = options["enable_progress_bar"] and not sys.stdout.isatty()
    options["enable_progress_bar"] &= not in_lines
    table = CSVLogger(run.folder, "logs")
    return Trainer(
        accelerator=device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        max_epochs=schedule.epochs,
        logger=[table, TensorBoardLogger(run.folder, "logs", table.version, default_hp_metric=False)],
        callbacks=[run.checkpointer(), *([EpochLines()] if in_lines else [])],
        reload_dataloaders_every_n_epochs=1,
        limit_val_batches=1.0 if len(schedule.held) else 0,
        num_sanity_val_steps=0,
        enable_model_summary=False,
        **options,
    )


@contextmanager
def _blaming(group: str) -> Iterator[None]:
    """What a constructor rejects here is a value that the user typed."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        raise InputError(f"A setting of `{group}` is wrong: {str(error).partition(chr(10))[0]}") from error


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's advice on workers, logging intervals and frozen modules does not apply here."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"pytorch_lightning\.(loops|trainer|utilities)")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
