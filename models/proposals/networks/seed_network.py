"""A small convolutional network that says where seeds belong, and how far their objects may reach."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from retrieval.models.proposals.boxes import around
from retrieval.models.proposals.pixels import GRID

SCALES = (0.08, 0.18, 0.38, 0.75)  # typical object sizes, as fractions of the image
DETAIL = 32
CONTEXT = 48


class SeedMaps(NamedTuple):
    """A place is a grid cell at one scale; place p lies in cell p // len(SCALES)."""

    detail: Tensor  # (batch, (2 GRID)², DETAIL)
    context: Tensor  # (batch, GRID², CONTEXT)
    logits: Tensor  # (batch, places): that the extent is an object's box
    extents: Tensor  # (batch, places, 4): not clipped to the image


class SmallConvolution(nn.Conv2d):
    """For one small image on one thread, torch passes over oneDNN for a slower path."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training or maps.is_cuda or not torch.backends.mkldnn.is_available():
            return super().forward(maps)
        padding = cast(tuple[int, ...], self.padding)
        return torch.mkldnn_convolution(maps, self.weight, self.bias, padding, self.stride, self.dilation, 1)


class SeedNetwork(nn.Module):
    """An encoder down to 5 x 5 cells, and a decoder back up to one vector for each superpixel.

    It is trained with batch normalisation, and shipped with that folded into the convolutions.
    """

    anchors: Tensor

    def __init__(self, batch_norm: bool = False) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
            convolution = SmallConvolution(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2)
            norm = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()
            return nn.Sequential(convolution, norm, nn.ReLU(inplace=True))

        self.stem = layer(4, DETAIL, 4, 6)
        self.fine = nn.Sequential(layer(DETAIL, CONTEXT, 2), layer(CONTEXT, CONTEXT))
        self.middle = nn.Sequential(layer(CONTEXT, 64, 2), layer(64, 64))
        self.coarse = nn.Sequential(layer(64, 96, 2), layer(96, 96), layer(96, 64))
        self.middle_up = nn.Sequential(layer(64, 64), layer(64, CONTEXT))
        self.fine_up = layer(CONTEXT, CONTEXT)
        self.position = nn.Parameter(torch.zeros(1, 64, GRID // 2, GRID // 2))
        self.head = nn.Linear(CONTEXT, 5 * len(SCALES))
        self.register_buffer("anchors", anchors(), persistent=False)

    def forward(self, pixels: Tensor, gradients: Tensor) -> SeedMaps:
        edges = (gradients[:, :1] + gradients[:, 1:]).float().sqrt_().mul_(12)
        image = torch.stack([*pixels.float().unbind(1), edges[:, 0]], -1).sub_(112).div_(64)
        detail = self.stem(image.permute(0, 3, 1, 2))
        fine = self.fine(detail)
        middle = self.middle(fine)
        middle = middle + F.interpolate(self.coarse(middle), scale_factor=2) + self.position.to(middle.dtype)
        context = _rows(self.fine_up(fine + F.interpolate(self.middle_up(middle), scale_factor=2)))
        outputs = self.head(context).float().view(len(pixels), -1, 5)
        centre, scale = self.anchors[:, :2], self.anchors[:, 2:]
        size = outputs[..., 3:].contiguous().clamp(-2, 2).exp() * scale
        extents = around(centre + outputs[..., 1:3] * scale / 2, size)
        return SeedMaps(_rows(detail), context, outputs[..., 0] - 2, extents)


def anchors() -> Tensor:
    """The x, y and scale of every place: (places, 3)."""
    steps = (torch.arange(GRID) + 0.5) / GRID
    return torch.cartesian_prod(steps, steps, torch.tensor(SCALES))[:, [1, 0, 2]]


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)
