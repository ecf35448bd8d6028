"""Smooth average precision and NDCG of a Hamming ranking, after He et al.'s tie-aware hashing."""

import torch
from torch import Tensor


def smooth_hamming_ranking(
    queries: Tensor, items: Tensor, relevance: Tensor, gains: Tensor
) -> tuple[Tensor, Tensor]:
    """Each query's AP and DCG, from histograms over distance into which an item falls between two bins.

    (queries, bits) and (items, bits) codes in [-1, 1]; `relevance` and `gains` are (queries, items), and may
    be expectations. Both results are (queries,).
    """
    bits = queries.shape[1]
    distances = ((bits - queries @ items.T) / 2).clamp(0, bits)
    lower = distances.detach().long()
    upper_share = distances - lower

    def histogram(weights: Tensor) -> Tensor:
        empty = weights.new_zeros(len(queries), bits + 2)
        moved = empty.scatter_add(1, lower, weights * upper_share)
        return empty.scatter_add(1, lower, weights) - moved + moved.roll(1, 1)

    counts, hits = histogram(torch.ones_like(relevance)), histogram(relevance)
    middle_ranks = counts.cumsum(1) - counts / 2 + 0.5
    precisions = (hits.cumsum(1) - hits / 2 + 0.5) / middle_ranks
    average_precision = (hits * precisions).sum(1) / relevance.sum(1).clamp(min=1)
    return average_precision, (histogram(gains) / (1 + middle_ranks).log2()).sum(1)
