"""Geodesic proposals with nothing learned."""

import torch
from torch import Tensor

from retrieval.models.proposals.boxes import areas, take
from retrieval.models.proposals.geodesic import Candidates, distances_to, edge_weights, level_sets
from retrieval.models.proposals.kernels import FAR
from retrieval.models.proposals.pixels import gradients
from retrieval.models.proposals.superpixels import Superpixels, far_ends, oversegment, touching_sides

SEEDS, MANY_SEEDS = 48, 160
LEVELS = 10
CONTRAST = 1.5  # the multiple of an image's mean contrast at which boundary strength reaches 1 - 1/e
AREA_POWER = 1.25
SOFT_NMS = (0.5, 0.85)
WHOLE_IMAGE = 0.5  # its score, as a share of the best


def heuristic_candidates(pixels: Tensor, many: bool) -> Candidates:
    """Each seed is a foreground of its own, set against each of the standard backgrounds."""
    superpixels = oversegment(pixels, gradients(pixels))
    weights = edge_weights(contrast_boundaries(superpixels), superpixels)
    everything = torch.diag_embed(superpixels.areas > 0)
    between = distances_to(everything, weights)
    seeds = farthest_seeds(between, MANY_SEEDS if many else SEEDS)
    background = distances_to(backgrounds(superpixels), weights).mT
    signed = take(between, seeds)[:, :, None] - background[:, None]
    levels = level_sets(signed.flatten(1, 2), superpixels.bounds, LEVELS)
    # Large sets have many ways to grow, so the same stability says more of them.
    scores = levels.stability * areas(levels.boxes) ** AREA_POWER
    return Candidates(levels.boxes, scores, levels, superpixels, seeds)


def contrast_boundaries(superpixels: Superpixels) -> Tensor:
    """Boundary strength in [0, 1), from colour difference and gradient, relative to the image's mean."""
    colours = superpixels.colours
    across = take(colours, far_ends(colours.device).expand(len(colours), -1, -1))
    present = superpixels.border_lengths > 0
    difference = (across - colours[:, :, None]).norm(dim=-1)
    contrast = (difference + superpixels.border_gradients / 4) * present
    mean = contrast.sum((1, 2), keepdim=True) / present.sum((1, 2), keepdim=True)
    return 1 - torch.exp(-contrast / (CONTRAST * mean + 1))


def farthest_seeds(between: Tensor, count: int) -> Tensor:
    """The geodesic centre, then always the superpixel farthest from all seeds so far.

    Distances (batch, superpixels, superpixels) give seeds (batch, count).
    """
    between = torch.where(between < FAR, between, -1)
    reach = between.amax(2)
    seeds = [reach.masked_fill(reach <= 0, FAR).argmin(1)]
    nearest = torch.full_like(reach, FAR)
    images = torch.arange(len(between), device=between.device)
    for _ in range(count - 1):
        nearest = torch.minimum(nearest, between[images, seeds[-1]])
        seeds.append(nearest.argmax(1))
    return torch.stack(seeds, 1)


def backgrounds(superpixels: Superpixels) -> Tensor:
    """Nothing, the border, all but its bottom, its top, and its two sides: (batch, superpixels, 5)."""
    left, top, right, bottom = touching_sides(superpixels).unbind(-1)
    sides = left | right
    return torch.stack([torch.zeros_like(top), sides | top | bottom, sides | top, top, sides], -1)
