import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from retrieval.models.network import pooling


def random_boxes(*shape):
    corners = torch.rand(*shape, 2, 2).sort(-2).values
    return corners.flatten(-2)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (7, 7), (5, 13), (16, 16), (30, 9)])
def test_pyramid_max_is_adaptive_pooling_of_each_crop(rows, columns):
    torch.manual_seed(rows)
    maps, boxes, levels = torch.randn(2, rows, columns, 3), random_boxes(2, 12), (1, 2, 3, 4)
    boxes[0, 0] = torch.tensor([0, 0, 1, 1.0])
    pooled = pooling.pyramid_max(maps, boxes, levels)
    assert pooled.shape == (2, 12, 3 * 30)
    for image, proposal in np.ndindex(2, 12):
        x0, y0, x1, y1 = boxes[image, proposal].tolist()
        crop = maps[image, int(y0 * rows) : math.ceil(y1 * rows), int(x0 * columns) : math.ceil(x1 * columns)]
        bins = [functional.adaptive_max_pool2d(crop.permute(2, 0, 1), level).flatten() for level in levels]
        assert torch.equal(pooled[image, proposal], torch.cat(bins))


def test_pyramid_max_gives_a_box_with_no_area_its_cell():
    maps = torch.arange(9.0).view(1, 3, 3, 1) - 20
    boxes = torch.tensor([[[1, 1, 1, 1], [0, 0, 0, 0.0]]])
    assert pooling.pyramid_max(maps, boxes, (1,)).flatten().tolist() == [-12, -20]


def test_pyramid_mean_matches_means_over_an_enlarged_map():
    torch.manual_seed(0)
    maps = torch.randn(1, 4, 5, 3)
    pixels = maps[0].repeat_interleave(25, 0).repeat_interleave(20, 1)  # 100 x 100
    boxes = torch.tensor([[[0.1, 0.22, 0.7, 0.9]]])
    bins = torch.tensor([[0, 0, 1, 1], [0.5, 0, 1, 0.5], [1, 0, 2, 1], [2, 0, 3, 1.0]])
    inside = [pixels[22:90, 10:70], pixels[22:56, 40:70], pixels[22:90, 70:]]
    expected = torch.cat([*(part.mean((0, 1)) for part in inside), torch.zeros(3)])
    torch.testing.assert_close(pooling.pyramid_mean(maps, boxes, bins)[0, 0], expected)


def test_cross_hypothesis_pooling_ignores_padding():
    scores = torch.tensor([[[1.0, 5], [3, 2], [99, 99]]])
    valid = torch.tensor([[True, True, False]])
    assert pooling.cross_hypothesis_max(scores, valid).tolist() == [[3, 5]]
    expected = [math.log((math.exp(a) + math.exp(b)) / 2) for a, b in ((1, 3), (5, 2))]
    assert pooling.cross_hypothesis_smooth_max(scores, valid)[0].tolist() == pytest.approx(expected)


def test_fuse_is_the_mean_kronecker_product():
    rng = np.random.default_rng(0)
    probabilities, projections = rng.random((2, 6, 4)), rng.normal(size=(2, 6, 5))
    fused = pooling.fuse(torch.from_numpy(probabilities / 6), torch.from_numpy(projections))
    for image in range(2):
        products = [np.kron(p, h) for p, h in zip(probabilities[image], projections[image], strict=True)]
        np.testing.assert_allclose(fused[image].flatten(), np.mean(products, 0))
