"""Fit the seed network to labelled boxes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from retrieval.models.proposals.boxes import areas, centres, iou, sizes, take
from retrieval.models.proposals.fitting.descent import minimise
from retrieval.models.proposals.fitting.examples import Example, altered, mosaic, recoloured
from retrieval.models.proposals.networks.seed_network import SeedMaps, SeedNetwork
from retrieval.models.proposals.pixels import GRID, gradients

BATCH = 32
PLACES_PER_OBJECT = 24


def fit_seeds(examples: Sequence[Example], steps: int, random: np.random.Generator) -> SeedNetwork:
    network = SeedNetwork(batch_norm=True)
    nn.init.normal_(network.head.weight, std=0.01)
    nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)

    def loss() -> Tensor:
        views = [
            mosaic(examples, random) if random.random() < 0.12 else altered(examples[index], random)
            for index in random.integers(len(examples), size=BATCH)
        ]
        pixels = recoloured(torch.stack([view.pixels for view in views]))
        with torch.autocast("cpu", torch.bfloat16):
            maps = network(pixels, gradients(pixels))
        return seed_loss(maps, network.anchors, [view.boxes for view in views])

    minimise(loss, network, steps, 8e-3, "Seeds")
    for layer in list(network.modules()):
        if isinstance(layer, nn.Sequential) and isinstance(layer[0], nn.Conv2d):
            layer[0], layer[1] = fuse_conv_bn_eval(layer[0], cast(nn.BatchNorm2d, layer[1])), nn.Identity()
    return network.requires_grad_(False)


def seed_loss(maps: SeedMaps, anchors: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    """Places near an object's centre and size regress its box; every place predicts how well it did."""
    objects = torch.cat(list(boxes))
    image = torch.repeat_interleave(torch.tensor([len(each) for each in boxes]))
    spread = 0.2 * sizes(objects) + 0.3 / GRID
    offsets = [
        (anchors[:, axis] - centres(objects)[:, axis, None]) / spread[:, axis, None] for axis in (0, 1)
    ]
    mismatch = (anchors[:, 2].log() - areas(objects).log()[:, None] / 2) / 0.4
    nearness = -(offsets[0] ** 2 + offsets[1] ** 2) / 2 - mismatch**2 / 2
    # Gumbel noise turns the top places into a sample, so that a large object reaches all of its places.
    chosen = (nearness - torch.empty_like(nearness).exponential_().log()).topk(PLACES_PER_OBJECT).indices
    weight = (nearness.gather(1, chosen) / 2).softmax(1)
    predicted = take(maps.extents.flatten(0, 1)[None], (image[:, None] * len(anchors) + chosen)[None])[0]
    regression = (weight * box_error(predicted, objects[:, None])).sum() / max(len(objects), 1)

    extents = maps.extents.detach().clamp(0, 1)
    best = torch.zeros_like(maps.logits).scatter_reduce_(
        0, image[:, None].expand(-1, len(anchors)), iou(extents[image], objects[:, None]), "amax"
    )
    # Large extents nearly repeat their neighbours, so each counts for less.
    importance = 1 / anchors[:, 2]
    target = ((best - 0.3) / 0.5).clamp(0, 1)
    return regression + 8 * F.binary_cross_entropy_with_logits(
        maps.logits, target, importance / importance.mean()
    )


def box_error(predicted: Tensor, truth: Tensor) -> Tensor:
    """One less the overlap, plus a corner distance that still has a slope when the boxes are apart."""
    distance = ((predicted - truth).unflatten(-1, (2, 2)) / (sizes(truth)[..., None, :] + 0.02)).abs()
    return 1 - iou(predicted, truth) + 0.5 * distance.mean((-1, -2))
