"""A training run: wires the data, the network and the trainer, and writes the model."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from retrieval.common.checks import whole_number
from retrieval.common.devices import choose_device, has_fast_bfloat16, is_out_of_memory, on_best_device
from retrieval.common.ranks import World, from_first, own_device, world
from retrieval.common.targets import bound, built
from retrieval.data.augment import Transform, augment
from retrieval.data.batching.batches import Batcher, Resident
from retrieval.data.batching.data_module import TrainingData
from retrieval.data.dataset import Dataset
from retrieval.data.features import FeatureSet
from retrieval.data.from_torch import from_torch
from retrieval.data.presets import configured_splits
from retrieval.errors import InputError, first_line
from retrieval.models.module import HashingModule
from retrieval.models.network.backbone import GivenFeatures
from retrieval.models.network.head import Features
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.cache import FeatureCache, Known
from retrieval.models.ranking import load_ranking
from retrieval.models.schedule import FitSettings, Schedule
from retrieval.models.trained import Model
from retrieval.settings import packaged
from retrieval.training.checks import check_effects, check_keys
from retrieval.training.launching import copy_from_first, device_group, launched
from retrieval.training.reading import check_labels, read_once
from retrieval.training.run_folder import EpochLines, RunFolder, WholeCheckpoints
from retrieval.training.warm_start import check_held_out, check_start, copy_backbone, copy_head

log = logging.getLogger(__name__)


def train(cfg: DictConfig, dataset: Any = None) -> Model:
    """Train as configs/train.yaml says, on `dataset` or else on `cfg.data`, and save to `cfg.output`.

    `dataset` may also be a torch Dataset of (picture or vector, label) pairs.
    With several ranks, all of them must call it, and all get the model.
    """
    check_keys(cfg)
    devices, nodes = (whole_number(f"trainer.{key}", cfg.trainer[key], 1) for key in ("devices", "num_nodes"))
    with launched(devices, nodes, cfg.device) as here:
        name = own_device(cfg.device)
        if here.world_size > 1:  # One rank cannot leave its GPU without the others.
            name = str(choose_device(name))
        # On the CPU, a run goes on from the checkpoint that it wrote on the GPU.
        model = on_best_device(name, partial(_train, cfg, dataset, here))
    model.keeps_device = cfg.device is not None
    return model


def _train(cfg: DictConfig, dataset: Any, here: World, device: torch.device) -> Model:
    settings: Any = OmegaConf.to_container(cfg.model, resolve=True, throw_on_missing=True)
    fit: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(FitSettings), cfg.model.fit))
    if dataset is not None and cfg.tune:
        raise InputError("tune=true divides the data of the config. Divide a dataset of your own yourself.")
    dataset = configured_splits(cfg).train if dataset is None else dataset
    dataset = dataset if isinstance(dataset, Dataset) else from_torch(dataset)
    if isinstance(dataset, FeatureSet):
        if settings["finetune"] or settings["backbone"] != packaged("model/backbone/convnext_tiny"):
            raise InputError(
                "Features need no backbone. Leave out model.finetune and the backbone's options."
            )
        settings["backbone"] = {
            "architecture": GivenFeatures.NAME,
            "width": dataset.features.shape[1],
            "pretrained": False,
        }
    if not settings["use_boxes"]:
        dataset = replace(dataset, boxes=None)
    check_labels(dataset)
    whole_number("workers", cfg.workers, least=0)
    start = None if cfg.warm_start is None else Model.load(str(cfg.warm_start), "cpu", cfg.trust_code)
    with _blaming("seed"):
        seed_everything(whole_number("seed", cfg.seed, least=0), verbose=False)
    with _blaming("model"):
        network = Network(settings | {"seed": cfg.seed}, len(dataset.classes)).to(device)
        check_effects(network)
        network.attach_losses(2)  # A wrong loss is refused before the cache is filled.
        shape = bound(settings["schedule"], "model.schedule", "progress")
        transform = bound(settings["transforms"], "model.transforms", "pixels", "boxes", "side", "rng")
        built(settings["optimizer"], "model.optimizer", params=[{"params": list(network.head.parameters())}])
    if start:
        check_start(network, start)
        copy_backbone(network, start)
    run = RunFolder(cfg, dataset, start.fingerprint if start else None)
    with run.claimed() as checkpoint, _quiet_lightning():
        cache = None
        if cfg.cache and not settings["finetune"] and not isinstance(dataset, FeatureSet):
            cache = FeatureCache(network.backbone, network.proposer, network.head.reads)
        dataset, known = read_once(dataset, cache, device)
        network.attach_losses(len(dataset))
        seen = np.array([image.digest in start.trained_on for image in known]) if start and known else None
        schedule = Schedule(fit, dataset.labels, cfg.seed, shape, seen)
        check_held_out(schedule.held, seen)
        if (images := min(fit.batch_size, len(schedule.kept))) < here.world_size:
            raise InputError(
                f"A batch of {images} images cannot be shared among {here.world_size} processes. "
                "Start fewer, or raise model.fit.batch_size, which counts the images of all of them."
            )
        source = batch_source(
            dataset, known, network, cache, int(cfg.memory_gb * 1e9 / here.local_world_size), transform
        )
        data = TrainingData(
            source,
            schedule.rows_of,
            schedule.held,
            fit.batch_size,
            settings["finetune"],
            cfg.workers,
            cfg.seed,
            here,
            device.type == "cuda",
        )
        group = device_group(device) if here.world_size > 1 else None
        module = HashingModule(network, schedule, dataset.labels, cfg.seed, group).to(device)
        with _blaming("trainer"):
            trainer = _trainer(cfg, run, module)
        log.info(
            "%s %s on %d images of %d classes, for %d epochs%s",
            *(
                "Resuming" if checkpoint else "Training",
                settings["name"],
                *dataset.labels.shape,
                schedule.epochs,
                f", in {here.world_size} processes" if here.world_size > 1 else "",
            ),
        )
        module.prepare(data)
        if start:
            copy_head(network, dataset.classes, start)
        copy_from_first(network.head)
        with _explaining_stops(trainer, run.folder):
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        network.detach_losses()
        digests = {*(image.digest for image in known), *(start.trained_on if start else ())}
        log.info("Calibrating and fitting the codes")
        model = _finish(module.to(device), data, dataset.classes, digests, run.folder)
    log.info("The model is in %s", run.folder)
    return model


def _finish(
    module: HashingModule, data: TrainingData, classes: list[str], digests: set[str], folder: Path
) -> Model:
    """The first rank fits the codes and saves the model, and the others copy what it has made."""
    network = module.network

    def finish() -> tuple[dict[str, np.ndarray], str]:
        model = Model(network, classes, module.finish(data), digests)
        model.save(folder)
        return model.ranking.arrays(), model.fingerprint

    ranking, fingerprint = from_first(finish)
    copy_from_first(network.head)
    model = Model(network.requires_grad_(False), classes, load_ranking(ranking), digests)
    model.folder, model.fingerprint = folder, fingerprint
    return model


def batch_source(
    dataset: Dataset,
    known: list[Known],
    network: Network,
    cache: FeatureCache | None,
    memory: int,
    transform: Transform = augment,
) -> Batcher | Resident:
    """Cached features stay on the device if they fit: in half of a GPU's free memory, or else in `memory`."""
    recall: Any = partial(_recall, cache, [image.digest for image in known]) if cache else None
    if isinstance(dataset, FeatureSet):
        recall = lambda rows: Features.of_pooled(torch.from_numpy(dataset.features[list(rows)]))  # noqa: E731
    batcher = Batcher(
        dataset, np.array([image.size for image in known]), network.backbone.side, recall, transform
    )
    if recall is None:
        return batcher
    device, room = network.backbone.mean.device, memory
    if device.type == "cuda":
        torch.cuda.empty_cache()  # What filling the cache took is free again.
        room = torch.cuda.mem_get_info(device)[0] // 2
    if cache is None or Resident.size(batcher) <= room:
        return Resident(batcher, device)
    cache.room = memory
    return batcher


