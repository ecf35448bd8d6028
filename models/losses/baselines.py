"""Losses of published whole-image hashing methods. These pull each code toward its classes."""

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn import functional

from retrieval.data.batching.targets import Targets
from retrieval.models.losses.labels import softmax_label_loss


def hash_centres(classes: int, bits: int) -> Tensor:
    """(classes, bits) of ±1: Hadamard rows and their negatives if there are enough, else random rows."""
    if bits & (bits - 1) == 0 and classes <= 2 * bits:
        # Shuffled, since the first half of the rows repeat their first half of the columns.
        rows = torch.from_numpy(hadamard(bits)).float()[torch.randperm(bits)]
        return torch.cat([rows, -rows])[:classes]
    draws = (torch.rand(50, classes, bits).argsort(-1) % 2 * 2 - 1).float()
    return min(draws, key=lambda draw: float((draw @ draw.T).triu(1).relu().pow(16).sum()))


def cosines(first: Tensor, second: Tensor) -> Tensor:
    return functional.normalize(first, dim=-1) @ functional.normalize(second, dim=-1).T


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class HyP2(nn.Module):
    """Hybrid proxy-pair loss (Xu et al., 2022). `margin` is the cosine at which pushing stops."""

    def __init__(
        self, bits: int, classes: int, images: int, margin: float = 0.0, pair_weight: float = 0.5
    ) -> None:
        super().__init__()
        self.proxies = nn.Parameter(torch.randn(classes, bits) / bits**0.5)
        self.margin, self.pair_weight = margin, pair_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        labels = targets.labels
        to_proxies = cosines(codes, self.proxies)
        several = labels.sum(1) > 1
        unrelated = (labels @ labels.T == 0) & several[:, None] & several
        return (
            mean_over(1 - to_proxies, labels)
            + mean_over((to_proxies - self.margin).relu(), 1 - labels)
            + self.pair_weight * mean_over((cosines(codes, codes) - self.margin).relu(), unrelated)
        )


class CSQ(nn.Module):
    """Central similarity quantisation (Yuan et al., 2020): toward the majority of the labels' centres."""

    centres: Tensor
    tie_breaks: Tensor

    def __init__(self, bits: int, classes: int, images: int, quantisation_weight: float = 1e-4) -> None:
        super().__init__()
        self.register_buffer("centres", hash_centres(classes, bits))
        self.register_buffer("tie_breaks", torch.randint(2, (bits,)) - 0.5)
        self.quantisation_weight = quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        majority = (targets.labels @ self.centres + self.tie_breaks > 0).float()
        # (tanh(x) + 1) / 2 is sigmoid(2x).
        central = functional.binary_cross_entropy_with_logits(2 * codes, majority)
        return central + self.quantisation_weight * (codes.tanh().abs() - 1).square().mean()


class OrthoHash(nn.Module):
    """OrthoHash (Hoe et al., 2021): a margin softmax on cosines to fixed targets. Codes are batch-normed."""

    centres: Tensor

    def __init__(self, bits: int, classes: int, images: int, scale: float = 8.0, margin: float = 0.2) -> None:
        super().__init__()
        self.register_buffer("centres", hash_centres(classes, bits))
        self.scale, self.margin = scale, margin

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        labels = targets.labels
        return softmax_label_loss(self.scale * (cosines(codes, self.centres) - self.margin * labels), labels)


class GreedyHash(nn.Module):
    """Su et al., 2018: a linear classifier on the signs, whose gradient passes straight through them."""

    def __init__(self, bits: int, classes: int, images: int, quantisation_weight: float = 0.1) -> None:
        super().__init__()
        self.classify, self.quantisation_weight = nn.Linear(bits, classes, bias=False), quantisation_weight

    def forward(self, codes: Tensor, targets: Targets) -> Tensor:
        signs = codes + (codes.sign() - codes).detach()
        penalty = (codes.abs() - 1).abs().pow(3).mean()
        return softmax_label_loss(self.classify(signs), targets.labels) + self.quantisation_weight * penalty
