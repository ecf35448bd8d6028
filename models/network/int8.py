"""ConvNeXt's blocks with their two matrix products in 8-bit integers, for processors with AVX-512 VNNI.

Each cell of a map has its own scale, so there is nothing to calibrate, and no image affects another.
"""

import copy
import math
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import float32, int32, uint32
from timm.layers import Mlp
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn

TILE = 2**19  # hidden values at a time, so that they stay in cache between the two products

# GELU(x) = max(x, 0) - |x| Φ(-|x|). The second term is a bump, and a polynomial for it vectorises.
BUMP_END = 4.0
BUMP = tuple(
    np.polynomial.Chebyshev.interpolate(
        np.vectorize(lambda x: x * math.erfc(x / math.sqrt(2)) / 2), 8, (0, BUMP_END)
    )
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(float32)
)

kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def has_int8_form(body: nn.Module) -> bool:
    blocks = [module for module in body.modules() if isinstance(module, ConvNeXtBlock)]
    return bool(blocks) and all(
        type(block.mlp) is Mlp
        and "GELU" in type(block.mlp.act).__name__
        and isinstance(block.norm, nn.LayerNorm)
        and isinstance(block.shortcut, nn.Identity)
        for block in blocks
    )


@torch.no_grad()
def int8_form(body: nn.Module) -> nn.Module:
    """A copy of a network that `has_int8_form`, for inference on the CPU."""
    blocks = {id(block): Int8Block(block) for block in body.modules() if isinstance(block, ConvNeXtBlock)}
    return copy.deepcopy(body, blocks)


class Int8Weights:
    """A linear layer's (outputs, inputs) weights as whole numbers, with a scale for each output."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        scales = weight.abs().amax(1).clamp(min=1e-30) / 127
        whole = (weight / scales[:, None]).round_()
        self.matrix = whole.to(torch.int8).T
        self.terms = torch.stack([scales, scales * whole.sum(1), bias]).numpy()

    def times(self, rows: np.ndarray) -> np.ndarray:
        return torch._int_mm(torch.from_numpy(rows), self.matrix).numpy()


class Int8Block(nn.Module):
    """Stands in for one of timm's ConvNeXtBlock."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.spread, self.epsilon = block.conv_dw, block.norm.eps
        widen, narrow, norm = block.mlp.fc1, block.mlp.fc2, block.norm
        weight = widen.weight.flatten(1) * norm.weight
        # Channels differ greatly in weight. Giving half of that to the activations halves the rounding error.
        balance = weight.norm(dim=0).clamp(min=1e-12).sqrt()
        self.balance = balance.numpy()
        self.widen = Int8Weights(weight / balance, widen.bias + widen.weight.flatten(1) @ norm.bias)
        gamma = torch.ones_like(narrow.bias) if block.gamma is None else block.gamma
        self.narrow = Int8Weights(narrow.weight.flatten(1) * gamma[:, None], narrow.bias * gamma)

    def forward(self, maps: Tensor) -> Tensor:
        result = self.spread(maps).contiguous(memory_format=torch.channels_last)
        cells, shortcut = (m.permute(0, 2, 3, 1).flatten(0, 2).contiguous().numpy() for m in (result, maps))
        step = max(1, TILE // self.widen.matrix.shape[1])
        for start in range(0, len(cells), step):
            tile = slice(start, start + step)
            whole, grids = _normalise(cells[tile], self.balance, self.epsilon)
            whole, grids = _activate(self.widen.times(whole), grids, self.widen.terms)
            _add(self.narrow.times(whole), grids, self.narrow.terms, shortcut[tile], cells[tile])
        return result


@kernel
def _round(values: np.ndarray, whole: np.ndarray, grid: np.ndarray) -> None:
    """Write int8 and its grid, so that a value is whole * grid[0] + grid[1]. Zero stays exact."""
    # Only integer maxima are vectorised. A float's bits sort as it does if signed, and by its depth if not.
    bits, top, bottom = values.view(int32), int32(0), uint32(0)
    for place in range(len(bits)):
        top, bottom = max(top, bits[place]), max(bottom, uint32(bits[place]))
    low = min(uint32(bottom).view(float32), float32(0))
    high = max(int32(top).view(float32), float32(1e-20))
    steps = float32(254) / (high - low)
    zero = np.ceil(-low * steps) - float32(128)
    for place in range(len(values)):
        whole[place] = int32(np.rint(values[place] * steps + zero))
    grid[0], grid[1] = 1 / steps, -zero / steps


@kernel
def _normalise(cells: np.ndarray, balance: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Layer-normalise and round each of (cells, channels)."""
    count, width = cells.shape
    whole, grids = np.empty(cells.shape, np.int8), np.empty((count, 2), float32)
    values = np.empty(width, float32)
    for cell in range(count):
        total = squares = float32(0)
        for channel in range(width):
            total += cells[cell, channel]
        mean = total / float32(width)
        for channel in range(width):
            centred = cells[cell, channel] - mean
            squares += centred * centred
            values[channel] = centred * balance[channel]
        _round(values, whole[cell], grids[cell])
        deviation = math.sqrt(squares / width + epsilon)
        grids[cell, 0] /= deviation
        grids[cell, 1] /= deviation
    return whole, grids


@kernel
def _activate(products: np.ndarray, grids: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finish a linear layer, apply GELU, and round again."""
    whole, new_grids = np.empty(products.shape, np.int8), np.empty_like(grids)
    values = np.empty(products.shape[1], float32)
    for cell in range(len(products)):
        step, offset = grids[cell, 0], grids[cell, 1]
        for channel in range(len(values)):
            value = _output(products[cell, channel], step, offset, terms, channel)
            size, bump = min(abs(value), float32(BUMP_END)), float32(0)
            for coefficient in BUMP:
                bump = bump * size + coefficient
            values[channel] = max(value, float32(0)) - bump
        _round(values, whole[cell], new_grids[cell])
    return whole, new_grids


@kernel
def _add(
    products: np.ndarray, grids: np.ndarray, terms: np.ndarray, shortcut: np.ndarray, result: np.ndarray
) -> None:
    """Finish a linear layer, and add the shortcut."""
    for cell in range(len(products)):
        step, offset = grids[cell, 0], grids[cell, 1]
        for channel in range(products.shape[1]):
            value = _output(products[cell, channel], step, offset, terms, channel)
            result[cell, channel] = value + shortcut[cell, channel]


@kernel
def _output(product: int, step: float32, offset: float32, terms: np.ndarray, channel: int) -> Any:
    return float32(product) * step * terms[0, channel] + offset * terms[1, channel] + terms[2, channel]
