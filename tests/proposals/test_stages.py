"""The stages between the primitives, against worked examples and plain loops."""

import numpy as np
import pytest
import torch

from retrieval.data.scenes import draw_scene
from retrieval.models.proposals.geodesic import UNIT, critical_sets, edge_weights, level_sets
from retrieval.models.proposals.heuristic import farthest_seeds, heuristic_candidates
from retrieval.models.proposals.kernels import FAR
from retrieval.models.proposals.networks.ranker import STRIPS, outline_profiles
from retrieval.models.proposals.pixels import SIDE, gradients, resize
from retrieval.models.proposals.recall import best_overlaps
from retrieval.models.proposals.stored import SHIPPED, read_weights
from retrieval.models.proposals.superpixels import far_ends, oversegment


@pytest.fixture(scope="module")
def pixels():
    scenes = np.stack([draw_scene(np.random.default_rng(seed))[0] for seed in range(3)])
    return resize(torch.tensor(scenes).permute(0, 3, 1, 2))


def test_gradients_match_numpy(pixels):
    expected = np.abs(np.gradient(pixels.double().numpy(), axis=(3, 2))).sum(2).swapaxes(0, 1) * 2
    np.testing.assert_array_equal(gradients(pixels)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])


def test_superpixels_do_not_straddle_a_sharp_edge():
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    disc = (x - 70) ** 2 + (y - 85) ** 2 < 43**2
    image = (40 + 170 * disc).to(torch.uint8).expand(1, 3, -1, -1)
    labels = oversegment(image, gradients(image)).labels[0]
    assert not set(labels[disc].tolist()) & set(labels[~disc].tolist())


def test_edges_join_superpixels_that_touch_and_weigh_p_cubed(pixels):
    superpixels = oversegment(pixels[:1], gradients(pixels[:1]))
    weights = edge_weights(torch.full_like(superpixels.border_gradients, 0.5), superpixels)[0]
    starts, slots = (weights < FAR).nonzero().T
    edges = set(zip(starts.tolist(), far_ends(starts.device)[starts, slots].tolist(), strict=True))
    touching = {
        (min(pair), max(pair))
        for labels in (superpixels.labels[0], superpixels.labels[0].T)
        for pair in zip(labels[1:].flatten().tolist(), labels[:-1].flatten().tolist(), strict=True)
        if pair[0] != pair[1]
    }
    assert edges <= touching
    assert len(edges) > 0.99 * len(touching)
    assert weights[starts, slots].unique().tolist() == [round((0.5**3 + 0.002) * UNIT)]


def test_seeds_start_at_the_geodesic_centre_then_go_farthest():
    along = torch.tensor([0, 1, 4, 6, 10, 11], dtype=torch.int32)
    between = torch.full((1, 7, 7), FAR, dtype=torch.int32)  # the last superpixel is empty
    between[0, :6, :6] = (along[:, None] - along).abs()
    assert farthest_seeds(between, 4).tolist() == [[3, 0, 5, 2]]


def test_a_critical_set_is_cut_at_the_widest_gap_while_its_box_holds():
    signed = torch.tensor([[[-90, -80, -75, -10, 0, 5]]], dtype=torch.int32)
    bounds = [
        [8, 8, 16, 16],
        [16, 16, 24, 24],
        [16, 8, 24, 16],
        [8, 16, 16, 24],
        [0, 0, 8, 8],
        [24, 0, 32, 8],
    ]
    levels = level_sets(signed, torch.tensor([bounds], dtype=torch.int32), 1)
    assert (levels.boxes * SIDE).round().tolist() == [[[8, 8, 24, 24]]]
    assert (levels.low.item(), levels.high.item()) == (-80, 0)
    assert critical_sets(signed, levels.low, levels.high).tolist() == [[[True] * 3 + [False] * 3]]


def test_outline_profiles_match_slices():
    edges = torch.randint(0, 700, (1, 2, SIDE, SIDE), generator=torch.manual_seed(0), dtype=torch.int16)
    x0, y0, x1, y1 = 30, 40, 94, 136  # strips are 5 and 7 pixels wide
    sums = [
        edges[0, 0, y0:y1, x + 5 * at : x + 5 * at + 5].sum() / (5 * 96 + 1)
        for x in (x0 - 15, x1 - 15)
        for at in range(STRIPS)
    ]
    sums += [
        edges[0, 1, y + 7 * at : y + 7 * at + 7, x0:x1].sum() / (7 * 64 + 1)
        for y in (y0 - 21, y1 - 21)
        for at in range(STRIPS)
    ]
    found = outline_profiles(torch.tensor([[[x0, y0, x1, y1]]]) / SIDE, edges)[0, :, 0]
    torch.testing.assert_close(
        (found[:-1] / 2 + found[-1] / 2 + 4).exp() - 12, torch.stack(sums), atol=0.1, rtol=0
    )


@pytest.mark.parametrize("method", ["learned", "heuristic"])
def test_a_whole_batch_at_once_matches_single_images(pixels, method):
    """The CPU takes images one by one, so this is the only run here of the shapes that CUDA sees."""
    find = read_weights(SHIPPED).on(pixels.device) if method == "learned" else heuristic_candidates
    together = find(pixels, False)
    for index, image in enumerate(pixels.split(1)):
        alone = find(image, False)
        same = (together.boxes[index] - alone.boxes[0]).abs().amax(1) < 1e-3
        assert same.float().mean() > 0.9  # rounding may swap a few close candidates
        assert (together.scores[index] - alone.scores[0]).abs().median() < 1e-4


def test_best_overlaps_worked_by_hand():
    objects = torch.tensor([[0.0, 0, 4, 4], [10, 10, 12, 12]])
    boxes = torch.tensor([[0.0, 0, 4, 2], [10, 10, 12, 12], [0, 0, 4, 3]])
    found = best_overlaps([boxes, boxes[:0]], [objects, objects[:1]], [1, 2, 9])
    assert found.tolist() == [[0.5, 0.5, 0.75], [0, 1, 1], [0, 0, 0]]
