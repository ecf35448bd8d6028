"""The working image, and the pixel measurements that every later stage shares."""

import torch
from torch import Tensor
from torch.nn import functional as F

SIDE = 160
CELL = 8  # one superpixel starts in each CELL x CELL square
GRID = SIDE // CELL


def resize(pixels: Tensor, height: int = SIDE, width: int = SIDE) -> Tensor:
    """Squash (batch, 3, H, W) uint8 pixels to the given size."""
    if pixels.is_cuda:  # only the CPU resamples bytes
        smooth = F.interpolate(pixels.float(), (height, width), mode="bilinear", antialias=True)
        return smooth.round().to(torch.uint8)
    return F.interpolate(pixels, (height, width), mode="bilinear", antialias=True).contiguous()


def gradients(pixels: Tensor) -> Tensor:
    """Absolute central differences across x and across y, summed over colours: (batch, 2, H, W) int16."""
    values = pixels.to(torch.int16, memory_format=torch.contiguous_format)
    result = torch.zeros_like(values[:, :2])
    across_x = (values[..., 2:] - values[..., :-2]).abs_()
    across_y = (values[..., 2:, :] - values[..., :-2, :]).abs_()
    result[:, 0, :, 1:-1] = across_x[:, 0] + across_x[:, 1] + across_x[:, 2]
    result[:, 1, 1:-1] = across_y[:, 0] + across_y[:, 1] + across_y[:, 2]
    return result
