"""The coordinates in which the SVM sees vectors, fitted to a sample of the collection without labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retrieval.feedback.kernels import squared_norms

# In the unit ball, sums of products of multiples of 2⁻¹¹ are exact in float32. So a kernel value
# is the same whichever batch computed it, and a resumed or undone search equals the original.
GRID = 2.0**11
MAIN_AXES = 60
COMPACT = 256  # dimensions


@dataclass(frozen=True)
class Frame:
    """x becomes (x - centre) / scale, then is drawn into the unit ball, before and after the `basis`."""

    centre: Tensor  # (d,)
    scale: float
    softness: float | None = None  # None leaves lengths alone
    basis: Tensor | None = None  # (d, d), with columns no longer than 1

    def __call__(self, vectors: Tensor) -> Tensor:
        points = (vectors - self.centre).div_(self.scale)
        if self.softness is None:
            return points
        points = _into_ball(points, self.softness)
        return points if self.basis is None else _into_ball(points @ self.basis, self.softness / 4)

    @classmethod
    def fit(cls, sample: Tensor, normalize: bool, reweigh: bool) -> "Frame":
        """With many dimensions, `normalize` gives nearly unit length; with few, length still counts."""
        if not normalize:
            return cls(torch.zeros_like(sample[0]), 1.0)
        centre = sample.clamp(*sample.quantile(sample.new_tensor([0.01, 0.99]), dim=0)).mean(0)
        lengths = (sample - centre).double().norm(dim=1)
        scale = lengths.median().item() or lengths.max().item() or 1.0
        directions = _into_ball((sample - centre) / scale, 1e-6)
        covariance = (directions.T @ directions).double()
        covariance /= covariance.trace().clamp(min=1e-12)
        # The sum of squared variances is one over the number of dimensions that the points really use.
        softness = max(4 * covariance.square().sum().item(), 1e-3)
        return cls(centre, scale, softness, _basis(covariance, len(sample)) if reweigh else None)


def _into_ball(points: Tensor, softness: float) -> Tensor:
    factors = (squared_norms(points) + softness).rsqrt_().mul_(GRID)
    return points.mul_(factors[:, None]).round_().div_(GRID)


def _basis(covariance: Tensor, count: int) -> Tensor | None:
    """Half of the variance stays as it is. The other half goes evenly to the main axes.

    In long vectors the other axes are mostly noise, and fade. Many labels can still use them.
    """
    variances, axes = torch.linalg.eigh(covariance)
    variances, main = variances.clamp(min=0), min(MAIN_AXES, len(variances) // 4, count // 8)
    if not main or not variances[-1]:
        return None
    knee = variances[-1 - main].clamp(min=1e-3 * variances[-1])
    fading = min(2.0, max(0.0, 2 * (len(variances) / COMPACT - 1)))
    emphasis = (variances / (variances + knee)) ** fading / (variances + knee)
    gains = (1 + emphasis / (emphasis @ variances)).sqrt()
    return (axes * (gains / gains.max()) * GRID).round().float() / GRID
