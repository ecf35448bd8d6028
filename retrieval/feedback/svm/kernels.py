"""Kernels between two sets of vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retrieval.common.checks import positive_number
from retrieval.common.linalg import squared_distances
from retrieval.common.transfers import block_on
from retrieval.errors import InputError

KERNELS = ("gaussian", "linear", "chi2")
CHI2_BLOCK = 2**20  # elements of the (left, right, d) array held at once


def chi2_distances(left: Tensor, right: Tensor) -> Tensor:
    """The sum of (x - y)² / (x + y) over the bins of two histograms; bins empty in both add nothing."""
    if any(len(side) and side.min() < 0 for side in (left, right)):
        raise InputError("The chi2 kernel is for histograms, but a value is negative. Use kernel='gaussian'.")
    tiny = torch.finfo(left.dtype).tiny
    blocks = left[:, None].split(max(1, block_on(left.device, CHI2_BLOCK) // max(1, right.numel())))
    return torch.cat([(x - right).square_().div_((x + right).clamp_(min=tiny)).sum(2) for x in blocks])


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma × distance), for the squared Euclidean or the chi-square distance, or the dot product."""

    name: str = "gaussian"
    gamma: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise InputError(f"kernel must be one of {', '.join(KERNELS)}, not {self.name!r}.")
        positive_number("gamma", self.gamma)

    def __call__(self, left: Tensor, right: Tensor, left_norms: Tensor | None = None) -> Tensor:
        if self.name == "linear":
            return left @ right.T
        return self.distances(left, right, left_norms).mul_(-self.gamma).exp_()

    def distances(self, left: Tensor, right: Tensor, left_norms: Tensor | None = None) -> Tensor:
        if self.name == "chi2":
            return chi2_distances(left, right)
        return squared_distances(left, right, left_norms)

    def fitted(self, sample: Tensor, sharpness: float = 1.0) -> "Kernel":
        """This kernel with a value of exp(-sharpness) between a typical pair of distinct vectors."""
        some = sample[:: max(1, len(sample) // 256)]
        distances = self.distances(some, some)
        distances = distances[distances > 1e-6 * distances.mean()]
        return Kernel(self.name, sharpness / distances.median().item() if len(distances) else 1.0)
