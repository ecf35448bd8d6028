"""From logits to probabilities that hold on unseen images, and the thresholds at which a class is found."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common.linalg import lbfgs

# Gaussian priors, as precisions, toward leaving the logits alone. A class's few held-out positives
# may move it only a little from the fit that all classes share.
SHARED_PRIOR = 2.0
CLASS_PRIOR = 8.0


class Calibration(nn.Module):
    """Platt scaling: one slope, and an offset for each class."""

    slope: Tensor
    offsets: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(classes))

    def forward(self, logits: Tensor) -> Tensor:
        return logits * self.slope + self.offsets

    def fit(self, logits: Tensor, labels: Tensor) -> None:
        """(images, classes) logits of held-out images, and their labels."""
        logits, labels = logits.cpu(), labels.cpu()  # The line search would wait for a GPU at every turn.

        def objective(values: Tensor) -> Tensor:
            shared, own = values[:2], values[2:]
            fitted = logits * shared[0].exp() + shared[1] + own
            loss = functional.binary_cross_entropy_with_logits(fitted, labels, reduction="sum")
            return loss + (SHARED_PRIOR * shared.square().sum() + CLASS_PRIOR * own.square().sum()) / 2

        found = lbfgs(objective, 2 + len(self.offsets), steps=60)
        self.slope.copy_(found[0].exp())
        self.offsets.copy_(found[1] + found[2:])


def best_threshold(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The threshold with the best F1, which for calibrated probabilities is half of that F1 (Lipton et al.).

    Going through F1's value is far steadier on a few hundred images than taking the best cut itself.
    """
    if not labels.any():
        return labels.new_tensor(0.5)
    hits = labels.flatten()[probabilities.flatten().argsort(descending=True)].cumsum(0)
    taken = torch.arange(1, len(hits) + 1, device=hits.device)
    return (hits / (taken + hits[-1])).max()


def as_if_unseen(
    logits: Tensor, labels: Tensor, held_logits: Tensor, held_labels: Tensor, count: int
) -> Tensor:
    """`count` copies of training images' logits, made as unsure as those of held-out images.

    A head is too sure of what it has memorised, and codes fitted to that fail on new images. Positives and
    negatives each keep their noisy order, and so the confusions between classes, but take the held-out
    values. Row i copies image i modulo their number.
    """
    rows = torch.arange(count, device=logits.device) % len(logits)
    noisy, labels = logits[rows] + 1.5 * torch.randn_like(logits[rows]), labels[rows]
    for value in (0, 1):
        chosen, held = labels == value, held_logits[held_labels == value].sort().values
        if len(held):
            order = noisy[chosen].argsort()
            quantiles = held[torch.arange(len(order), device=order.device) * len(held) // max(len(order), 1)]
            noisy[chosen] = torch.empty_like(quantiles).scatter(0, order, quantiles)
    return noisy
