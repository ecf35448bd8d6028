"""The base of heads that give a sigmoid for each class."""

import torch
from torch import Tensor

from retrieval.models.network.calibration import Calibration, as_if_unseen, best_threshold
from retrieval.models.network.head import Evidence, Head, Shape

UNSEEN_COPIES_OF = 12_000  # About this many simulated images are enough to fit codes to.


class CalibratedHead(Head):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.calibration = Calibration(shape.classes)

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.calibration(logits).sigmoid()

    def finish(self, evidence: Evidence, labels: Tensor, held_logits: Tensor, held_labels: Tensor) -> Tensor:
        super().finish(evidence, labels, held_logits, held_labels)
        if len(held_logits):
            self.calibration.fit(held_logits, held_labels)
        self.thresholds.fill_(best_threshold(self.probabilities(held_logits), held_labels))
        count = len(labels) * max(1, UNSEEN_COPIES_OF // len(labels))
        unseen = self.probabilities(as_if_unseen(evidence.logits, labels, held_logits, held_labels, count))
        self.fit_codes(evidence, labels, unseen)
        return torch.cat([self.probabilities(evidence.logits), unseen])

    def fit_codes(self, evidence: Evidence, labels: Tensor, unseen: Tensor) -> None:
        """Fit the coding layers. `unseen` holds the probabilities that new images like these would get."""
