"""Proposals for one photograph, as NumPy arrays in its own pixels."""

import numpy as np
import torch

from retrieval.models.proposals.proposer import Proposer


def propose(image: np.ndarray, n: int = 100, method: str = "heuristic") -> np.ndarray:
    """Up to `n` boxes x0, y0, x1, y1 in pixels, best first."""
    boxes, valid = Proposer(n, method)(torch.tensor(image)[None].permute(0, 3, 1, 2))
    return boxes[valid].numpy() * np.array(image.shape[1::-1] * 2, np.float32)
