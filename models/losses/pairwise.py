"""Losses of published whole-image hashing methods. These compare codes in pairs or triplets.

Two images are similar if they share a label. Where a paper sums over pairs or images, these take means.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.data.batching.targets import Targets
from retrieval.models.losses.baselines import cosines, mean_over


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, batch) masks of the similar and the dissimilar pairs of two different images."""
    shared, others = labels @ labels.T > 0, ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return shared & others, ~shared & others


def _quantisation_error(codes: Tensor) -> Tensor:
    return (codes - codes.sign()).square().mean()


class DPSH(nn.Module):
    """Li, Wang and Kang, 2016: the likelihood of each pair's label, against a bank of every image's code."""

    bank: Tensor
    bank_labels: Tensor
    banked: Tensor

    def __init__(self, bits: int, classes: int, images: int, quantisation_weight: float = 0.1) -> None:
        super().__init__()
        self.register_buffer("bank", torch.zeros(images, bits))
        self.register_buffer("bank_labels", torch.zeros(images, classes))
        self.register_buffer("banked", torch.zeros(images))
        self.quantisation_weight = quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        self.bank[targets.index] = codes.detach()[targets.first]
        self.bank_labels[targets.index] = targets.labels
        self.banked.index_fill_(0, targets.index, 1)
        theta, similar = codes @ self.bank.T / 2, targets.labels @ self.bank_labels.T > 0
        pairs = mean_over(functional.softplus(theta) - similar * theta, self.banked.expand_as(theta))
        return pairs + self.quantisation_weight * _quantisation_error(codes)


class HashNet(nn.Module):
    """Cao et al., 2017: that likelihood with both kinds of pair weighted alike, on a tanh that sharpens.

    The paper's α is `scale` / bits, and its β² grows by one every `stage` epochs.
    """

    def __init__(self, bits: int, classes: int, images: int, scale: float = 10.0, stage: int = 4) -> None:
        super().__init__()
        self.alpha, self.stage = scale / bits, stage

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        soft = (codes * (1 + targets.epoch // self.stage) ** 0.5).tanh()
        products, (similar, dissimilar) = self.alpha * soft @ soft.T, _pairs(targets.labels)
        return mean_over(functional.softplus(-products), similar) + mean_over(
            functional.softplus(products), dissimilar
        )


class DSH(nn.Module):
    """Liu et al., 2016: the contrastive loss on squared distances, with a margin of `margin` × bits."""

    def __init__(
        self, bits: int, classes: int, images: int, margin: float = 2.0, quantisation_weight: float = 0.01
    ) -> None:
        super().__init__()
        self.margin, self.quantisation_weight = margin * bits, quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        distances, (similar, dissimilar) = (codes[:, None] - codes).square().sum(2), _pairs(targets.labels)
        terms = torch.where(similar, distances, (self.margin - distances).relu()) / 2
        to_corners = 2 * (codes.abs() - 1).abs().sum(1).mean()  # of both codes of a pair
        return mean_over(terms, similar | dissimilar) + self.quantisation_weight * to_corners


class DTSH(nn.Module):
    """Wang, Shi and Kitani, 2016: the likelihood of each triplet, with a margin of `margin` × bits."""

    def __init__(
        self, bits: int, classes: int, images: int, margin: float = 0.5, quantisation_weight: float = 1.0
    ) -> None:
        super().__init__()
        self.margin, self.quantisation_weight = margin * bits, quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        theta, (similar, dissimilar) = codes @ codes.T / 2, _pairs(targets.labels)
        # (query, positive, negative)
        terms = functional.softplus(theta[:, None] - theta[..., None] + self.margin)
        triplets = mean_over(terms, similar[..., None] & dissimilar[:, None])
        return triplets + self.quantisation_weight * _quantisation_error(codes)


class DCH(nn.Module):
    """Cao et al., 2018: a pair is similar with the Cauchy chance γ / (γ + its Hamming distance)."""

    def __init__(
        self, bits: int, classes: int, images: int, gamma: float = 20.0, quantisation_weight: float = 0.1
    ) -> None:
        super().__init__()
        self.bits, self.gamma, self.quantisation_weight = bits, gamma, quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        soft, (similar, dissimilar) = codes.tanh(), _pairs(targets.labels)
        ratios = self._distances(soft, soft) / self.gamma
        pairs = mean_over(ratios.log1p(), similar) + mean_over(ratios.reciprocal().log1p(), dissimilar)
        to_corner = self._distances(soft.abs(), torch.ones_like(soft[:1])) / self.gamma
        return pairs + self.quantisation_weight * to_corner.log1p().mean()

    def _distances(self, first: Tensor, second: Tensor) -> Tensor:
        return (self.bits / 2 * (1 - cosines(first, second))).clamp(min=1e-4)
