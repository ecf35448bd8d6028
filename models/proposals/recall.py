"""How well ranked boxes cover labelled objects."""

from collections.abc import Sequence

import torch
from torch import Tensor

from retrieval.models.proposals.boxes import iou


def best_overlaps(proposals: Sequence[Tensor], objects: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """Each object's best overlap with the first `count` proposals of its image: (all objects, counts).

    Its mean is the average best overlap, and the share at or above a threshold is the recall there.
    """
    rows = []
    for boxes, truth in zip(proposals, objects, strict=True):
        running = torch.nn.functional.pad(iou(truth[:, None], boxes), (1, 0)).cummax(1).values
        rows.append(running[:, [min(count, len(boxes)) for count in counts]])
    return torch.cat(rows)
