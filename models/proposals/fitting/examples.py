"""Training photographs held in memory, and randomly altered views of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from retrieval.models.proposals.boxes import areas, sizes
from retrieval.models.proposals.pixels import SIDE, resize

STORED_SIDE = 224


class Example(NamedTuple):
    pixels: Tensor  # (3, side, side) uint8
    boxes: Tensor  # (objects, 4), as fractions
    instances: Tensor | None = None  # (SIDE, SIDE): each pixel's object, counted from 1, or 0


def altered(example: Example, random: np.random.Generator, side: int = SIDE) -> Example:
    """A random crop, perhaps mirrored. Objects that lose most of their area are dropped."""
    width, height = (STORED_SIDE * random.uniform(0.65, 1.1, 2).clip(max=1)).astype(int).tolist()
    left, top = random.integers([STORED_SIDE - width + 1, STORED_SIDE - height + 1]).tolist()
    pixels = resize(example.pixels[None, :, top : top + height, left : left + width], side, side)[0]
    moved = (example.boxes * STORED_SIDE - torch.tensor([left, top] * 2)) / torch.tensor([width, height] * 2)
    boxes = moved.clamp(0, 1)
    boxes = boxes[(areas(boxes) > 0.35 * areas(moved)) & (sizes(boxes).amin(1) * side > 2.5)]
    view = Example(pixels, boxes)
    return mirrored(view) if random.random() < 0.5 else view


def mirrored(example: Example) -> Example:
    x0, y0, x1, y1 = example.boxes.unbind(1)
    instances = None if example.instances is None else example.instances.flip(1)
    return Example(example.pixels.flip(2), torch.stack([1 - x1, y0, 1 - x0, y1], 1), instances)


def mosaic(examples: Sequence[Example], random: np.random.Generator) -> Example:
    """Four random photographs at half size, which makes small objects of large ones."""
    tiles = [altered(examples[index], random, SIDE // 2) for index in random.integers(len(examples), size=4)]
    rows = [torch.cat([left.pixels, right.pixels], 2) for left, right in (tiles[:2], tiles[2:])]
    boxes = [(tile.boxes + torch.tensor([at % 2, at // 2] * 2)) / 2 for at, tile in enumerate(tiles)]
    return Example(torch.cat(rows, 1), torch.cat(boxes))


def recoloured(pixels: Tensor) -> Tensor:
    """Jitter the saturation, balance, contrast and brightness of each of (batch, 3, H, W) images."""
    batch = len(pixels)
    saturation = 0.4 + torch.rand(batch, 1, 1)
    mixing = saturation * torch.eye(3) + (1 - saturation) / 3
    mixing = mixing * (0.2 * torch.randn(batch, 1, 1) + 0.06 * torch.randn(batch, 3, 1)).exp()
    mixed = torch.baddbmm(12 * torch.randn(batch, 1, 1), mixing, pixels.flatten(2).float())
    return mixed.clamp_(0, 255).to(torch.uint8).view(pixels.shape)
