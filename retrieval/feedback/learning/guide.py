"""A second learner beside the SVM, which knows more of the items than their vectors, and may know words."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from retrieval.common.transfers import moved
from retrieval.feedback.learning.chance import LOGITS_PER_MARGIN

SVM_SHARE = 0.3
HALF_WAY = 10  # labels, at which the SVM has half of its share beside words


class Guide(Protocol):
    @property
    def saved_by_pool(self) -> int:
        """How many more values the logits of every item read on the host than `best` does."""

    def fit(self, text: str | None, rows: np.ndarray, relevant: np.ndarray) -> Any:
        """A model of these words and labels."""

    def logits(self, model: Any, rows: np.ndarray | None, /) -> np.ndarray: ...

    def estimates(self, model: Any, /) -> np.ndarray:
        """Of every item's logit, many times as quickly."""

    def best(self, model: Any, k: int, /) -> np.ndarray:
        """The rising rows of about the k highest logits."""


class Guidance(NamedTuple):
    guide: Guide
    model: Any
    svm_share: float
    offset: float = 0.0  # of the blended score

    @classmethod
    def fit(cls, guide: Guide, text: str | None, rows: np.ndarray, relevant: np.ndarray) -> "Guidance":
        share = SVM_SHARE if text is None else SVM_SHARE * len(rows) / (len(rows) + HALF_WAY)
        return cls(guide, guide.fit(text, rows, relevant), share if relevant.any() else 0.0)

    def blend(self, scores: Tensor, rows: np.ndarray | None) -> Tensor:
        """With the SVM's `scores` of these rows, or of all."""
        own = self.guide.logits(self.model, rows) * ((1 - self.svm_share) / LOGITS_PER_MARGIN) + self.offset
        return moved(own, scores.device).to(scores.dtype).add_(scores, alpha=self.svm_share)
