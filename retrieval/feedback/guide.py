"""A second learner beside the SVM, which knows more of the items than their vectors, and may know words."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

LOGITS_PER_MARGIN = 3.0
LARGEST_SHARE, HALF_WAY = (
    0.5,
    15,
)  # The SVM's share grows with the labels, and is half its largest at so many.


class Guide(Protocol):
    @property
    def saved_by_pool(self) -> int:
        """How many more values the logits of every item read on the host than `best` does."""

    def fit(self, text: str | None, rows: np.ndarray, relevant: np.ndarray) -> Any:
        """A model of these words and labels."""

    def logits(self, model: Any, rows: np.ndarray | None, /) -> np.ndarray: ...

    def best(self, model: Any, k: int, /) -> np.ndarray:
        """The rising rows of about the k highest logits."""


class Guidance(NamedTuple):
    guide: Guide
    model: Any
    svm_share: float

    @classmethod
    def fit(cls, guide: Guide, text: str | None, rows: np.ndarray, relevant: np.ndarray) -> "Guidance":
        share = LARGEST_SHARE * len(rows) / (len(rows) + HALF_WAY) if relevant.any() else 0.0
        return cls(guide, guide.fit(text, rows, relevant), share)

    def blend(self, scores: Tensor, rows: np.ndarray | None) -> Tensor:
        """With the SVM's `scores` of these rows, or of all."""
        own = torch.from_numpy(self.guide.logits(self.model, rows)).to(scores) / LOGITS_PER_MARGIN
        return own.lerp(scores, self.svm_share)
