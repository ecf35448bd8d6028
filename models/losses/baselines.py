"""The objectives of published whole-image hashing methods. Each takes (batch, bits) codes and labels."""

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn import functional

from retrieval.models.losses.labels import softmax_label_loss


def hash_centres(classes: int, bits: int) -> Tensor:
    """(classes, bits) of ±1: Hadamard rows and their negatives if there are enough, else random rows."""
    if bits & (bits - 1) == 0 and classes <= 2 * bits:
        # Shuffled, since the first half of the rows repeat their first half of the columns.
        rows = torch.from_numpy(hadamard(bits)).float()[torch.randperm(bits)]
        return torch.cat([rows, -rows])[:classes]
    draws = (torch.rand(50, classes, bits).argsort(-1) % 2 * 2 - 1).float()
    return min(draws, key=lambda draw: float((draw @ draw.T).triu(1).relu().pow(16).sum()))


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    return functional.normalize(first, dim=-1) @ functional.normalize(second, dim=-1).T


def _mean_over(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class HyP2(nn.Module):
    """Hybrid proxy-pair loss (Xu et al., 2022). `margin` is the cosine at which pushing stops."""

    def __init__(self, classes: int, bits: int, margin: float = 0.0, pair_weight: float = 0.5) -> None:
        super().__init__()
        self.proxies = nn.Parameter(torch.randn(classes, bits) / bits**0.5)
        self.margin, self.pair_weight = margin, pair_weight

    def forward(self, codes: Tensor, labels: Tensor) -> Tensor:
        to_proxies = _cosines(codes, self.proxies)
        several = labels.sum(1) > 1
        unrelated = (labels @ labels.T == 0) & several[:, None] & several
        return (
            _mean_over(1 - to_proxies, labels)
            + _mean_over((to_proxies - self.margin).relu(), 1 - labels)
            + self.pair_weight * _mean_over((_cosines(codes, codes) - self.margin).relu(), unrelated)
        )


class CSQ(nn.Module):
    """Central similarity quantisation (Yuan et al., 2020): toward the majority of the labels' centres."""

    centres: Tensor
    tie_breaks: Tensor

    def __init__(self, classes: int, bits: int, quantisation_weight: float = 1e-4) -> None:
        super().__init__()
        self.register_buffer("centres", hash_centres(classes, bits))
        self.register_buffer("tie_breaks", torch.randint(2, (bits,)) - 0.5)
        self.quantisation_weight = quantisation_weight

    def forward(self, codes: Tensor, labels: Tensor) -> Tensor:
        majority = (labels @ self.centres + self.tie_breaks > 0).float()
        # (tanh(x) + 1) / 2 is sigmoid(2x).
        central = functional.binary_cross_entropy_with_logits(2 * codes, majority)
        return central + self.quantisation_weight * (codes.tanh().abs() - 1).square().mean()


class OrthoHash(nn.Module):
    """OrthoHash (Hoe et al., 2021): a margin softmax on cosines to fixed targets. Codes are batch-normed."""

    centres: Tensor

    def __init__(self, classes: int, bits: int, scale: float = 8.0, margin: float = 0.2) -> None:
        super().__init__()
        self.register_buffer("centres", hash_centres(classes, bits))
        self.scale, self.margin = scale, margin

    def forward(self, codes: Tensor, labels: Tensor) -> Tensor:
        return softmax_label_loss(self.scale * (_cosines(codes, self.centres) - self.margin * labels), labels)


OBJECTIVES = {"hyp2": HyP2, "csq": CSQ, "orthohash": OrthoHash}
