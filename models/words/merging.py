"""Ward's merging of tokens into regions, for a whole batch at once and in shapes that never vary."""

import torch
from torch import Tensor

SHARE = 0.15  # of the clusters, merged away in one round
ONE_SIDED = 2.0  # A link that is not returned will cost more once its target has grown.


def ward(points: Tensor, count: int) -> Tensor:
    """(batch, tokens, width) gives each token's region, below `count`. No region is empty.

    Ward's method joins the one pair that adds least variance. Here, each cluster points to its best partner,
    and a round joins the cheapest of those links together.
    """
    batch, tokens, _ = points.shape
    regions = torch.arange(tokens, device=points.device).expand(batch, -1)
    # Only products of sums are needed, so the width is paid for once.
    products, sizes = points @ points.mT, points.new_ones(batch, tokens)
    while (left := sizes.shape[1]) > count:
        joins = min(left - count, max(1, int(SHARE * left)))
        numbers = torch.arange(left, device=points.device)
        means = products / sizes[:, None] / sizes[..., None]
        squares = means.diagonal(dim1=1, dim2=2)
        costs = (squares[:, None] + squares[..., None] - (means + means.mT)) / (
            1 / sizes[:, None] + 1 / sizes[..., None]
        )
        costs.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        least, partners = costs.min(2)
        is_mutual = partners.gather(1, partners) == numbers  # Of two such, the first stays.
        least = torch.where(is_mutual, least.masked_fill(partners > numbers, torch.inf), ONE_SIDED * least)
        leaving = torch.zeros_like(least, dtype=torch.bool).scatter_(
            1, least.argsort(stable=True)[:, :joins], True
        )
        roots = torch.where(leaving, partners, numbers)
        for _ in range(joins.bit_length()):
            roots = roots.gather(1, roots)
        merged = ((~leaving).cumsum(1) - 1).gather(1, roots)
        members = membership(merged, left - joins).to(points.dtype)
        products, sizes = members @ products @ members.mT, (members @ sizes[..., None])[..., 0]
        regions = merged.gather(1, regions)
    return regions


def membership(regions: Tensor, count: int) -> Tensor:
    """(batch, tokens) gives (batch, count, tokens) bool."""
    return regions[:, None] == torch.arange(count, device=regions.device)[:, None]
