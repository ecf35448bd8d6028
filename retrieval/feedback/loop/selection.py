"""Choosing items by their scores."""

import numpy as np
import torch
from torch import Tensor

from retrieval.feedback.learning.learner import Scored
from retrieval.feedback.vectors import absent
from retrieval.index.topk import least


def highest(scored: Scored, values: Tensor, k: int, excluded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The k scored rows with the highest `values`, outside `excluded`, and those values. Ties go by row."""
    places, found = least(-values, k + len(excluded) if k else 0)
    order = found.argsort(kind="stable")
    rows = places[order] if scored.rows is None else scored.rows[places[order]]
    allowed = absent(rows, excluded)
    return rows[allowed][:k], -found[order][allowed][:k]


def diverse(merits: np.ndarray, likeness: Tensor, k: int, diversity: float) -> list[int]:
    """Greedily, the k candidates of most merit that are unlike those chosen before them."""
    lengths = likeness.diagonal().clamp(min=torch.finfo(likeness.dtype).tiny).sqrt()
    cosines = (likeness / lengths / lengths[:, None]).cpu().numpy()
    chosen: list[int] = []
    nearest = np.zeros(len(merits))
    for _ in range(min(k, len(merits))):
        chosen.append(int((merits - diversity * nearest).argmax()))
        nearest = np.maximum(nearest, cosines[chosen[-1]])
        nearest[chosen[-1]] = np.inf
    return chosen
