"""Which images each epoch trains on, and at what rate.

The first cycle leaves some images out, to validate on and to calibrate with. A short second cycle then
takes them in, several times an epoch, so that no label is wasted.
"""

import math
from dataclasses import dataclass

import numpy as np

from retrieval.data.splits import hold_out
from retrieval.errors import InputError

MOST_HELD = 2000
WARM_UP = 0.1


@dataclass(frozen=True)
class FitSettings:
    """`model.fit` in a config; configs/model/base.yaml explains each."""

    epochs: int
    least_steps: int
    batch_size: int
    learning_rate: float
    backbone_rate: float
    weight_decay: float
    hold_out: float
    final_epochs: int
    final_rate: float
    held_repeats: int

    def __post_init__(self) -> None:
        least = {"epochs": 1, "batch_size": 2, "held_repeats": 1}
        for name, value in vars(self).items():
            if not value >= least.get(name, 0):
                raise InputError(f"model.fit.{name} must be at least {least.get(name, 0)}, not {value}.")


class Schedule:
    def __init__(self, settings: FitSettings, labels: np.ndarray, seed: int) -> None:
        self.settings = settings
        self.kept, self.held = hold_out(labels, min(settings.hold_out, MOST_HELD / len(labels)), seed)
        if len(self.kept) < 2:
            self.kept, self.held = np.arange(len(labels)), self.held[:0]
        steps = max(1, len(self.kept) // settings.batch_size)
        stretch = max(1, settings.least_steps / (steps * settings.epochs))
        self.first_epochs = math.ceil(settings.epochs * stretch)
        self.final_epochs = math.ceil(settings.final_epochs * stretch) if len(self.held) else 0
        self.epochs = self.first_epochs + self.final_epochs

    def rows_of(self, epoch: int) -> np.ndarray:
        repeats = 0 if epoch < self.first_epochs else self.settings.held_repeats
        return np.concatenate([self.kept, np.tile(self.held, repeats)])

    def rate_factor(self, epochs_done: float) -> float:
        """A warm-up and a cosine decay in each cycle."""
        if epochs_done < self.first_epochs:
            peak, progress = 1.0, epochs_done / self.first_epochs
        else:
            peak, progress = self.settings.final_rate, (epochs_done - self.first_epochs) / self.final_epochs
        return peak * min(
            progress / WARM_UP, (1 + math.cos(math.pi * max(0, progress - WARM_UP) / (1 - WARM_UP))) / 2
        )
