"""The primitives, in two forms with the same functions: `cpu` (numba) and `gpu` (Triton).

Superpixels start on a grid and are numbered row by row. All but `soft_nms` work on whole numbers,
so both forms give identical results, whatever the order of their sums.
"""

from importlib import import_module
from types import ModuleType

from torch import Tensor

FAR = 1 << 20  # the distance to what cannot be reached, and the weight of an absent edge
INDEX_BITS = 9  # a sort key holds a superpixel's number in its lowest bits

# An edge is stored once, at its earlier end: slot s leads STEPS[s] (rows, columns) on through the grid.
STEPS = tuple((row, column) for row in range(3) for column in range(-2, 3) if (row, column) > (0, 0))
SLOTS = len(STEPS)


def kernels_for(tensor: Tensor) -> ModuleType:
    return import_module(f"{__name__}.{'gpu' if tensor.is_cuda else 'cpu'}")
