"""Losses on an image's labels."""

from torch import Tensor
from torch.nn import functional


def softmax_label_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of softmax(scores) against y / |y|. An image with no labels adds nothing."""
    return functional.cross_entropy(scores.float(), labels / labels.sum(1, keepdim=True).clamp(min=1))


def sigmoid_label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy, summed over classes so that other terms keep their weight as classes grow."""
    return functional.binary_cross_entropy_with_logits(logits.float(), labels, reduction="sum") / len(labels)
