"""The figures of the held-out images while a model trains."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retrieval.common.precision import top_average_precision


def held_out_figures(logits: Tensor, codes: Tensor, labels: Tensor) -> dict[str, float]:
    """`map` ranks the images against each other: by Hamming distance, or with no codes by shared classes."""
    points = codes.sign() if codes.shape[1] else logits.sigmoid()
    others = ~torch.eye(len(labels), dtype=torch.bool)
    scores, relevant = (x[others].view(len(labels), -1) for x in (points @ points.T, labels @ labels.T))
    return {
        "held_out/loss": functional.binary_cross_entropy_with_logits(logits, labels).item(),
        "held_out/class_map": _mean_ap(logits.T.numpy(), labels.T.numpy() > 0),
        "held_out/map": _mean_ap(scores.numpy(), relevant.numpy() > 0),
    }


def _mean_ap(scores: np.ndarray, relevant: np.ndarray) -> float:
    order = np.random.default_rng(0).permutation(scores.shape[1])  # The data's order must not break ties.
    hits = np.take_along_axis(relevant[:, order], np.argsort(-scores[:, order], kind="stable"), 1)
    return float(np.mean([top_average_precision(row, row.sum(), len(row)) for row in hits if row.any()] or 0))
