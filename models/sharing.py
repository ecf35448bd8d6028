"""Training on several ranks, each of which holds a share of the batch. No loss needs to know of them."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from retrieval.common.ranks import world
from retrieval.data.batching.targets import Share


def whole_batch(parts: list[Tensor], share: Share, group: Any) -> list[Tensor]:
    """The rows of all ranks. Every rank then computes the same loss, and learns through its own rows.

    Weighted by the sizes of the shares, the ranks' gradients sum to that of one process.
    """
    if share.fraction == 1:
        return parts
    rows = torch.cat([part.reshape(len(part), part[0].numel()).float() for part in parts], 1)
    own = functional.pad(rows, (0, 0, share.start, share.size - share.stop))
    whole = own.detach().clone()
    distributed.all_reduce(whole, group=group)  # A sum, unlike a gather, takes shares of unequal size.
    columns = (whole + (own - own.detach()) / share.fraction).split([part[0].numel() for part in parts], 1)
    return [
        (x if part.requires_grad else x.detach()).reshape(share.size, *part.shape[1:]).to(part.dtype)
        for x, part in zip(columns, parts, strict=True)
    ]


def average_gradients(module: nn.Module, group: Any) -> None:
    """The losses take the same branches on every rank, so the same layers have gradients."""
    gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / world().world_size
    distributed.all_reduce(flat, group=group)
    for gradient, mean in zip(gradients, flat.split([x.numel() for x in gradients]), strict=True):
        gradient.copy_(mean.view_as(gradient))
