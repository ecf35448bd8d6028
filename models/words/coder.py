"""From the backbone's maps to word codes, on the device and in shapes that never vary."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.models.network.backbone import Backbone
from retrieval.models.network.head import Features
from retrieval.models.words.codebook import Codebook, Quantiser
from retrieval.models.words.merging import membership, ward

REGIONS = 64
EARLIER_SHARE = 0.6  # of a token, from the last block but one, which has mixed in less of its neighbours


def region_vectors(backbone: Backbone, features: Features) -> tuple[Tensor, Tensor]:
    """(batch, regions, width) unit vectors in the text's space, and the (batch, rows, columns) layout.

    A region goes through the attention pool as if it were the only token in the image.
    """
    norm, pool = backbone.body.norm, backbone.body.attn_pool
    tokens = features.coarse.float().lerp(features.fine.float(), EARLIER_SHARE).flatten(1, 2)
    (_, weight), (_, bias) = pool.kv.weight.chunk(2), pool.kv.bias.chunk(2)
    in_half = torch.autocast(tokens.device.type, backbone.half_format, backbone.half_format is not None)
    with in_half:
        values = pool.proj(functional.linear(tokens * norm.weight + norm.bias, weight, bias)).float()
    layout = ward(functional.normalize(values, dim=2), count := min(REGIONS, tokens.shape[1]))
    members = membership(layout, count).float()
    means = members @ values / members.sum(2, keepdim=True)
    with in_half:
        vectors = means + pool.mlp(pool.norm(means))
    return functional.normalize(vectors, dim=2), layout.view(features.coarse.shape[:3])


class ProductCoder(nn.Module):
    """A `Quantiser`'s arrays, which follow the network to its device but stay out of its state."""

    mean: Tensor
    centroids: Tensor
    encoder: Tensor | None
    cells: Tensor | None

    def __init__(self, quantiser: Quantiser) -> None:
        super().__init__()
        for name in ("mean", "centroids", "encoder", "cells"):
            values = getattr(quantiser, name)
            self.register_buffer(name, None if values is None else torch.tensor(values), persistent=False)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Any]:
        """(..., width) gives (..., bytes) codes, and the cell of each if there are cells."""
        points, cells = (vectors - self.mean).flatten(0, -2), None
        points = points if self.encoder is None else points @ self.encoder
        if self.cells is not None:
            cells = _nearest(points[None], self.cells[None])[0]
            points, cells = points - self.cells[cells], cells.view(vectors.shape[:-1]).short()
        codes = _nearest(points.unflatten(1, (len(self.centroids), -1)).transpose(0, 1), self.centroids)
        return codes.T.byte().contiguous().view(*vectors.shape[:-1], -1), cells


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """(groups, n, d) and (groups, k, d) give (groups, n)."""
    return torch.baddbmm(centres.square().sum(2)[:, None], points, centres.mT, alpha=-2).min(2).indices


class WordCoder(nn.Module):
    reads = Features._fields

    def __init__(self, codebook: Codebook) -> None:
        super().__init__()
        self.codebook = codebook
        self.regions, self.whole, self.sketch = map(
            ProductCoder, (codebook.regions, codebook.whole, codebook.sketch)
        )

    def forward(self, backbone: Backbone, features: Features) -> tuple[Tensor, ...]:
        """The columns of `WordCodes`."""
        regions, layout = region_vectors(backbone, features)
        whole, (residuals, cells) = functional.normalize(features.pooled), self.regions(regions)
        proposals = (features.boxes.clamp(0, 1) * features.valid[..., None] * 255).round().byte()
        return self.whole(whole)[0], self.sketch(whole)[0], cells, residuals, layout.byte(), proposals
