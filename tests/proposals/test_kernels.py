"""Both forms of every primitive against one plain reference."""

from importlib import import_module
from itertools import product

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torchvision.ops import box_iou

from retrieval.models.proposals.kernels import FAR, INDEX_BITS, SLOTS, STEPS

GRID, CELL = 4, 4
SIDE, NODES = GRID * CELL, GRID * GRID


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.triton)])
def call(request, triton_device):
    """Call a primitive by name, on NumPy arrays."""
    module = import_module(f"retrieval.models.proposals.kernels.{request.param}")
    device = triton_device if request.param == "gpu" else "cpu"

    def run(name, *arguments):
        moved = [
            torch.tensor(each, device=device) if isinstance(each, np.ndarray) else each for each in arguments
        ]
        return getattr(module, name)(*moved).cpu().numpy()

    return run


@pytest.fixture(params=[0, 1])
def random(request):
    return np.random.default_rng(request.param)


def ragged_labels(random):
    """Each pixel joins a cell near its own, and superpixel 5 is left empty."""
    cells = np.indices((SIDE, SIDE)) // CELL
    rows, columns = (cells[:, None] + random.integers(-1, 2, (2, 2, SIDE, SIDE))).clip(0, GRID - 1)
    labels = rows * GRID + columns
    labels[labels == 5] = np.broadcast_to(
        np.where(cells[0] * GRID + cells[1] == 5, 6, cells[0] * GRID + cells[1]), labels.shape
    )[labels == 5]
    return labels.astype(np.int32)


