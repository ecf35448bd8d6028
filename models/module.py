"""The Lightning module: it runs the network on pixels, or its head on cached features, and trains it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning import LightningModule
from torch import Tensor, distributed

from retrieval.common import devices
from retrieval.common.ranks import gather, wait, world
from retrieval.common.targets import built
from retrieval.data.batching.batches import Batch
from retrieval.data.batching.data_module import TrainingData
from retrieval.errors import InputError
from retrieval.models.network.head import Evidence, Features
from retrieval.models.network.whole_network import Network
from retrieval.models.ranking import Ranking, SharedLabelRanking
from retrieval.models.schedule import Schedule
from retrieval.models.sharing import average_gradients, whole_batch
from retrieval.models.validation import held_out_figures

PREPARING_IMAGES = 256
FINISHING_IMAGES, FINISHING_ROWS = 20_000, 4_000_000  # The second bounds images x classes, and so memory.
READ_EVERY = 500  # Steps on cached features are so short that a GPU is seldom asked for their losses.
FUSED = "torch.optim.AdamW", "torch.optim.Adam"


class DivergedError(InputError):
    """The loss is no longer a number."""


class HashingModule(LightningModule):
    """With several ranks, `group` is the process group for tensors on its device."""

    held_logits: Tensor
    loss_sum: Tensor

    def __init__(
        self, network: Network, schedule: Schedule, labels: np.ndarray, seed: int, group: Any = None
    ) -> None:
        super().__init__()
        self.network, self.schedule, self.seed = network, schedule, seed
        self.labels, self.group = labels, group
        self.register_buffer("held_logits", torch.zeros(len(schedule.held), labels.shape[1]))
        self.register_buffer("loss_sum", torch.zeros(()), persistent=False)
        self.strict_loading = False  # Checkpoints leave out a frozen backbone.
        self._validated: list[
            tuple[int, Tensor]
        ] = []  # logits and codes, by their first row among the held-out
        self._has_held_logits = False
        self._best: dict[str, Any] = {}
        self._unread: dict[int, Tensor] = {}  # the terms of the losses to be logged, by step
        self._term_names: list[str] = []

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Lightning would leave Features to copy itself, which blocks."""
        return apply_to_collection(batch, Tensor, Tensor.to, device, non_blocking=True)

    def features_of(self, batch: Batch) -> Features:
        inputs = batch.inputs.to(self.device)
        return inputs if isinstance(inputs, Features) else self.network.extract(inputs)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Of the whole batch, on every rank."""
        head, targets = self.network.head, batch.targets._replace(epoch=self.current_epoch)
        predictions = head.predict(self.features_of(batch), targets)
        by_image = {name: x for name, x in targets._asdict().items() if isinstance(x, Tensor)}
        parts = whole_batch([*predictions.values(), *by_image.values()], batch.share, self.group)
        gathered: dict[str, Any] = dict(zip(by_image, parts[len(predictions) :], strict=True))
        return head.losses(dict(zip(predictions, parts, strict=False)), targets._replace(**gathered))

    def training_step(self, batch: Batch, index: int) -> Tensor:
        with self._own_randomness():
            terms = self.losses(batch)
        parts = torch.stack(list(terms.values())) * batch.share.fraction
        self.loss_sum += parts.detach().sum()
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.trainer.is_last_batch or (every and (self.global_step + 1) % every == 0):
            self._unread[self.global_step], self._term_names = self._total(parts), list(terms)
        may_wait = not (devices.is_accelerator(self.device) and isinstance(batch.inputs, Features))
        if (may_wait and self._unread) or self.trainer.is_last_batch or (index + 1) % READ_EVERY == 0:
            self._read_losses()
        return parts.sum() * world().world_size  # The ranks' gradients are averaged.

    def _read_losses(self) -> None:
        """Check and log what has gathered on the device, which means waiting for it."""
        self._check_finite(self._total(self.loss_sum).cpu())
        rows = torch.stack(list(self._unread.values())).tolist() if self._unread else []
        for step, values in zip(self._unread, rows, strict=True):
            terms = {f"loss/{name}": value for name, value in zip(self._term_names, values, strict=True)}
            for logger in self.loggers:
                logger.log_metrics({"epoch": self.current_epoch, "loss": sum(values), **terms}, step)
        if rows:
            self.log("loss", torch.tensor(sum(rows[-1])), prog_bar=True, logger=False, batch_size=1)
        self._unread.clear()

    def _total(self, values: Tensor) -> Tensor:
        """The sum over the ranks."""
        total = values.detach().clone()
        if world().world_size > 1:
            distributed.all_reduce(total, group=self.group)
        return total

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """The ranks keep one random state, which orders the images, but must not drop the same channels."""
        with torch.random.fork_rng(devices=[], enabled=world().world_size > 1):
            if world().world_size > 1:
                seed = np.random.SeedSequence([self.seed, self.global_step, world().rank]).generate_state(1)
                torch.default_generator.manual_seed(int(seed[0]))
                if self.device.type == "cuda":
                    torch.cuda.manual_seed(int(seed[0]))
            yield

    def validation_step(self, batch: Batch, index: int) -> None:
        # Once the held-out images are trained on, they say nothing about new ones.
        if not self._has_held_logits:
            head, features = self.network.head, self.features_of(batch)
            outputs = torch.cat(
                [head.evidence(features).logits.float(), head.training_codes(features).float()], 1
            )
            self._validated.append((index * self.schedule.settings.batch_size + batch.share.start, outputs))

    def on_validation_epoch_end(self) -> None:
        if self._validated:
            self.log_dict(self._score_held_out(), prog_bar=True)

    def _score_held_out(self) -> dict[str, float]:
        labels = torch.from_numpy(self.labels[self.schedule.held]).float()
        outputs = torch.zeros(len(labels), self._validated[0][1].shape[1])
        for shares in gather([(start, values.cpu()) for start, values in self._validated]):
            for start, values in shares:
                outputs[start : start + len(values)] = values
        self._validated.clear()
        logits, codes = outputs.tensor_split([labels.shape[1]], 1)
        self.held_logits.copy_(logits)
        figures = held_out_figures(logits, codes, labels)
        if self.schedule.settings.keep_best and figures["held_out/map"] > self._best.get("map", -1):
            state = {name: x.to("cpu", copy=True) for name, x in self.network.own_state().items()}
            self._best = {"map": figures["held_out/map"], "state": state, "logits": logits}
        return figures

    @torch.no_grad()
    def _end_first_cycle(self) -> None:
        """Calibration needs the held-out logits of the kept weights, however often Lightning validates."""
        if self._has_held_logits or not len(self.schedule.held):
            return
        self.eval()
        for index, batch in enumerate(self.trainer.datamodule.val_dataloader()):  # type: ignore[attr-defined]
            self.validation_step(batch, index)
        self._score_held_out()
        self.train()
        if self._best:
            self.network.load_own_state(self._best["state"])
            self.held_logits.copy_(self._best["logits"])
        self._has_held_logits, self._best = True, {}
        self.trainer.progress_bar_metrics.clear()  # Or the held-out figures would go on being shown.

    def on_train_end(self) -> None:
        self._end_first_cycle()  # A callback, or a limit on steps or time, may have cut it short.

    def on_after_backward(self) -> None:
        if world().world_size > 1:
            wait()  # Meeting on the host shows at once that a rank has gone, which NCCL does not.
            average_gradients(self, self.group)

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        done = self.current_epoch + (index + 0.5) / self.trainer.num_training_batches
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_rate"] * self.schedule.rate_factor(done)

    def on_train_epoch_end(self) -> None:
        self._check_finite(self._total(self.loss_sum).cpu())
        if self.current_epoch == self.schedule.first_epochs - 1:
            self._end_first_cycle()

    def _check_finite(self, value: Tensor) -> None:
        if not value.isfinite():
            raise DivergedError(
                f"The loss became NaN or infinite in epoch {self.current_epoch + 1}; no model was written. "
                f"Lower model.fit.learning_rate (now {self.schedule.settings.learning_rate:g})."
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.schedule.settings
        parts = (self.network.head, settings.learning_rate), (self.network.backbone, settings.backbone_rate)
        groups = [
            {
                "params": [p for p in part.parameters() if p.requires_grad and (p.ndim > 1) == decays],
                "lr": rate,
                "peak_rate": rate,
                "weight_decay": settings.weight_decay * decays,
            }
            for part, rate in parts
            for decays in (True, False)
        ]
        config = self.network.settings.get("optimizer", {"_target_": FUSED[0]})
        fused = {"fused": True} if config["_target_"] in FUSED and not self.trainer.gradient_clip_val else {}
        return built(fused | config, "model.optimizer", params=groups)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = {f"network.{name}": value for name, value in self.network.own_state().items()}
        checkpoint["state_dict"] = {**own, "held_logits": self.held_logits}
        checkpoint["random_state"] = torch.get_rng_state()
        checkpoint["held_out"] = self._has_held_logits, self._best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        torch.set_rng_state(checkpoint["random_state"])
        self._has_held_logits, self._best = checkpoint["held_out"]

    @torch.no_grad()
    def prepare(self, data: TrainingData) -> None:
        """Before training: give the head the statistics of its inputs."""
        rows = self._sample(self.schedule.kept, PREPARING_IMAGES)
        parts = [self.features_of(batch) for batch in data.batches(rows)]
        self.network.head.prepare(
            Features(*map(torch.cat, zip(*parts, strict=True))), self._labels(self.schedule.kept)
        )

    @torch.no_grad()
    def finish(self, data: TrainingData) -> Ranking:
        """After training, on one rank: calibrate, fit the coding layers, and make the default ranking."""
        torch.manual_seed(self.seed)
        head = self.eval().network.head
        count = min(FINISHING_IMAGES, FINISHING_ROWS // self.labels.shape[1])
        rows = self._sample(np.arange(len(self.labels)), count)
        parts = [head.evidence(self.features_of(batch)) for batch in data.batches(rows)]
        evidence = Evidence(*map(torch.cat, zip(*parts, strict=True)))
        del parts
        self._check_finite(evidence.logits.sum())  # The last step may have spoilt the weights.
        sample = head.finish(evidence, self._labels(rows), self.held_logits, self._labels(self.schedule.held))
        if not head.ranks_by_probability:
            return Ranking()
        return SharedLabelRanking.fit(sample.cpu().numpy(), head.shape.lengths[-1], self.seed)

    def _sample(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(rows)[:count]

    def _labels(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.labels[rows]).float().to(self.device)
