"""Spatial pyramid pooling over proposals, cross-hypothesis pooling and Kronecker fusion."""

import torch
from torch import Tensor
from torchvision.ops import roi_pool


def pyramid_max(maps: Tensor, boxes: Tensor, levels: tuple[int, ...]) -> Tensor:
    """SPP as He et al. give it: the maximum in each bin of each level, over the cells that a box touches.

    (batch, rows, columns, channels) and (batch, proposals, 4) give (batch, proposals, channels * bins).
    """
    batch, rows, columns, _ = maps.shape
    x0, y0, x1, y1 = boxes.unbind(-1)
    left, top = (x0 * columns).floor().clamp(0, columns - 1), (y0 * rows).floor().clamp(0, rows - 1)
    # roi_pool's ends are inclusive.
    right = ((x1 * columns).ceil().clamp(max=columns) - 1).maximum(left)
    bottom = ((y1 * rows).ceil().clamp(max=rows) - 1).maximum(top)
    image = torch.arange(batch, device=boxes.device, dtype=boxes.dtype)[:, None].expand_as(left)
    regions = torch.stack([image, left, top, right, bottom], -1).flatten(0, 1)
    planes = maps.permute(0, 3, 1, 2).float().contiguous()
    bins = [roi_pool(planes, regions, level).flatten(1) for level in levels]
    return torch.cat(bins, 1).unflatten(0, boxes.shape[:2])


def _line_coverage(boxes: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """How much of each row and each column of cells lies in (..., 4) boxes: (..., rows), (..., columns)."""

    def along(start: Tensor, end: Tensor, count: int) -> Tensor:
        edges = torch.arange(count, device=boxes.device)
        return (end[..., None] * count - edges).clamp(0, 1) - (start[..., None] * count - edges).clamp(0, 1)

    return along(boxes[..., 1], boxes[..., 3], rows), along(boxes[..., 0], boxes[..., 2], columns)


def _outer(down: Tensor, across: Tensor) -> Tensor:
    """(..., rows) and (..., columns) give their (..., cells) products.

    Spreading each by a matrix product is several times as fast as broadcasting over so short an axis.
    """
    rows, columns = (
        torch.eye(part.shape[-1], dtype=part.dtype, device=part.device) for part in (down, across)
    )
    return (down @ rows.repeat_interleave(len(columns), 1)).mul_(across @ columns.repeat(1, len(rows)))


def cell_coverage(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each cell that (..., 4) boxes cover: (..., cells)."""
    return _outer(*_line_coverage(boxes, rows, columns))


def mean_weights(boxes: Tensor, maps: Tensor) -> Tensor:
    """(..., 4) boxes give (..., cells) weights that average the maps over each, by area.

    Bins of less than a third of a cell a side fade out, so that a bin beyond the image's edge is zero.
    """
    down, across = (
        (part / part.sum(-1, keepdim=True).clamp(min=1 / 3)).to(maps.dtype)
        for part in _line_coverage(boxes, *maps.shape[1:3])
    )
    return _outer(down, across)


def pyramid_mean(maps: Tensor, boxes: Tensor, bins: Tensor) -> Tensor:
    """SPP with area-weighted means: one matrix product for every bin of every box.

    `bins` (bins, 4) are in units of the box, and may lie outside it. (batch, rows, columns, channels) and
    (batch, proposals, 4) give (batch, proposals, bins * channels).
    """
    corner, size = boxes[..., None, :2], boxes[..., None, 2:] - boxes[..., None, :2]
    weights = mean_weights(corner.tile(2) + bins * size.tile(2), maps)
    return (weights.flatten(1, 2) @ maps.flatten(1, 2)).view(*boxes.shape[:2], -1)


def cross_hypothesis_max(scores: Tensor, valid: Tensor) -> Tensor:
    """Each class's best score among the valid proposals: (batch, proposals, classes) to (batch, classes)."""
    return scores.masked_fill(~valid[..., None], -torch.inf).amax(1)


def cross_hypothesis_smooth_max(scores: Tensor, valid: Tensor) -> Tensor:
    """log mean exp over the valid proposals: a maximum through which every good proposal learns."""
    return scores.masked_fill(~valid[..., None], -torch.inf).logsumexp(1) - valid.sum(1, keepdim=True).log()


def fuse(probabilities: Tensor, projections: Tensor) -> Tensor:
    """Sum the Kronecker products of each proposal's class probabilities and its projection.

    (batch, proposals, classes) and (batch, proposals, width) give (batch, classes, width). The caller
    scales the probabilities, so that the sum is the mean it wants, and zeroes those of padding.
    """
    return probabilities.mT @ projections
