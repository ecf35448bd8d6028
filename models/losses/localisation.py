"""Losses that teach a head where each present class is, from labelled boxes or from its own activations.

Dimension names: batch, proposals, objects (labelled boxes), present (an image's classes) and cells.
"""

import torch
from torch import Tensor
from torch.nn import functional

from retrieval.models.losses.sharing import divisor
from retrieval.models.network.pooling import cell_coverage
from retrieval.models.proposals.boxes import sizes, take

ACTIVATION_CUT = 0.35
TARGET_SHARPNESS = 12
REFINED_OVERLAP = 0.3


def _stretch(maps: Tensor) -> Tensor:
    low, high = maps.aminmax(dim=1, keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-4)


@torch.no_grad()
def activation_overlap(cell_logits: Tensor, fine: Tensor, boxes: Tensor) -> Tensor:
    """Each proposal's IoU with the area that a class excites, which stands in for a labelled box.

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
    return -((logits.log_softmax(1) * target).sum(1) * counted).sum() / divisor(counted)


def attention_loss(logits: Tensor, overlaps: Tensor, valid: Tensor, counted: Tensor) -> Tensor:
    """Draws each class's attention to the proposals that overlap it best: (batch, proposals, present)."""
    target = (TARGET_SHARPNESS * overlaps).masked_fill(~valid[..., None], -torch.inf).softmax(1)
    return _placement_loss(logits, target, counted)


def cell_loss(cell_logits: Tensor, objects: Tensor, belongs: Tensor) -> Tensor:
    """Draws a class's activation into its boxes. `belongs` is (batch, objects, present)."""
    covered = cell_coverage(objects, *cell_logits.shape[1:3])
    covered = covered / covered.amax(-1, keepdim=True).clamp(min=1e-6)
    inside = (covered.mT @ belongs.float()).clamp(max=1)
    target = inside / inside.sum(1, keepdim=True).clamp(min=1e-6)
    return _placement_loss(cell_logits.flatten(1, 2), target, belongs.any(1))


def region_loss(logits: Tensor, overlaps: Tensor, counted: Tensor) -> Tensor:
    """A proposal has a class as far as it overlaps one of its boxes: all (batch, proposals, classes)."""
    target = ((overlaps - 0.2) / 0.4).clamp(0, 1)
    total = functional.binary_cross_entropy_with_logits(logits, target, counted.float(), reduction="sum")
    return total / logits.shape[:2].numel()


def refinement_loss(refined: Tensor, boxes: Tensor, objects: Tensor, overlaps: Tensor) -> Tensor:
    """Moves each proposal that is near an object onto it. `overlaps` is (batch, proposals, objects)."""
    best, nearest = overlaps.max(2)
    weights = (best > REFINED_OVERLAP) * best.square()
    errors = (refined - take(objects, nearest)).abs() / sizes(boxes).clamp(min=1e-3).tile(2)
    return (errors.mean(-1) * weights).sum() / divisor(weights, least=1e-6)
