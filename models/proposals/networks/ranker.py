"""A small network that scores each candidate box and moves its sides."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from retrieval.models.proposals.boxes import sizes, take
from retrieval.models.proposals.geodesic import UNIT, LevelSets
from retrieval.models.proposals.networks.seed_network import CONTEXT
from retrieval.models.proposals.pixels import GRID, SIDE

LEVELS = 3
SIBLINGS = 1 + LEVELS  # a seed offers its extent and its level sets
STRIPS = 6
CUES = 8 + 6 * SIBLINGS + 2 * LEVELS + 4 * STRIPS + 1
SAMPLED, POINTS, HIDDEN = 12, 3, 96


class Cues(NamedTuple):
    """Everything that the ranker reads."""

    boxes: Tensor  # (batch, candidates, 4)
    features: Tensor  # (batch, candidates, CUES)
    cells: Tensor  # (batch, candidates): the grid cell that placed the seed
    context: Tensor  # (batch, GRID², CONTEXT)


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce = nn.Linear(CONTEXT, SAMPLED)
        self.of_samples = nn.Linear(SAMPLED * POINTS**2, HIDDEN, bias=False)
        self.of_seed = nn.Linear(CONTEXT, HIDDEN, bias=False)
        self.of_features = nn.Linear(CUES, HIDDEN)
        self.decide = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(HIDDEN, 64), nn.ReLU(inplace=True), nn.Linear(64, 5)
        )

    def forward(self, cues: Cues) -> tuple[Tensor, Tensor]:
        """Refined boxes (batch, candidates, 4), and the log odds that each fits an object."""
        boxes = cues.boxes
        steps = torch.linspace(0, 1, POINTS, device=boxes.device)[:, None]
        xs, ys = (boxes[:, None, :, axis].lerp(boxes[:, None, :, axis + 2], steps) for axis in (0, 1))
        reduced = self.reduce(cues.context).mT.unflatten(2, (GRID, GRID))
        samples = _sample(reduced, xs[:, None], ys[:, :, None], corners=False).flatten(1, 3)
        hidden = self.of_features(cues.features).add_(self.of_samples(samples.mT))
        outputs = self.decide(hidden.add_(take(self.of_seed(cues.context), cues.cells)))
        moved = boxes + outputs[..., 1:] * (sizes(boxes).repeat(1, 1, 2) + 1 / GRID) / 4
        start = moved[..., :2].clamp(0, 1 - 1 / SIDE)
        end = torch.maximum(moved[..., 2:], start + 1 / SIDE).clamp(max=1)
        return torch.cat([start, end], -1), outputs[..., 0] - 2


def describe(extents: Tensor, logits: Tensor, levels: LevelSets, gradients: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes that seeds offer, (batch, seeds * SIBLINGS, 4), and their features.

    Each is described by its shape, its seed's score, its offsets from its siblings, their stability,
    and the gradients along its outline.
    """
    batch, seeds = logits.shape
    stability = levels.stability.view(batch, seeds, LEVELS)
    sets = levels.boxes.view(batch, seeds, LEVELS, 4).where(stability[..., None] > 0, extents[:, :, None])
    boxes = torch.cat([extents[:, :, None], sets], 2)
    size = sizes(boxes) + 0.5 / GRID
    offsets = boxes.flatten(2)[:, :, None] - boxes.repeat(1, 1, 1, SIBLINGS)
    offsets = (3 * offsets / size.repeat(1, 1, 1, 2 * SIBLINGS)).clamp_(-2, 2)
    agreement = offsets.unflatten(-1, (SIBLINGS, 4)).abs().sum(-1) / 2 - 1
    heights = (levels.low + levels.high).view(batch, seeds, LEVELS) / UNIT
    order = torch.arange(1, seeds + 1, device=boxes.device).clamp(max=128).log().expand(batch, -1)
    shared = [logits[..., None] + 2, order[..., None] - 4, (stability + 0.01).log() + 2, heights.asinh()]
    own = torch.eye(SIBLINGS, device=boxes.device).expand(batch, seeds, -1, -1)
    family = torch.cat(shared, -1)[:, :, None].expand(-1, -1, SIBLINGS, -1)
    features = torch.cat([4 * boxes - 2, size.log() + 1, offsets, agreement, own, family], -1).flatten(1, 2)
    boxes = boxes.flatten(1, 2)
    return boxes, torch.cat([features, outline_profiles(boxes, gradients).mT], -1)


def outline_profiles(boxes: Tensor, gradients: Tensor) -> Tensor:
    """The mean gradient in STRIPS strips parallel to each side, from an integral image.

    Gives (batch, 4 * STRIPS + 1, boxes): each strip's logarithm less the mean of all, then that mean.
    """
    integral = F.pad(
        gradients.cumsum(3, dtype=torch.int32).cumsum(2, dtype=torch.int32), (1, 0, 1, 0)
    ).float()
    cuts = torch.arange(STRIPS + 1, device=boxes.device)[:, None] - STRIPS / 2
    corners = boxes.mT.unflatten(1, (2, 2)).transpose(1, 2).contiguous()  # (batch, axis, end, boxes)
    size = corners[:, :, 1] - corners[:, :, 0]
    width = size / 16 + 1 / SIDE
    across = (corners[:, :, :, None] + cuts * width[:, :, None, None]).flatten(2, 3)
    sums = [
        _sample(integral[:, :1], across[:, 0, None], corners[:, 1, :, None], corners=True),
        _sample(integral[:, 1:], corners[:, 0, :, None], across[:, 1, None], corners=True),
    ]
    strips = torch.cat(sums, 1).diff(dim=2).view(len(boxes), 2, 2, STRIPS + 1, -1).diff(dim=3)
    means = strips / (width * size.flip(1) * SIDE**2 + 1)[:, :, None, None]
    logs = (means.flatten(1, 3).clamp(min=0) + 12).log()
    level = logs.mean(1, keepdim=True)
    return torch.cat([2 * (logs - level), 2 * (level - 4)], 1)


def _sample(maps: Tensor, xs: Tensor, ys: Tensor, corners: bool) -> Tensor:
    """Bilinear samples (batch, channels, a, b, boxes), at fractions that broadcast to all but channels."""
    points = torch.stack(torch.broadcast_tensors(2 * xs - 1, 2 * ys - 1), -1)
    samples = F.grid_sample(maps, points.flatten(1, 2), padding_mode="border", align_corners=corners)
    return samples.unflatten(2, points.shape[1:3])
