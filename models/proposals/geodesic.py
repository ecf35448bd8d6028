"""Geodesic distances over the superpixel graph, and the level sets of their signed difference."""

from typing import NamedTuple

import torch
from torch import Tensor

from retrieval.models.proposals.kernels import FAR, INDEX_BITS, kernels_for
from retrieval.models.proposals.pixels import GRID, SIDE
from retrieval.models.proposals.superpixels import Superpixels

UNIT = 2000  # distances are whole numbers, with this many to a certain boundary


class LevelSets(NamedTuple):
    """Set s of an image comes from map s // (sets / maps). Its box holds from `low` up to `high`."""

    signed: Tensor  # (batch, maps, superpixels) int32
    boxes: Tensor  # (batch, sets, 4), as fractions
    low: Tensor  # (batch, sets) int32
    high: Tensor  # equal to `low` for a set that does not exist

    @property
    def stability(self) -> Tensor:
        return (self.high - self.low) / UNIT


class Candidates(NamedTuple):
    """What a method found, before duplicates are removed."""

    boxes: Tensor  # (batch, candidates, 4), as fractions
    scores: Tensor  # (batch, candidates), zero for one that does not exist
    levels: LevelSets
    superpixels: Superpixels
    seeds: Tensor  # (batch, seeds): superpixels, best first


def edge_weights(boundaries: Tensor, superpixels: Superpixels) -> Tensor:
    """p³ + 0.002 for each border's boundary strength p: (batch, superpixels, SLOTS)."""
    weights = ((boundaries**3 + 0.002) * UNIT).round().int()
    return weights.masked_fill_(superpixels.border_lengths == 0, FAR)


def distances_to(sets: Tensor, weights: Tensor) -> Tensor:
    """The geodesic distance to each of (batch, superpixels, sets) sets, in the same shape; FAR if empty."""
    return kernels_for(sets).shortest_paths(weights, sets, GRID)


def level_sets(signed: Tensor, bounds: Tensor, count: int) -> LevelSets:
    """The `count` sets of each (batch, maps, superpixels) signed distance whose boxes are most stable."""
    signed = signed.contiguous()
    numbers = torch.arange(signed.shape[-1], dtype=torch.int32, device=signed.device)
    keys = torch.add(numbers, signed, alpha=1 << INDEX_BITS)
    found = kernels_for(signed).stable_levels(keys, bounds, count).flatten(1, 2)
    return LevelSets(signed, found[..., :4] / SIDE, found[..., 4], found[..., 5])


def critical_sets(signed: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Cut each (..., superpixels) map at the widest gap between its sorted values in [low, high)."""
    values = signed.sort().values
    below = values[..., :-1]
    gaps = values.diff() * ((below >= low[..., None]) & (below < high[..., None]))
    return signed <= below.gather(-1, gaps.argmax(-1, keepdim=True))
