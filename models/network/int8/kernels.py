"""The steps around an int8 matrix product, each fused into one pass over a token's channels.

Rounded tokens are (tokens, channels) bytes with a (tokens, 2) grid: the step and offset of each token.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32, int32, uint32

from retrieval.common import compiling

Rounded = tuple[np.ndarray, np.ndarray]
Bump = tuple[float32, tuple[float32, ...]]  # where it ends, and its coefficients


def _bump(tail: Callable[[float], float], end: float) -> Bump:
    """GELU(x) = max(x, 0) - |x| Φ(-|x|). The second term is a bump, and a polynomial for it vectorises."""
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(lambda x: x * tail(x)), 8, (0, end))
    return float32(end), tuple(fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(float32))


GELU = _bump(lambda x: math.erfc(x / math.sqrt(2)) / 2, 4.0)
QUICK_GELU = _bump(lambda x: 1 / (1 + math.exp(1.702 * x)), 5.0)  # CLIP's, with a sigmoid for Φ

kernel = compiling.kernel(fastmath=True, error_model="numpy")


@kernel
def _round(values: np.ndarray, whole: np.ndarray, grid: np.ndarray) -> None:
    """Write unsigned bytes, so that a value is whole * grid[0] + grid[1]. Zero is exact."""
    # Only integer maxima are vectorised. A float's bits sort as it does if signed, and by its depth if not.
    bits, top, bottom = values.view(int32), int32(0), uint32(0)
    for place in range(len(bits)):
        top, bottom = max(top, bits[place]), max(bottom, uint32(bits[place]))
    low = min(uint32(bottom).view(float32), float32(0))
    high = max(int32(top).view(float32), float32(1e-20))
    steps = float32(254) / (high - low)
    zero = np.ceil(-low * steps)
    for place in range(len(values)):
        whole[place] = int32(np.rint(values[place] * steps + zero))
    grid[0], grid[1] = 1 / steps, -zero / steps


@kernel
def round_tokens(tokens: np.ndarray) -> Rounded:
    """Round each of (tokens, channels)."""
    whole, grids = np.empty(tokens.shape, np.uint8), np.empty((len(tokens), 2), float32)
    for token in range(len(tokens)):
        _round(tokens[token], whole[token], grids[token])
    return whole, grids


@kernel
def normalise(tokens: np.ndarray, balance: np.ndarray, epsilon: float) -> Rounded:
    """Layer-normalise each of (tokens, channels), multiply it by `balance`, and round it."""
    count, width = tokens.shape
    whole, grids = np.empty(tokens.shape, np.uint8), np.empty((count, 2), float32)
    values = np.empty(width, float32)
    for token in range(count):
        total = squares = float32(0)
        for channel in range(width):
            total += tokens[token, channel]
        mean = total / float32(width)
        for channel in range(width):
            centred = tokens[token, channel] - mean
            squares += centred * centred
            values[channel] = centred * balance[channel]
        _round(values, whole[token], grids[token])
        deviation = math.sqrt(squares / width + epsilon)
        grids[token, 0] /= deviation
        grids[token, 1] /= deviation
    return whole, grids


@kernel
def activate(products: np.ndarray, grids: np.ndarray, terms: np.ndarray, gelu: Bump) -> Rounded:
    """Finish a linear layer, apply GELU, and round again."""
    end, coefficients = gelu
    whole, new_grids = np.empty(products.shape, np.uint8), np.empty_like(grids)
    values = np.empty(products.shape[1], float32)
    for token in range(len(products)):
        step, offset = grids[token, 0], grids[token, 1]
        for channel in range(len(values)):
            value = _output(products[token, channel], step, offset, terms, channel)
            size, bump = min(abs(value), end), float32(0)
            for coefficient in coefficients:
                bump = bump * size + coefficient
            values[channel] = max(value, float32(0)) - bump
        _round(values, whole[token], new_grids[token])
    return whole, new_grids


@kernel
def finish(
    products: np.ndarray,
    grids: np.ndarray,
    terms: np.ndarray,
    shortcut: np.ndarray | None,
    result: np.ndarray,
) -> None:
    """Finish a linear layer, and add the shortcut if there is one."""
    for token in range(len(products)):
        step, offset = grids[token, 0], grids[token, 1]
        for channel in range(products.shape[1]):
            value = _output(products[token, channel], step, offset, terms, channel)
            result[token, channel] = value if shortcut is None else value + shortcut[token, channel]


@kernel
def _output(product: float32, step: float32, offset: float32, terms: np.ndarray, channel: int) -> Any:
    return product * step * terms[0, channel] + offset * terms[1, channel] + terms[2, channel]
