"""ConvNeXt and transformer blocks with their linear layers in 8-bit integers, for x86 processors.

Each token, or cell of a map, has its own scale, so there is nothing to calibrate, and no image affects
another. The matrix products are oneDNN's, through torch.
"""

import copy
from typing import Any

import numpy as np
import torch
from timm.layers import Mlp
from timm.models.convnext import ConvNeXtBlock
from timm.models.vision_transformer import Attention, Block
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common.threads import even_slices
from retrieval.models.network.int8.kernels import (
    GELU,
    Bump,
    Rounded,
    activate,
    finish,
    normalise,
    round_tokens,
)

TILE = 2**19  # hidden values at a time, so that they stay in cache between the two products
PAIR_LIMIT = 127  # With rounding, two weights then sum to 128 at most, and 255 times that fits 16 bits.


def has_int8_form(body: nn.Module) -> bool:
    blocks = [module for module in body.modules() if type(module) in (ConvNeXtBlock, Block)]
    return bool(blocks) and all(map(_is_plain, blocks))


def _is_plain(block: Any) -> bool:
    mlp = block.mlp
    if type(mlp) is not Mlp or type(mlp.act).__name__ not in ("GELU", "GELUTanh"):
        return False
    if type(block) is ConvNeXtBlock:
        norms, unused = [block.norm], [mlp.norm, block.shortcut]
    elif type(block.attn) is Attention and getattr(block.attn, "gate", None) is None:
        norms, unused = [block.norm1, block.norm2], [mlp.norm]
    else:
        return False
    return all(isinstance(norm, nn.LayerNorm) and norm.bias is not None for norm in norms) and all(
        isinstance(layer, nn.Identity) for layer in unused
    )


@torch.no_grad()
def int8_form(body: nn.Module, with_bfloat16: bool = False) -> nn.Module:
    """A copy of a network that `has_int8_form`, for inference on the CPU, perhaps under autocast."""
    replaced: dict[int, nn.Module] = {}
    block: Any
    for block in body.modules():
        if type(block) is ConvNeXtBlock:
            replaced[id(block)] = Int8ConvNeXtBlock(block)
        elif type(block) is Block:
            replaced |= {
                id(block.norm1): nn.Identity(),
                id(block.attn.qkv): Int8Linear(block.attn.qkv, block.norm1),
                id(block.attn.proj): Int8Linear(block.attn.proj),
                id(block.norm2): nn.Identity(),
                id(block.mlp): Int8Mlp(block.mlp, block.norm2),
            }
    copied = copy.deepcopy(body, replaced)
    for block in copied.modules():
        if with_bfloat16 and type(block) is Attention:
            # On a CPU, torch's fused attention gains nothing from bfloat16.
            block.fused_attn = False  # type: ignore[misc]
    return copied


class Int8Product:
    """Unsigned bytes times (outputs, inputs) weights. AVX2 adds two neighbouring products in 16 bits.

    The usual guard against overflow is 7-bit weights. Bounding each pair's sum instead loses far less.
    """

    def __init__(self, weight: Tensor) -> None:
        pairs = functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
        largest = weight.abs().amax(1).maximum(pairs.abs().amax(1))
        self.scales = largest.clamp(min=1e-30) / PAIR_LIMIT
        self.whole = (weight / self.scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(self.whole, None)
        self._no_scaling = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        given, plain = (torch.from_numpy(tokens), 1.0, 0), (1.0, 0, torch.float32, "none")
        multiply = torch.ops.onednn.qlinear_pointwise
        return multiply(*given, self._packed, *self._no_scaling, None, *plain, [], "").numpy()


class Int8Linear(nn.Module):
    """A linear layer, with the layer norm before it and the factors of its outputs folded in, if given."""

    def __init__(self, linear: Any, norm: Any = None, factors: Tensor | None = None) -> None:
        super().__init__()
        weight = linear.weight.flatten(1)
        bias = weight.new_zeros(len(weight)) if linear.bias is None else linear.bias
        self.norm: tuple[np.ndarray, float] | None = None
        if norm is not None:
            weight, bias = weight * norm.weight, bias + weight @ norm.bias
            # Channels differ greatly in weight. Giving half of that to the tokens halves the rounding error.
            balance = weight.norm(dim=0).clamp(min=1e-12).sqrt()
            weight, self.norm = weight / balance, (balance.numpy(), norm.eps)
        if factors is not None:
            weight, bias = weight * factors[:, None], bias * factors
        self.product = Int8Product(weight)
        scales = self.product.scales
        self.terms = torch.stack([scales, scales * self.product.whole.sum(1), bias]).numpy()
        self.out_features = len(weight)

    def rounded(self, tokens: np.ndarray) -> Rounded:
        return round_tokens(tokens) if self.norm is None else normalise(tokens, *self.norm)

    def forward(self, tokens: Tensor) -> Tensor:
        result = tokens.new_empty(*tokens.shape[:-1], self.out_features, dtype=torch.float32)
        whole, grids = self.rounded(_rows(tokens.float()))
        finish(self.product(whole), grids, self.terms, None, _rows(result))
        return result


class Int8Mlp(nn.Module):
    """A layer norm, and two linear layers with GELU between them."""

    def __init__(self, mlp: Any, norm: Any, factors: Tensor | None = None, gelu: Bump = GELU) -> None:
        super().__init__()
        self.gelu = gelu
        self.widen, self.narrow = Int8Linear(mlp.fc1, norm), Int8Linear(mlp.fc2, factors=factors)

    def forward(self, tokens: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """(..., channels) tokens. Given a shortcut to add, it writes over them."""
        result = tokens.new_empty(tokens.shape) if shortcut is None else tokens
        widen, narrow, rows, results = self.widen, self.narrow, _rows(tokens), _rows(result)
        added = None if shortcut is None else _rows(shortcut)
        for tile in even_slices(len(rows), 1 + len(rows) * widen.out_features // TILE):
            whole, grids = widen.rounded(rows[tile])
            whole, grids = activate(widen.product(whole), grids, widen.terms, self.gelu)
            before = None if added is None else added[tile]
            finish(narrow.product(whole), grids, narrow.terms, before, results[tile])
        return result


class Int8ConvNeXtBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.spread, self.mlp = block.conv_dw, Int8Mlp(block.mlp, block.norm, block.gamma)

    def forward(self, maps: Tensor) -> Tensor:
        cells = self.spread(maps).permute(0, 2, 3, 1).contiguous()
        return self.mlp(cells, maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _rows(tokens: Tensor) -> np.ndarray:
    """(tokens, channels), sharing the memory of a contiguous tensor."""
    return tokens.flatten(0, -2).contiguous().numpy()
