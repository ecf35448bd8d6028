"""The baseline that never looks at the image: sliding windows, large and central ones first."""

from functools import cache

import torch
from torch import Tensor

from retrieval.models.proposals.boxes import areas, around, centres
from retrieval.models.proposals.kernels import kernels_for

SOFT_NMS = (0.4, 0.9)


@cache  # A CUDA graph reads them at their address.
def windows(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Boxes (1, n, 4), chosen from many shapes a seventh of their size apart, and valid (1, n)."""
    lengths = [0.85**step for step in range(15)]
    spans = [torch.linspace(length / 2, 1 - length / 2, round(7 / length) - 6) for length in lengths]
    boxes = torch.cat(
        [
            around(torch.cartesian_prod(xs, ys), torch.tensor([width, height]))
            for width, xs in zip(lengths, spans, strict=True)
            for height, ys in zip(lengths, spans, strict=True)
            if 0.3 < width / height < 2.5
        ]
    ).clamp(0, 1)
    scores = areas(boxes) * torch.exp(-(centres(boxes) - 0.5).square().sum(1))
    chosen = kernels_for(boxes).soft_nms(boxes[None], scores[None], n, *SOFT_NMS)
    return boxes[chosen.clamp(min=0)].to(device), (chosen >= 0).to(device)
