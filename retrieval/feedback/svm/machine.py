"""A two-class kernel support vector machine on torch tensors."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from retrieval.common.checks import positive_number
from retrieval.common.transfers import moved
from retrieval.errors import InputError
from retrieval.feedback.svm.dual import best_bias, solve_dual
from retrieval.feedback.svm.kernels import Kernel
from retrieval.feedback.vectors import BLOCK, Vectors

UNBOUNDED = 1e4  # times the cost: the squared hinge has no upper bound, and never nears this one
HOST_SAMPLES = 1200  # a smaller problem is solved on the host: a few transfers, not hundreds of launches


def fit_gram(
    gram: Tensor, signs: Tensor, costs: Tensor, start: Tensor | None = None, squared: bool = False
) -> tuple[Tensor, float]:
    """Signed coefficients and bias for an (n, n) float64 Gram matrix and labels of +1 and -1.

    A sample's loss is cost × hinge, or cost × hinge² / 2 if `squared`. One of no cost is left out.
    """
    if gram.is_cuda and len(gram) <= HOST_SAMPLES:
        start = None if start is None else start.cpu()
        coefficients, bias = fit_gram(gram.cpu(), signs.cpu(), costs.cpu(), start, squared)
        return moved(coefficients, gram.device), bias
    if not costs.all():
        kept = costs.nonzero()[:, 0]
        start = None if start is None else start[kept]
        block = gram.index_select(0, kept).gather(1, kept.expand(len(kept), -1))
        some, bias = fit_gram(block, signs[kept], costs[kept], start, squared)
        return torch.zeros_like(signs).index_copy_(0, kept, some), bias
    if squared:
        gram = gram.clone()
        gram.diagonal().add_(1 / costs)
        costs = costs * UNBOUNDED
    coefficients, _ = solve_dual(gram, signs, costs, start)
    return coefficients, best_bias(gram @ coefficients, signs, costs)


class KernelSVM:
    """The soft-margin SVM, on the device of the vectors that it is fitted to.

    >>> svm = KernelSVM("linear", cost=10).fit([[0.0], [4.0]], [False, True])
    >>> svm.decision_function([[1.0], [4.0]]).round(decimals=6).tolist()
    [-0.5, 1.0]
    """

    def __init__(
        self, kernel: str = "gaussian", cost: float = 1.0, gamma: float | None = None, squared: bool = False
    ) -> None:
        """With no `gamma`, it is one over the median distance between the training vectors."""
        self.kernel = Kernel(kernel, 1.0 if gamma is None else gamma)
        self.cost, self.gamma, self.squared = positive_number("cost", cost), gamma, squared
        self.vectors: Tensor | None = None
        self.coefficients, self.bias = torch.zeros(0, dtype=torch.float64), 0.0

    def fit(
        self,
        vectors: ArrayLike | Tensor,
        labels: ArrayLike | Tensor,
        weights: ArrayLike | Tensor | None = None,
        warm_start: bool = False,
    ) -> "KernelSVM":
        """Labels above zero are relevant. With `warm_start`, the first samples are those of the last fit."""
        points = Vectors(vectors).all(torch.float64)
        signs = (torch.as_tensor(labels).to(points) > 0).to(points) * 2 - 1
        costs = self.cost * (signs.abs() if weights is None else torch.as_tensor(weights).to(points))
        if not signs.shape == costs.shape == (len(points),):
            raise InputError(f"{len(points)} vectors need as many labels and weights.")
        if not (costs.isfinite() & (costs >= 0)).all():
            raise InputError("Weights must be finite, and none may be negative.")
        if len(signs[costs > 0].unique()) < 2:
            raise InputError("An SVM needs a relevant and an irrelevant sample, each with some weight.")
        if self.gamma is None:
            self.kernel = self.kernel.fitted(points)
        start = torch.zeros_like(signs)
        if warm_start:
            start[: len(self.coefficients)] = self.coefficients[: len(start)]
        gram = self.kernel(points, points)
        self.coefficients, self.bias = fit_gram(gram, signs, costs, start, self.squared)
        self.vectors = points
        return self

    def decision_function(self, vectors: ArrayLike | Tensor) -> Tensor:
        """(n,) float64: above zero on the relevant side, and ±1 on the margins."""
        if self.vectors is None:
            raise InputError("Fit the SVM before scoring with it.")
        points = Vectors(vectors, self.vectors.device, self.vectors.shape[1]).all(torch.float64)
        used = self.coefficients != 0
        support, coefficients = self.vectors[used], self.coefficients[used]
        return torch.cat([self.kernel(x, support) @ coefficients for x in points.split(BLOCK)]) + self.bias
