"""Arithmetic on boxes, whose last dimension is x0, y0, x1, y1."""

import torch
from torch import Tensor


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, with broadcasting."""
    width = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    height = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    shared = width.clamp(min=0) * height.clamp(min=0)
    return shared / (areas(first) + areas(second) - shared).clamp(min=1e-12)


def around(centre: Tensor, size: Tensor) -> Tensor:
    """The boxes with these centres and sizes."""
    half = size / 2
    return torch.cat([centre - half, centre + half], -1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Pick rows for each image: (batch, rows, d) and (batch, ...) give (batch, ..., d)."""
    batch, rows, width = values.shape
    first = torch.arange(0, batch * rows, rows, device=index.device)
    picked = values.reshape(-1, width).index_select(0, (index.flatten(1) + first[:, None]).flatten())
    return picked.view(*index.shape, width)
