"""PCA, ITQ, k-means and L-BFGS, in torch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

WIDE = 4096  # dimensions, beyond which a covariance matrix costs too much


def squared_norms(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1)


def squared_distances(left: Tensor, right: Tensor, left_norms: Tensor | None = None) -> Tensor:
    """(l, d) and (r, d) give (l, r). It is quickest with the longer set on the left."""
    left_norms = squared_norms(left) if left_norms is None else left_norms
    return (left @ (-2 * right).T).add_(left_norms[:, None]).add_(squared_norms(right)).clamp_(min=0)


def moments(points: Tensor) -> Tensor:
    """(..., n, d) gives (..., d, d), or for very long vectors the (..., n, n) of the same eigenvalues."""
    count, width = points.shape[-2:]
    return (points @ points.mT if width > max(WIDE, count) else points.mT @ points).double()


def pca(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The rising sums of squares along the axes of (..., n, d) points, and the axes as float64 columns."""
    squares, axes = torch.linalg.eigh(moments(centred))
    squares = squares.clamp(min=0)
    if axes.shape[-1] < centred.shape[-1]:
        axes = centred.double().mT @ (
            axes * (squares + 1e-6 * squares[..., -1:] + 1e-30).rsqrt()[..., None, :]
        )
    return squares, axes


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """The (..., d, count) directions of most variance, the first one first, padded with zeros."""
    axes = pca(centred)[1].flip(-1)[..., :count].float()
    return functional.pad(axes, (0, count - axes.shape[-1]))


def itq(centred: Tensor, bits: int, rounds: int = 40, generator: torch.Generator | None = None) -> Tensor:
    """Iterative quantisation (Gong and Lazebnik): the main axes, turned so that taking signs loses least.

    (..., n, d) gives (..., d, bits).
    """
    axes = pca(centred)[1][..., -bits:].float()
    projected = centred @ axes
    rotation = torch.linalg.qr(torch.randn(bits, axes.shape[-1], generator=generator)).Q.T.to(axes.device)
    for _ in range(rounds):
        left, _, right = torch.linalg.svd(projected.mT @ (projected @ rotation).sign(), full_matrices=False)
        rotation = left @ right
    return axes @ rotation


def k_means(points: Tensor, centres: Tensor, rounds: int) -> Tensor:
    """Lloyd's steps from these (k, d) centres. A centre that has no point stays where it is."""
    norms = squared_norms(points)
    for _ in range(rounds):
        nearest = squared_distances(points, centres, norms).argmin(1)
        sizes = nearest.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres


@torch.enable_grad()
def lbfgs(loss: Callable[[Tensor], Tensor], *shape: int, steps: int = 300) -> Tensor:
    """The values of this shape with the least loss, sought from zeros."""
    values = torch.zeros(shape, requires_grad=True)
    optimiser = torch.optim.LBFGS([values], max_iter=steps, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (total := loss(values)).backward()
        return total

    optimiser.step(step)
    return values.detach()
