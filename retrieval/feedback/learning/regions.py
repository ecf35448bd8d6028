"""Region vectors: an item is as relevant as its best region, learned from labels on whole items."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retrieval.common.transfers import block_on
from retrieval.errors import InputError
from retrieval.feedback.svm.dual import best_bias
from retrieval.feedback.svm.machine import fit_gram
from retrieval.feedback.vectors import Vectors

WITNESS_STEPS = 2
LARGEST_SHARE = 0.5
BLOCK = 128  # items whose regions are converted at once


class Regions:
    """(n, regions, d) vectors, with rows of zeros as padding. d need not be that of the items."""

    def __init__(self, regions: Any, count: int, device: torch.device) -> None:
        flat, self.shape = _flattened(regions, count)
        self.vectors = Vectors(flat, device)

    def add(self, regions: Any, count: int) -> None:
        flat, shape = _flattened(regions, count)
        if shape != self.shape:
            raise InputError(f"Each item's regions must have the shape {self.shape}, not {shape}.")
        self.vectors.add(flat)

    def take(self, rows: np.ndarray) -> Tensor:
        return self.vectors.take(rows).view(len(rows), *self.shape)


def _flattened(regions: Any, count: int) -> tuple[Any, tuple[int, ...]]:
    try:
        regions = regions if isinstance(regions, Tensor) else np.asarray(regions)
    except ValueError as error:
        raise InputError("Every item needs the same number of regions: pad with rows of zeros.") from error
    if regions.ndim != 3 or len(regions) != count:
        raise InputError(f"regions must have the shape ({count}, regions, d), not {tuple(regions.shape)}.")
    return regions.reshape(count, regions.shape[1] * regions.shape[2]), tuple(regions.shape[1:])


@dataclass(frozen=True)
class RegionModel:
    """A linear SVM on centred regions of unit length, which has a `share` in an item's score."""

    centre: Tensor
    direction: Tensor
    bias: float
    share: float

    def blend(self, scores: Tensor, regions: Regions, rows: np.ndarray) -> Tensor:
        """The whole-item `scores` of these rows, moved toward those of their best regions."""
        if regions.shape[1] != len(self.centre):
            raise InputError(f"Regions need {len(self.centre)} dimensions here, not {regions.shape[1]}.")
        block = block_on(self.centre.device, BLOCK)
        parts = [self.outputs(regions.take(some)) for some in np.split(rows, range(block, len(rows), block))]
        best = torch.cat(parts).to(scores.device) + self.bias
        return torch.where(best.isfinite(), scores.lerp(best, self.share), scores)

    def outputs(self, regions: Tensor) -> Tensor:
        return _scores(*_unit(regions, self.centre), self.direction).amax(1)


def fit_regions(regions: Tensor, signs: Tensor, costs: Tensor) -> RegionModel | None:
    """The model for these training items' regions, or None if it cannot rank items that it has not seen."""
    used = (costs > 0) & regions.flatten(1).any(1)
    regions, signs, costs = regions[used], signs[used], costs[used]
    if min((signs > 0).sum(), (signs < 0).sum()) < 2:
        return None
    centre = regions[regions.any(2)].mean(0)
    points, real = _unit(regions, centre)
    first_half = torch.where(signs > 0, (signs > 0).cumsum(0), (signs < 0).cumsum(0)) % 2 == 0
    ordered = 0.0  # the share of unseen pairs, one relevant and one not, that are in the right order
    for seen in (first_half, ~first_half):
        direction = _fit_direction(points[seen], real[seen], signs[seen], costs[seen])
        outputs, relevant = _scores(points[~seen], real[~seen], direction).amax(1), signs[~seen] > 0
        ordered += (outputs[relevant, None] > outputs[~relevant]).float().mean().item() / 2
    share = LARGEST_SHARE * min(1.0, (ordered - 0.7) / 0.15)
    if share <= 0:
        return None
    model = RegionModel(centre, _fit_direction(points, real, signs, costs), 0.0, share)
    return replace(
        model, bias=best_bias(_scores(points, real, model.direction).amax(1).double(), signs, costs)
    )


def _unit(regions: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    return torch.nn.functional.normalize(regions - centre, dim=2), regions.abs().amax(2) > 0


def _scores(points: Tensor, real: Tensor, direction: Tensor) -> Tensor:
    return (points @ direction).masked_fill(~real, -torch.inf)


def _fit_direction(points: Tensor, real: Tensor, signs: Tensor, costs: Tensor) -> Tensor:
    """Each item stands first for the mean of its regions, and then for its best-scoring one."""
    witnesses = torch.nn.functional.normalize((points * real[..., None]).sum(1))
    coefficients = None
    for _ in range(1 + WITNESS_STEPS):
        coefficients, _ = fit_gram(
            (witnesses @ witnesses.T).double(), signs, costs, coefficients, squared=True
        )
        direction = coefficients.float() @ witnesses
        witnesses = points.take_along_dim(_scores(points, real, direction).argmax(1)[:, None, None], 1)[:, 0]
    return direction
