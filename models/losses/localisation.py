"""Losses that teach a head where each present class is, from labelled boxes or from its own activations.

Dimension names: batch, proposals, objects (labelled boxes), present (an image's classes) and cells.
"""

import torch
from torch import Tensor
from torch.nn import functional

from retrieval.models.network.pooling import cell_coverage
from retrieval.models.proposals.boxes import sizes, take

ACTIVATION_CUT = 0.35
TARGET_SHARPNESS = 12
REFINED_IOU = 0.3


def _stretch(maps: Tensor) -> Tensor:
    low, high = maps.aminmax(dim=1, keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-4)


@torch.no_grad()
def cam_iou(cell_logits: Tensor, fine: Tensor, boxes: Tensor) -> Tensor:
    """Each proposal's IoU with a class activation map (CAM), which stands in for a labelled box.

    The excited cells are often only a telling part, so cells of the fine map that look like them count too.
    (batch, rows, columns, present) logits give (batch, proposals, present).
    """
    shape = fine.shape[1:3]
    logits = functional.interpolate(cell_logits.permute(0, 3, 1, 2), shape, mode="bilinear").flatten(2).mT
    cells = fine.flatten(1, 2)
    cells = functional.normalize(cells - cells.mean(1, keepdim=True), dim=-1)
    likeness = (cells @ (cells.mT @ (0.7 * logits).softmax(1).to(cells.dtype))).float()
    votes = _stretch(_stretch(logits) + _stretch(logits.sigmoid()) + _stretch(likeness))
    mask = (15 * (votes - ACTIVATION_CUT)).sigmoid()
    covered = cell_coverage(boxes, *shape)
    shared = covered @ mask
    return shared / (covered.sum(-1, keepdim=True) + mask.sum(1, keepdim=True) - shared)


def _placement_loss(logits: Tensor, target: Tensor, counted: Tensor) -> Tensor:
    """Cross-entropy along dimension 1, averaged over the counted (batch, present) pairs."""
    return -((logits.log_softmax(1) * target).sum(1) * counted).sum() / counted.sum().clamp(min=1)


def attention_loss(logits: Tensor, ious: Tensor, valid: Tensor, counted: Tensor) -> Tensor:
    """Draws each class's attention to the proposals that overlap it best: (batch, proposals, present)."""
    target = (TARGET_SHARPNESS * ious).masked_fill(~valid[..., None], -torch.inf).softmax(1)
    return _placement_loss(logits, target, counted)


def cell_loss(cell_logits: Tensor, objects: Tensor, belongs: Tensor) -> Tensor:
    """Draws a class's activation into its boxes. `belongs` is (batch, objects, present)."""
    covered = cell_coverage(objects, *cell_logits.shape[1:3])
    covered = covered / covered.amax(-1, keepdim=True).clamp(min=1e-6)
    inside = (covered.mT @ belongs.float()).clamp(max=1)
    target = inside / inside.sum(1, keepdim=True).clamp(min=1e-6)
    return _placement_loss(cell_logits.flatten(1, 2), target, belongs.any(1))


def region_loss(logits: Tensor, ious: Tensor, counted: Tensor) -> Tensor:
    """A proposal has a class as far as it overlaps one of its boxes: all (batch, proposals, classes)."""
    target = ((ious - 0.2) / 0.4).clamp(0, 1)
    total = functional.binary_cross_entropy_with_logits(logits, target, counted.float(), reduction="sum")
    return total / logits.shape[:2].numel()


def refinement_loss(refined: Tensor, boxes: Tensor, objects: Tensor, ious: Tensor) -> Tensor:
    """Moves each proposal that is near an object onto it. `overlaps` is (batch, proposals, objects)."""
    best, nearest = ious.max(2)
    weights = (best > REFINED_IOU) * best.square()
    errors = (refined - take(objects, nearest)).abs() / sizes(boxes).clamp(min=1e-3).tile(2)
    return (errors.mean(-1) * weights).sum() / weights.sum().clamp(min=1e-6)
