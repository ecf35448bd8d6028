"""SLIC superpixels, and the graph of their borders."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from retrieval.models.proposals.kernels import STEPS, kernels_for
from retrieval.models.proposals.pixels import CELL, GRID, SIDE

COMPACTNESS = 12  # the squared colour difference that one squared pixel of distance is worth
ROUNDS = 3


class Superpixels(NamedTuple):
    """GRID² superpixels an image, of which a few may be empty. A border is stored at its earlier end."""

    labels: Tensor  # (batch, SIDE, SIDE) int32
    areas: Tensor  # (batch, superpixels), in pixels
    positions: Tensor  # (batch, superpixels, 2): mean x, y as fractions
    colours: Tensor  # (batch, superpixels, 3): mean opponent colour
    bounds: Tensor  # (batch, superpixels, 4) int32, in pixels
    border_lengths: Tensor  # (batch, superpixels, SLOTS), zero where there is no border
    border_gradients: Tensor  # (batch, superpixels, SLOTS): the mean gradient across the border


def oversegment(pixels: Tensor, gradients: Tensor) -> Superpixels:
    """Cluster the pixels of (batch, 3, SIDE, SIDE) images by position and colour, starting from a grid."""
    kernels = kernels_for(pixels)
    colours = opponent_colours(pixels)
    labels = _cells(pixels.device).expand(len(pixels), -1, -1)
    totals = kernels.summarise(labels, colours, CELL)
    centres = torch.zeros_like(totals[..., :5])
    for _ in range(ROUNDS):
        areas = totals[..., :1]
        means = (totals[..., 1:6] / areas).round()
        centres = torch.where(areas > 0, means, centres).int()
        labels = kernels.assign(colours, centres, CELL, COMPACTNESS)
        totals = kernels.summarise(labels, colours, CELL)
    means = totals[..., 1:6] / totals[..., :1].clamp(min=1)
    lengths, sums = kernels.borders(labels, gradients, CELL).unbind(-1)
    positions = (means[..., :2] + 0.5) / SIDE
    strengths = sums / (2 * lengths.clamp(min=1))
    return Superpixels(labels, totals[..., 0], positions, means[..., 2:], totals[..., 6:], lengths, strengths)


def opponent_colours(pixels: Tensor) -> Tensor:
    """Lightness, red less green, and yellow less blue: whole numbers, and far cheaper than Lab."""
    red, green, blue = pixels.to(torch.int16, memory_format=torch.contiguous_format).unbind(1)
    yellow = red + green
    return torch.stack([(yellow + green + blue) >> 2, red - green, (yellow >> 1) - blue], 1)


def touching_sides(superpixels: Superpixels) -> Tensor:
    """Whether each touches the image's left, top, right and bottom: (batch, superpixels, 4)."""
    return torch.cat([superpixels.bounds[..., :2] == 0, superpixels.bounds[..., 2:] == SIDE], -1)


@cache
def far_ends(device: torch.device) -> Tensor:
    """The superpixel that each slot leads to: (superpixels, SLOTS). Meaningless where there is no border."""
    steps = torch.tensor([down * GRID + across for down, across in STEPS])
    return ((torch.arange(GRID * GRID)[:, None] + steps) % (GRID * GRID)).to(device)


@cache
def _cells(device: torch.device) -> Tensor:
    cell = torch.arange(SIDE, dtype=torch.int32, device=device) // CELL
    return cell[:, None] * GRID + cell
