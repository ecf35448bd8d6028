"""The coordinates in which the SVM sees vectors, fitted to a sample of the collection without labels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from retrieval.common.linalg import moments, pca, squared_norms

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
    basis: Tensor | None = None  # (d, at most d), with columns no longer than 1

    def __call__(self, vectors: Tensor) -> Tensor:
        points = (vectors - self.centre).div_(self.scale)
        if self.softness is None:
            return points
        points = _into_ball(points, self.softness)
        return points if self.basis is None else _into_ball(points @ self.basis, self.softness / 4)

    def to(self, device: torch.device) -> "Frame":
        basis = None if self.basis is None else self.basis.to(device)
        return replace(self, centre=self.centre.to(device), basis=basis)

    @classmethod
    def fit(cls, sample: Tensor, normalize: bool, reweigh: bool, movable: bool) -> "Frame":
        """With many dimensions, `normalize` gives nearly unit length; with few, length still counts.

        If the kernel is `movable`, the same about any origin, then the points are centred in any case:
        far from the origin, float32 would lose their distances.
        """
        if not (normalize or movable):
            return cls(torch.zeros_like(sample[0]), 1.0)
        centre = sample.clamp(*sample.quantile(sample.new_tensor([0.01, 0.99]), dim=0)).mean(0)
        if not normalize:
            return cls(centre, 1.0)
        lengths = (sample - centre).double().norm(dim=1)
        scale = lengths.median().item() or lengths.max().item() or 1.0
        directions = _into_ball((sample - centre) / scale, 1e-6)
        covariance = moments(directions)
        covariance /= covariance.trace().clamp(min=1e-12)
        # The sum of squared variances is one over the number of dimensions that the points really use.
        softness = max(4 * covariance.square().sum().item(), 1e-3)
        return cls(centre, scale, softness, _basis(directions) if reweigh else None)


def _into_ball(points: Tensor, softness: float) -> Tensor:
    # A GPU orders a sum by the batch's shape. In float64 the order does not reach the result.
    norms = points.square().sum(1, dtype=torch.float64).float() if points.is_cuda else squared_norms(points)
    factors = (norms + softness).rsqrt_().mul_(GRID)
    return points.mul_(factors[:, None]).round_().div_(GRID)


def _basis(directions: Tensor) -> Tensor | None:
    """Half of the variance stays as it is. The other half goes evenly to the main axes.

    In long vectors the other axes are mostly noise, and fade. Many labels can still use them.
    """
    (count, dimensions), (squares, axes) = directions.shape, pca(directions)
    variances, main = squares / squares.sum().clamp(min=1e-12), min(MAIN_AXES, dimensions // 4, count // 8)
    if not main or not variances[-1]:
        return None
    knee = variances[-1 - main].clamp(min=1e-3 * variances[-1])
    fading = min(2.0, max(0.0, 2 * (dimensions / COMPACT - 1)))
    emphasis = (variances / (variances + knee)) ** fading / (variances + knee)
    gains = (1 + emphasis / (emphasis @ variances)).sqrt()
    return (axes * (gains / gains.max()) * GRID).round().float() / GRID
