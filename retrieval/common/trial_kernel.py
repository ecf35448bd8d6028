"""A Triton kernel with the operations of ours that older cards lack, for `devices` to try."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def running_sums(values: Tensor) -> Tensor:
    """In reverse order."""
    sums = torch.zeros_like(values)
    _running_sums[(1,)](values, sums, len(values))
    return sums


@triton.jit
def _running_sums(values: tl.tensor, sums: tl.tensor, COUNT: tl.constexpr) -> None:
    at = tl.arange(0, COUNT)
    tl.atomic_add(sums + at, tl.gather(tl.cumsum(tl.load(values + at), 0), COUNT - 1 - at, 0), sem="relaxed")
