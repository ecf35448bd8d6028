"""Which images each epoch trains on, and at what rate.

The first cycle leaves some images out, to validate on and to calibrate with. A short second cycle then
takes them in, several times an epoch, so that no label is wasted.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from retrieval.data.splits import hold_out
from retrieval.errors import InputError

MOST_HELD = 2000
LEAST_STEPS = 400  # unless the epochs are given


def cosine(progress: float, warm_up: float = 0.1) -> float:
    """The share of the peak rate at some point, from 0 to 1, of a cycle."""
    return (
        progress / warm_up
        if progress < warm_up
        else (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2
    )


def steps(progress: float, at: Sequence[float] = (), factor: float = 0.1) -> float:
    return factor ** sum(progress >= point for point in at)


@dataclass(frozen=True)
class FitSettings:
    """`model.fit` in a config; configs/model/base.yaml explains each."""

    epochs: int | None
    least_steps: int | None
    batch_size: int
    learning_rate: float
    backbone_rate: float
    weight_decay: float
    hold_out: float
    final_epochs: int
    final_rate: float
    held_repeats: int
    usual_epochs: int = 20
    keep_best: bool = False

    def __post_init__(self) -> None:
        least = {"epochs": 1, "usual_epochs": 1, "batch_size": 2, "held_repeats": 1}
        for name, value in vars(self).items():
            if value is not None and not value >= least.get(name, 0):
                raise InputError(f"model.fit.{name} must be at least {least.get(name, 0)}, not {value}.")


class Schedule:
    def __init__(
        self,
        settings: FitSettings,
        labels: np.ndarray,
        seed: int,
        shape: Callable[[float], float] = cosine,
        seen: np.ndarray | None = None,
    ) -> None:
        """`seen` marks the images that the starting weights have met, which are last to be held out."""
        self.settings, self.shape = settings, shape
        self.kept, self.held = hold_out(labels, min(settings.hold_out, MOST_HELD / len(labels)), seed, seen)
        if len(self.kept) < 2:
            self.kept, self.held = np.arange(len(labels)), self.held[:0]
        if settings.keep_best and not len(self.held):
            raise InputError("model.fit.keep_best needs held-out images. Raise model.fit.hold_out.")
        epochs, batches = (
            settings.epochs or settings.usual_epochs,
            max(1, len(self.kept) // settings.batch_size),
        )
        least = (
            LEAST_STEPS * (settings.epochs is None) if settings.least_steps is None else settings.least_steps
        )
        stretch = max(1, least / (batches * epochs))
        self.first_epochs = math.ceil(epochs * stretch)
        self.final_epochs = math.ceil(settings.final_epochs * stretch) if len(self.held) else 0
        self.epochs = self.first_epochs + self.final_epochs

    def rows_of(self, epoch: int) -> np.ndarray:
        repeats = 0 if epoch < self.first_epochs else self.settings.held_repeats
        return np.concatenate([self.kept, np.tile(self.held, repeats)])

    def rate_factor(self, epochs_done: float) -> float:
        """Each cycle has the whole shape."""
        if epochs_done < self.first_epochs:
            peak, progress = 1.0, epochs_done / self.first_epochs
        else:
            peak, progress = self.settings.final_rate, (epochs_done - self.first_epochs) / self.final_epochs
        return peak * self.shape(progress)