@pytest.mark.parametrize("spread", [1, 256], ids=["ties", "full range"])
def test_assign_finds_the_nearest_centre(call, random, spread):
    colours = random.integers(1 - spread, spread, (2, 3, SIDE, SIDE), np.int16)
    places = random.integers(0, SIDE, (2, NODES, 2))
    centres = np.concatenate([places, random.integers(1 - spread, spread, (2, NODES, 3))], 2).astype(np.int32)
    expected = np.empty((2, SIDE, SIDE), int)
    for image, y, x in np.ndindex(expected.shape):
        near = [n for n in range(NODES) if abs(n // GRID - y // CELL) < 2 and abs(n % GRID - x // CELL) < 2]
        squares = (centres[image, near] - [x, y, *colours[image, :, y, x]]) ** 2
        expected[image, y, x] = near[np.argmin(squares @ [12, 12, 1, 1, 1])]
    np.testing.assert_array_equal(call("assign", colours, centres, CELL, 12), expected)


def test_summarise_counts_sums_and_bounds(call, random):
    labels, colours = ragged_labels(random), random.integers(-255, 256, (2, 3, SIDE, SIDE), np.int16)
    totals = call("summarise", labels, colours, CELL)
    assert not totals[:, 5, 0].any()
    for image, node in product(range(2), range(NODES)):
        y, x = np.nonzero(labels[image] == node)
        box = [x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else [SIDE, SIDE, 0, 0]
        assert totals[image, node].tolist() == [
            len(x),
            x.sum(),
            y.sum(),
            *colours[image][:, y, x].sum(1),
            *box,
        ]


def test_borders_add_up_every_crossing(call, random):
    labels, gradients = ragged_labels(random), random.integers(0, 766, (2, 2, SIDE, SIDE), np.int16)
    expected = np.zeros((2, NODES, SLOTS, 2), int)
    for image, axis, y, x in np.ndindex(gradients.shape):
        ends = [y, y + axis], [x, x + 1 - axis]
        if np.max(ends) < SIDE:
            first, second = sorted(labels[image][ends].tolist())
            step = (second // GRID - first // GRID, second % GRID - first % GRID)
            if step in STEPS:
                expected[image, first, STEPS.index(step)] += 1, gradients[image, axis][ends].sum()
    np.testing.assert_array_equal(call("borders", labels, gradients, CELL), expected)


@pytest.mark.parametrize("density", [0.12, 0.6], ids=["islands", "connected"])
def test_shortest_paths_match_scipy(call, random, density):
    grid, sets = 6, 11
    weights, graphs = np.full((2, grid**2, SLOTS), FAR, np.int32), np.zeros((2, grid**2, grid**2))
    for image, node, slot in np.ndindex(weights.shape):
        row, column = np.add(divmod(node, grid), STEPS[slot])
        if row < grid and 0 <= column < grid and random.random() < density:
            weight = 4 + int(2000 * random.random() ** 3)
            weights[image, node, slot] = graphs[image, node, row * grid + column] = weight
    sources = random.random((2, grid**2, sets)) < np.linspace(0, 0.3, sets)
    found = call("shortest_paths", weights, sources, grid)
    for image in range(2):
        between = dijkstra(csr_array(graphs[image]), directed=False)
        expected = [between[members].min(0, initial=FAR) for members in sources[image].T]
        np.testing.assert_array_equal(found[image].T, expected)


@pytest.mark.parametrize("spread", [3, FAR], ids=["ties", "full range"])
def test_stable_levels_match_thresholding(call, random, spread):
    nodes, count = 21, 4
    values = random.integers(-spread, spread + 1, (2, 3, nodes))
    starts = random.integers(0, 30, (2, nodes, 2))
    bounds = np.concatenate([starts, starts + random.integers(1, 9, starts.shape)], 2).astype(np.int32)
    bounds[random.random((2, nodes)) < 0.2] = 40, 40, 0, 0
    found = call("stable_levels", (values << INDEX_BITS | np.arange(nodes)).astype(np.int32), bounds, count)
    for image, row in product(range(2), range(3)):
        births = {}
        for level in np.unique(values[image, row]):
            inside = bounds[image][(values[image, row] <= level) & (bounds[image, :, 2] > 0)]
            if len(inside):
                births.setdefault((*inside[:, :2].min(0), *inside[:, 2:].max(0)), level)
        lives = [
            [*box, born, end]
            for (box, born), end in zip(births.items(), list(births.values())[1:], strict=False)
        ]
        expected = sorted(lives, key=lambda life: life[4] - life[5]) + [[0] * 6] * count
        assert found[image, row].tolist() == expected[:count]


def test_select_matches_a_loop_over_torchvision_overlaps(call, random):
    starts = random.random((2, 19, 2), np.float32) / 3
    boxes = np.concatenate([starts, starts + 0.2 + random.random(starts.shape, np.float32) / 3], 2)
    scores = random.random((2, 19), np.float32)
    boxes[:, 7], scores[:, 7], scores[:, 11] = boxes[:, 3], scores[:, 3], 0
    found = call("soft_nms", boxes, scores, 22, 0.3, 0.7)
    for image in range(2):
        ious, left = box_iou(*[torch.tensor(boxes[image])] * 2).numpy(), scores[image].astype(float)
        expected = []
        while left.max() > 0:
            expected.append(left.argmax())
            left *= np.interp(ious[expected[-1]], [0.3, 0.7], [1, 0])
        assert found[image].tolist() == expected + [-1] * (22 - len(expected))


@pytest.mark.parametrize(
    ("name", "types", "constants", "warps"),
    [
        ("_assign", "*i16 *i32 *i32 i32", [160, 8, 1024], 4),
        ("_summarise", "*i32 *i16 *i32", [160, 8, 32], 4),
        ("_borders", "*i32 *i16 *i32", [160, 20, 1024], 4),
        ("_shortest_paths", "*i32 *i32 i32", [20, 512, 8], 8),
        ("_stable_levels", "*i32 *i32 *i32 i32 i32", [512], 4),
        ("_soft_nms", "*fp32 *fp32 *i64 i32 i32 fp32 fp32", [2048], 16),
    ],
)
def test_triton_form_compiles_for_sm_90(name, types, constants, warps, compile_for_sm_90):
    kernel = getattr(import_module("retrieval.models.proposals.kernels.gpu"), name)
    assert ".target sm_90" in compile_for_sm_90(kernel, types, constants, warps)
