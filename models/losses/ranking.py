"""Smooth average precision and NDCG of a Hamming ranking, after He et al.'s tie-aware hashing."""

import torch
from torch import Tensor


def smooth_hamming_ranking(
    distances: Tensor, bits: int, relevance: Tensor, gains: Tensor
) -> tuple[Tensor, Tensor]:
    """Each query's AP and DCG, from histograms over distance into which an item falls between two bins.

    `distances` (..., queries, items) are real, from 0 to `bits`. `relevance` and `gains` are
    (queries, items), and may be expectations. Both results are (..., queries).
    """
    distances = distances.clamp(0, bits)[..., None, :]
    lower = distances.detach().long()
    weights = torch.stack([torch.ones_like(relevance), relevance, gains], 1)
    moved = weights * (distances - lower)
    bins = moved.new_zeros(*moved.shape[:-1], bits + 2).scatter_add(
        -1, lower.expand_as(moved), weights - moved
    )
    bins = bins.scatter_add(-1, (lower + 1).expand_as(moved), moved)
    _, hits, gained = bins.unbind(-2)
    middle_ranks, middle_hits, _ = (bins.cumsum(-1) - bins / 2 + 0.5).unbind(-2)
    average_precision = (hits * middle_hits / middle_ranks).sum(-1) / relevance.sum(1).clamp(min=1)
    return average_precision, (gained / (1 + middle_ranks).log2()).sum(-1)
