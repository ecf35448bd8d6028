"""The SVM's dual problem, solved in a few large steps.

With signed coefficients b (label times multiplier), a Gram matrix K and labels y of +1 or -1:

    minimise b'Kb / 2 - y'b    where    sum(b) = 0    and    0 <= y_i b_i <= cost_i

Everything here is float64, and every cost is positive.
"""

import torch
from torch import Tensor

NEWTON_STEPS = 25
INTERIOR_STEPS = 80
TOLERANCE = 1e-7  # in units of the margin


def solve_dual(gram: Tensor, signs: Tensor, costs: Tensor, start: Tensor | None = None) -> tuple[Tensor, int]:
    """The optimal coefficients, and the number of linear systems that it took to find them.

    Newton's method needs a handful, fewer from a `start` near the answer, but can cycle when K is
    nearly singular. The interior-point method needs about fifteen and always arrives.
    """
    scale = gram.diagonal().mean().item() or 1.0
    coefficients, steps = _newton(gram, signs, costs, start, scale)
    if coefficients is not None:
        return coefficients, steps
    coefficients, more = _interior_point(gram / scale, signs, costs * scale)
    return coefficients / scale, steps + more


def best_bias(outputs: Tensor, signs: Tensor, costs: Tensor) -> float:
    """The bias with the least hinge loss; the middle one where many tie, as in LIBSVM.

    The loss is piecewise linear in the bias, so its minimum is a weighted quantile of its corners.
    """
    corners, order = (signs - outputs).sort()
    slopes = costs[order].cumsum(0) - costs[signs > 0].sum()
    flat = 1e-9 * costs.min().item()
    first, last = int((slopes < -flat).sum()), int((slopes <= flat).sum())
    return (corners[first] + corners[min(last, len(corners) - 1)]).item() / 2


def _shift(point: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The t for which clamp(point + t, low, high) sums to zero."""
    corners, order = torch.cat([low - point, high - point]).sort()
    slopes = torch.where(order < len(point), 1, -1).cumsum(0)
    sums = (slopes[:-1] * corners.diff()).cumsum(0) + low.sum()
    after = min(int((sums < 0).sum()), len(sums) - 1)
    return corners[after + 1] - sums[after] / slopes[after].clamp(min=1)


def _newton(
    gram: Tensor, signs: Tensor, costs: Tensor, start: Tensor | None, scale: float
) -> tuple[Tensor | None, int]:
    """Guess which coefficients lie on a bound, solve for all the others at once, and guess again."""
    low, high = (signs * costs).clamp(max=0), (signs * costs).clamp(min=0)
    coefficients = torch.zeros_like(signs) if start is None else start
    guesses = set()
    for step in range(NEWTON_STEPS):
        point = coefficients + torch.addmv(signs, gram, coefficients, alpha=-1) / scale
        projected = (point + _shift(point, low, high)).clamp(low, high)
        if step and (projected - coefficients).abs().max() <= TOLERANCE * min(1 / scale, costs.max().item()):
            return coefficients, step
        is_free = (projected > low) & (projected < high)
        free = is_free.nonzero()[:, 0]
        coefficients = projected.masked_fill(is_free, 0)
        guess = (coefficients.sum().item(), free.sum().item(), len(free))
        if guess in guesses:
            break
        guesses.add(guess)
        if not len(free):
            continue
        rows = gram.index_select(0, free)
        block = rows.gather(1, free.expand(len(free), -1))
        block.diagonal().add_(1e-10 * scale)  # duplicates make the block singular
        factor, failed = torch.linalg.cholesky_ex(block.T)
        if failed:
            break
        target = torch.addmv(signs[free], rows, coefficients, alpha=-1)
        solved, balance = _solve(factor, torch.stack([target, torch.ones_like(target)], 1)).unbind(1)
        coefficients[free] = solved - balance * ((solved.sum() + coefficients.sum()) / balance.sum())
    return None, step + 1


def _solve(factor: Tensor, targets: Tensor) -> Tensor:
    # Several times quicker than cholesky_solve, which copies the factor.
    halfway = torch.linalg.solve_triangular(factor, targets, upper=False)
    return torch.linalg.solve_triangular(factor.T, halfway, upper=True)


def _interior_point(gram: Tensor, signs: Tensor, costs: Tensor) -> tuple[Tensor, int]:
    """Mehrotra's predictor and corrector. Rows 0 and 1 of `slack` and `price` are the two bounds."""
    sides = torch.stack([signs, -signs])
    first = (costs / 2).clamp(max=1)
    slack = torch.stack([first, costs - first])
    price = first.mean() / slack
    bias = signs.new_zeros(())
    for step in range(INTERIOR_STEPS):
        coefficients = signs * slack[0]
        gradient = gram @ coefficients - signs + bias
        gap = (slack * price).mean()
        residual = (gradient - (sides * price).sum(0)).abs().max()
        if gap < 1e-13 * slack[0].mean() and residual < TOLERANCE:
            break
        factor, failed = torch.linalg.cholesky_ex(gram + torch.diag((price / slack).sum(0) + 1e-11))
        if failed and not step:
            raise ValueError("The Gram matrix is not positive semi-definite.")
        if failed:  # rounding in K now outweighs what is left to gain
            break
        balance = _solve(factor, torch.ones_like(signs)[:, None])[:, 0]
        aim = torch.zeros_like(slack)
        for _ in ("predict", "correct"):
            solved = _solve(factor, ((sides * aim / slack).sum(0) - gradient)[:, None])[:, 0]
            bias_move = (solved.sum() + coefficients.sum()) / balance.sum()
            slack_move = sides * (solved - balance * bias_move)
            price_move = (aim - price * slack_move) / slack - price
            length = 1 / torch.maximum(-slack_move / slack, -price_move / price).max().clamp(min=1)
            reached = ((slack + length * slack_move) * (price + length * price_move)).mean()
            aim = (reached / gap) ** 3 * gap - slack_move * price_move
        length = 0.99 * length
        slack, price, bias = (
            slack + length * slack_move,
            price + length * price_move,
            bias + length * bias_move,
        )
    # The path only nears the bounds; zeros keep the support small.
    return (signs * slack[0]).masked_fill(slack[0] < 1e-10 * price[0] * slack[0].max(), 0), step + 1
