"""Two small classifiers on superpixels: where objects end, and which superpixels belong with a seed."""

import torch
from torch import Tensor, nn

from retrieval.models.proposals.boxes import centres, sizes, take
from retrieval.models.proposals.networks.seed_network import CONTEXT, DETAIL, SeedMaps
from retrieval.models.proposals.pixels import CELL, GRID, SIDE
from retrieval.models.proposals.superpixels import Superpixels, far_ends

COLOURS = 8
APPEARANCE = COLOURS + CONTEXT + DETAIL
EMBEDDING = 16


def appearance(superpixels: Superpixels, maps: SeedMaps) -> Tensor:
    """Colours, and the seed network's vectors at each centre: (batch, superpixels, APPEARANCE)."""
    x, y = (superpixels.positions * (2 * SIDE // CELL)).long().unbind(-1)
    context, detail = take(maps.context, y // 2 * GRID + x // 2), take(maps.detail, y * 2 * GRID + x)
    return torch.cat([2 * colour_spaces(superpixels.colours), context / 2, detail / 2], -1)


def colour_spaces(opponent: Tensor) -> Tensor:
    """Opponent colour, log lightness, chromaticity and hue, each with a spread near 1."""
    light, chroma = opponent[..., :1], opponent[..., 1:]
    hue = chroma / (chroma.norm(dim=-1, keepdim=True) + 8)
    return torch.cat(
        [light / 64 - 2, chroma / 24, (light / 100 + 0.1).log(), 3 * chroma / (light + 16), hue], -1
    )


class BoundaryClassifier(nn.Module):
    """The log odds that a border lies between two objects, the same from either side."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(APPEARANCE, EMBEDDING, bias=False)
        self.compare = nn.Linear(EMBEDDING, EMBEDDING)
        self.measure = nn.Linear(2, EMBEDDING, bias=False)
        self.decide = nn.Linear(EMBEDDING, 1)

    def forward(self, looks: Tensor, lengths: Tensor, gradients: Tensor) -> Tensor:
        """Border lengths, gradients and the result are all (batch, superpixels, SLOTS)."""
        embedded = self.embed(looks)
        across = take(embedded, far_ends(looks.device).expand(len(looks), -1, -1))
        measured = torch.stack([lengths / CELL, (gradients / 16 + 1).log()], -1)
        hidden = self.compare(across.sub_(embedded[:, :, None]).abs_()).add_(self.measure(measured))
        return self.decide(hidden.relu_())[..., 0]


class MaskClassifier(nn.Module):
    """The log odds that a superpixel is part of a seed's object.

    It weighs position relative to the seed, distance to the image's edges, likeness to the seed, and
    whether the superpixel is more like the inside of the seed's extent than its surround.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(APPEARANCE, EMBEDDING, bias=False)
        self.edges = nn.Linear(4, 1, bias=False)
        self.weigh = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 6))

    def forward(self, looks: Tensor, positions: Tensor, seeds: Tensor, extents: Tensor) -> Tensor:
        """Seeds (batch, seeds) with extents (batch, seeds, 4) give (batch, seeds, superpixels)."""
        centre, size = centres(extents), sizes(extents) + 0.5 / GRID
        coordinates, scale = positions.mT.contiguous(), 2 / size
        dx, dy = (
            (coordinates[:, None, axis] - centre[..., axis, None]).mul_(scale[..., axis, None]).abs_()
            for axis in (0, 1)
        )
        square = torch.maximum(dx, dy)
        diamond = dx.add_(dy)  # both are 1 at the middle of the extent's sides
        inside = (1.5 - diamond).clamp_(min=1e-6)
        surround = (square - 1.4).abs_().neg_().add_(0.5).clamp_(min=1e-6)
        embedded = self.embed(looks)
        inner, outer = (part @ embedded / part.sum(2, keepdim=True) for part in (inside, surround))
        bias, slopes, pulls = self.weigh(torch.cat([size.log() + 1, centre - 0.5], -1)).split([1, 2, 3], -1)
        # Squared distances to the three appearances, expanded so that they cost one matrix product.
        means, pulls = torch.stack([take(embedded, seeds), inner, outer], 2), pulls[..., None] / EMBEDDING
        pulled = pulls * means
        constant = bias + 4 - (pulled * means).sum((2, 3))[..., None]
        near_edge = self.edges((-12 * torch.cat([positions, 1 - positions], -1)).exp())
        one = torch.ones_like(near_edge)
        per_seed = torch.cat([2 * pulled.sum(2), -pulls.sum(2), constant, torch.ones_like(bias)], -1)
        per_superpixel = torch.cat([embedded, embedded.square().sum(-1, keepdim=True), one, near_edge], -1)
        logits = per_seed @ per_superpixel.mT
        return logits.addcmul_(square, -3 * slopes[..., :1].exp()).addcmul_(diamond, -slopes[..., 1:].exp())