def _recall(cache: FeatureCache, digests: list[str], rows: Sequence[int]) -> Features:
    """Not a closure, which could not be sent to a loader's workers."""
    return cache.read([digests[row] for row in rows])


def _trainer(cfg: DictConfig, run: RunFolder, module: HashingModule) -> Trainer:
    schedule, device = module.schedule, module.device
    options: Any = OmegaConf.to_container(cfg.trainer, resolve=True)
    del options["devices"], options["num_nodes"]  # The ranks are running by now, each with one device.
    if options["precision"] == "auto":
        options["precision"] = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
    # Only the first rank reports. A bar that redraws itself is noise in a file or a pipe.
    is_first, in_lines = world().rank == 0, options["enable_progress_bar"] and not sys.stdout.isatty()
    options["enable_progress_bar"] &= is_first and not in_lines
    loggers = [_logger(str(name), config, run.folder) for name, config in cfg.logger.items() if is_first]
    for logger in loggers:
        _ = logger.version  # Those that share a folder choose their version before any has made it.
    own = [run.checkpointer(), *([EpochLines()] if in_lines else [])] if is_first else []
    return Trainer(
        accelerator=device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        max_epochs=schedule.epochs,
        logger=loggers or False,
        enable_checkpointing=is_first,
        callbacks=[*own, *(built(config, f"callbacks.{name}") for name, config in cfg.callbacks.items())],
        plugins=[WholeCheckpoints(), LightningEnvironment()],  # Otherwise it would read SLURM's variables.
        reload_dataloaders_every_n_epochs=1,
        limit_val_batches=1.0 if len(schedule.held) else 0,
        num_sanity_val_steps=0,
        enable_model_summary=False,
        **options,
    )


def _logger(name: str, config: Any, folder: Path) -> Any:
    return built(
        {**config, **({"save_dir": folder} if config.get("save_dir", "") is None else {})}, f"logger.{name}"
    )


@contextmanager
def _explaining_stops(trainer: Trainer, folder: Path) -> Iterator[None]:
    """Lightning answers Ctrl-C by exiting in silence, and its loggers name no file when the disk is full."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)  # Lightning leaves Ctrl-C ignored.
        log.warning("Stopped in epoch %d. The same command resumes the run.", trainer.current_epoch + 1)
        raise KeyboardInterrupt from None
    except OSError as error:
        error.filename = error.filename or str(folder / "logs")
        raise


@contextmanager
def _blaming(group: str) -> Iterator[None]:
    """What a constructor rejects here is a value that the user typed."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"A setting of `{group}` is wrong: {first_line(error)}.") from error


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
