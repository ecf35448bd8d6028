"""Fit the boundary and mask classifiers to instance masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from retrieval.models.proposals.boxes import iou, take
from retrieval.models.proposals.fitting.descent import minimise
from retrieval.models.proposals.fitting.examples import Example, mirrored
from retrieval.models.proposals.learned import LearnedProposals
from retrieval.models.proposals.pixels import GRID, resize
from retrieval.models.proposals.superpixels import far_ends

BATCH = 8
SEEDS_PER_IMAGE = 12
BOUNDARY_WEIGHT = 6.0  # borders between objects are rare, and missing one costs more than adding one


class Segmented(NamedTuple):
    """Images with the right answers for both classifiers; every field starts with (images,)."""

    looks: Tensor
    positions: Tensor
    border_lengths: Tensor
    border_gradients: Tensor
    boundaries: Tensor  # (superpixels, SLOTS): the chance that pixels on either side differ in object
    seeds: Tensor
    extents: Tensor
    members: Tensor  # (seeds, superpixels): the share of the superpixel in the seed's object
    weights: Tensor  # (seeds,): zero for a seed that found no object


def fit_segments(
    model: LearnedProposals, examples: Sequence[Example], steps: int, random: np.random.Generator
) -> None:
    views = [
        view
        for each in examples
        if each.instances is not None and len(each.boxes)
        for view in (each, mirrored(each))
    ]
    table = [torch.cat(column) for column in zip(*(_segmented(model, view) for view in views), strict=True)]

    def loss() -> Tensor:
        chosen = torch.from_numpy(random.integers(len(views), size=BATCH))
        batch = Segmented(*(column[chosen] for column in table))
        logits = model.boundaries(batch.looks, batch.border_lengths, batch.border_gradients)
        present = (batch.border_lengths > 0).float()
        boundary = F.binary_cross_entropy_with_logits(
            logits, batch.boundaries, present, pos_weight=torch.tensor(BOUNDARY_WEIGHT)
        )
        logits = model.masks(batch.looks, batch.positions, batch.seeds, batch.extents)
        weights = batch.weights / (batch.members.mean(2) + 0.02).sqrt()
        return boundary + F.binary_cross_entropy_with_logits(logits, batch.members, weights[..., None])

    minimise(loss, torch.nn.ModuleList([model.boundaries, model.masks]), steps, 1e-2, "Boundaries and masks")


@torch.no_grad()
def _segmented(model: LearnedProposals, example: Example) -> Segmented:
    assert example.instances is not None
    survey = model.survey(resize(example.pixels[None]))
    superpixels, owners = survey.superpixels, len(example.boxes) + 1
    pairs = superpixels.labels.flatten() * owners + example.instances.flatten()
    shares = pairs.bincount(minlength=GRID**2 * owners).view(1, -1, owners) / superpixels.areas[
        ..., None
    ].clamp(min=1)
    # Squaring sharpens the shares: a border inside a mixed patch is less of a boundary than they suggest.
    sharp = F.normalize(shares**2, p=1, dim=2)
    boundaries = 1 - (sharp[:, :, None] * take(sharp, far_ends(shares.device)[None])).sum(3)
    fit, objects = iou(survey.extents[0, :, None], example.boxes).max(1)
    picked = ((fit > 0.4) + torch.rand_like(fit)).topk(SEEDS_PER_IMAGE).indices
    return Segmented(
        survey.looks,
        superpixels.positions,
        superpixels.border_lengths,
        superpixels.border_gradients,
        boundaries.clamp(0, 1),
        survey.seeds[:, picked],
        survey.extents[:, picked],
        shares.mT[:, objects[picked] + 1],
        (fit[None, picked] > 0.4).float(),
    )
