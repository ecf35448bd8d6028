"""Triplet losses: max(0, 1 - |f(I) - f(I-)|² + |f(I) - f(I+)|²), over every triplet of a batch."""

import torch
from torch import Tensor


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """(..., m, width) and (..., n, width) give (..., m, n)."""
    return (
        first.square().sum(-1)[..., :, None] + second.square().sum(-1)[..., None, :] - 2 * first @ second.mT
    )


def weighted_hinge(to_positives: Tensor, to_negatives: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean hinge of (..., p) and (..., n) squared distances, with (..., p, n) weights."""
    hinge = (1 + to_positives[..., :, None] - to_negatives[..., None, :]).relu()
    return (hinge * weights).sum() / weights.sum().clamp(min=1)


def category_triplet_loss(codes: Tensor, labels: Tensor, most_labels: int | None = None) -> Tensor:
    """The mean of one loss for each class, in which I and I+ have the class and I- does not.

    (batch, classes, bits) and (batch, classes). `most_labels` bounds the labels of an image. Without it the
    labels are counted, which on a GPU means waiting for them.
    """
    by_class, members = codes.transpose(0, 1), labels.T
    count = int(labels.sum()) if most_labels is None else len(labels) * most_labels
    entries = members.flatten().argsort(descending=True, stable=True)[:count]
    label, anchor = entries // len(labels), entries % len(labels)
    distances = squared_distances(by_class, by_class)[label, anchor]
    positives = members[label].scatter(1, anchor[:, None], 0) * members[label, anchor, None]
    size = members.sum(1)[label]
    triplets_of_class = (size * (size - 1) * (len(labels) - size)).clamp(min=1)
    weights = (positives / triplets_of_class[:, None])[:, :, None] * (1 - members[label])[:, None, :]
    return weighted_hinge(distances, distances, weights)


def semantic_triplet_loss(codes: Tensor, labels: Tensor) -> Tensor:
    """Triplets weighted by 2^shared(I, I+) - 2^shared(I, I-): (batch, bits) and (batch, classes)."""
    gains = (labels @ labels.T).clamp(max=30).exp2()
    others = 1 - torch.eye(len(codes), device=codes.device)
    weights = (gains[:, :, None] - gains[:, None, :]).relu() * others[:, :, None] * others[:, None, :]
    distances = squared_distances(codes, codes)
    return weighted_hinge(distances, distances, weights)
