"""The primitives on the CPU. Kernels are serial and release the GIL; the proposer runs images in threads."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numpy import float32, int32
from torch import Tensor

from retrieval.common import compiling
from retrieval.models.proposals.kernels import FAR, INDEX_BITS, SLOTS, STEPS

kernel = compiling.kernel(error_model="numpy", fastmath={"nnan", "ninf", "nsz"})


def assign(colours: Tensor, centres: Tensor, cell: int, compactness: int) -> Tensor:
    """Give each pixel the nearest centre of the 3 x 3 cells around it; the first one on a tie.

    Colours are (batch, 3, side, side) int16, and centres (batch, superpixels, 5) int32: x, y, colour.
    """
    labels = np.empty((len(colours), *colours.shape[2:]), int32)
    for arrays in zip(_arrays(colours), _arrays(centres), labels, strict=True):
        _assign(*arrays, cell, compactness)
    return torch.from_numpy(labels)


def summarise(labels: Tensor, colours: Tensor, cell: int) -> Tensor:
    """Each superpixel's area, sums of x, y and colour, and box: (batch, superpixels, 10) int32.

    Labels are as `assign` gives them. An empty superpixel has the box (side, side, 0, 0).
    """
    totals = np.empty((len(labels), (labels.shape[1] // cell) ** 2, 10), int32)
    for arrays in zip(_arrays(labels), _arrays(colours), totals, strict=True):
        _summarise(*arrays, cell)
    return torch.from_numpy(totals)


def borders(labels: Tensor, gradients: Tensor, cell: int) -> Tensor:
    """Each border's length, and the sum of gradients on both its sides: (batch, superpixels, SLOTS, 2)."""
    grid = labels.shape[1] // cell
    totals = np.zeros((len(labels), grid * grid, SLOTS, 2), int32)
    for arrays in zip(_arrays(labels), _arrays(gradients), totals, strict=True):
        _borders(*arrays, grid)
    return torch.from_numpy(totals)


def shortest_paths(weights: Tensor, sources: Tensor, grid: int) -> Tensor:
    """The distance from each superpixel to the nearest member of each set, or FAR.

    Weights are (batch, superpixels, SLOTS) int32. Sources and the result are (batch, superpixels, sets).
    """
    distances = np.empty(sources.shape, int32)
    for arrays in zip(_arrays(weights), _arrays(sources), distances, strict=True):
        _shortest_paths(*arrays, grid)
    return torch.from_numpy(distances)


def stable_levels(keys: Tensor, bounds: Tensor, count: int) -> Tensor:
    """Raise a level through each map, and keep the `count` boxes that last longest; the earlier on a tie.

    Keys (batch, maps, superpixels) are value << INDEX_BITS | superpixel, and bounds (batch, superpixels, 4).
    A row of the (batch, maps, count, 6) result is a box, the level where it appears and the level where
    it grows. The last box never grows, and is left out. Unused rows are zero.
    """
    levels = np.zeros((*keys.shape[:2], count, 6), int32)
    for arrays in zip(np.sort(_arrays(keys)), _arrays(bounds), levels, strict=True):
        _stable_levels(*arrays)
    return torch.from_numpy(levels)


def soft_nms(boxes: Tensor, scores: Tensor, count: int, low: float, high: float) -> Tensor:
    """Take the best box `count` times, each time fading the scores of those that overlap it.

    Scores are multiplied by a factor that falls from 1 at an overlap of `low` to 0 at `high` (< 1).
    (batch, boxes, 4) and (batch, boxes) give (batch, count) indices, with -1 once no score is positive.
    """
    chosen = np.full((len(boxes), count), -1, np.int64)
    for arrays in zip(_arrays(boxes.mT), _arrays(scores).copy(), chosen, strict=True):
        _soft_nms(*arrays, low, high)
    return torch.from_numpy(chosen)


def _arrays(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()


@kernel
def _assign(
    colours: np.ndarray, centres: np.ndarray, labels: np.ndarray, cell: int, compactness: int
) -> None:
    side = len(labels)
    grid = side // cell
    # Centres are repeated for each pixel column, so that the inner loop reads consecutive memory.
    spread = np.full((grid + 2, 5, side + 2 * cell), 1e4, float32)
    for node in range(grid * grid):
        for channel in range(5):
            start = (node % grid + 1) * cell
            for x in range(start, start + cell):
                spread[node // grid + 1, channel, x] = centres[node, channel]
    xs, cells = np.arange(side).astype(float32), (np.arange(side) // cell).astype(int32)
    # Sixteen times the distance, plus the centre's place, is still exact in float32: one minimum finds both.
    best = np.empty(side, float32)
    for y in range(side):
        best[:] = 1e30
        for down in range(3):
            near = spread[y // cell + down]
            for x in range(side):
                least = best[x]
                for across in range(3):
                    at = np.uint64(x) + np.uint64(across * cell)
                    dx, dy = xs[x] - near[0, at], float32(y) - near[1, at]
                    a = float32(colours[0, y, x]) - near[2, at]
                    b = float32(colours[1, y, x]) - near[3, at]
                    c = float32(colours[2, y, x]) - near[4, at]
                    distance = float32(compactness) * (dx * dx + dy * dy) + a * a + b * b + c * c
                    least = min(least, distance * float32(16) + float32(4 * down + across))
                best[x] = least
        first = (y // cell - 1) * grid - 1
        for x in range(side):
            place = int32(best[x]) & 15
            labels[y, x] = first + (place >> 2) * grid + (place & 3) + cells[x]


@kernel
def _summarise(labels: np.ndarray, colours: np.ndarray, totals: np.ndarray, cell: int) -> None:
    side = len(labels)
    # Three words a superpixel: area with x and y; the colours, made positive; a bit for each column and
    # row that it enters, modulo 32, which is more than the three cells that it can span.
    packed = np.zeros((len(totals), 4), np.int64)
    words = np.empty((3, side), np.int64)
    for y in range(side):
        for x in range(side):
            a, b, c = colours[0, y, x] + 256, colours[1, y, x] + 256, colours[2, y, x] + 256
            words[0, x], words[1, x] = 1 + (x << 16) + (y << 40), a + (b << 21) + (c << 42)
            words[2, x] = 1 << (x & 31) | 1 << 32 + (y & 31)
        for x in range(side):
            label = np.uint64(labels[y, x])  # unsigned, which spares the check for a negative index
            packed[label, 0] += words[0, x]
            packed[label, 1] += words[1, x]
            packed[label, 2] |= words[2, x]
    for node in range(len(totals)):
        area = packed[node, 0] & 0xFFFF
        totals[node, 0] = area
        totals[node, 1], totals[node, 2] = packed[node, 0] >> 16 & 0xFFFFFF, packed[node, 0] >> 40
        for channel in range(3):
            totals[node, 3 + channel] = (packed[node, 1] >> 21 * channel & 0x1FFFFF) - 256 * area
        for axis, place in enumerate(divmod(node, side // cell)[::-1]):
            start, bits = (place - 1) * cell, packed[node, 2] >> 32 * axis & 0xFFFFFFFF
            entered = (bits | bits << 32) >> (start & 31) & 0xFFFFFFFF
            low, top = trailing_zeros(entered), leading_zeros(entered)  # type: ignore[call-arg, var-annotated]
            totals[node, 6 + axis] = start + low if area else side
            totals[node, 8 + axis] = start + 64 - top if area else 0


@kernel
def _borders(labels: np.ndarray, gradients: np.ndarray, totals: np.ndarray, grid: int) -> None:
    side = len(labels)
    row_of, column_of = np.arange(grid * grid) // grid, np.arange(grid * grid) % grid
    crossings = np.empty(side, np.int64)
    for axis in range(2):
        for y in range(side - axis):
            # Crossings are listed first, because a branch on them would be mispredicted half the time.
            found = 0
            for x in range(side - 1 + axis):
                crossings[found] = x
                found += labels[y, x] != labels[y + axis, x + 1 - axis]
            for x in crossings[:found]:
                here, there = labels[y, x], labels[y + axis, x + 1 - axis]
                first, second = min(here, there), max(here, there)
                down, across = row_of[second] - row_of[first], column_of[second] - column_of[first]
                if down <= 2 and abs(across) <= 2:
                    slot = 5 * down + across - 1
                    totals[first, slot, 0] += 1
                    totals[first, slot, 1] += gradients[axis, y, x] + gradients[axis, y + axis, x + 1 - axis]


@kernel
def _shortest_paths(weights: np.ndarray, sources: np.ndarray, distances: np.ndarray, grid: int) -> None:
    # Sweeps that relax every set at once vectorise, which one Dijkstra run for each set would not.
    nodes, sets = distances.shape
    degree = np.zeros(nodes, np.int64)
    neighbours, lengths = np.empty((nodes, 2 * SLOTS), np.uint32), np.empty((nodes, 2 * SLOTS), int32)
    for node in range(nodes):
        for at in range(sets):
            distances[node, at] = 0 if sources[node, at] else FAR
        for slot, (down, across) in enumerate(STEPS):
            if weights[node, slot] < FAR:
                other = node + down * grid + across
                for start, end in ((node, other), (other, node)):
                    neighbours[start, degree[start]], lengths[start, degree[start]] = end, weights[node, slot]
                    degree[start] += 1
    # Each node remembers when it last changed and was last relaxed, and reads only newer neighbours.
    changed, relaxed = np.ones(nodes, np.int64), np.zeros(nodes, np.int64)
    best = np.empty(sets, int32)
    clock, sweep, moving = 1, 0, True
    while moving:
        moving = False
        for row in range(grid):
            for column in range(grid):
                node = (grid - 1 - row if sweep & 1 else row) * grid
                node += grid - 1 - column if (sweep + 1) & 2 else column
                clock += 1
                fresh = True
                for edge in range(degree[node]):
                    other, length = neighbours[node, edge], lengths[node, edge]
                    if changed[other] > relaxed[node]:
                        if fresh:
                            for at in range(sets):
                                best[at] = int32(distances[other, at] + length)
                        else:
                            for at in range(sets):
                                best[at] = min(best[at], int32(distances[other, at] + length))
                        fresh = False
                relaxed[node] = clock
                if fresh:
                    continue
                gain = int32(0)
                for at in range(sets):
                    gain = max(gain, int32(distances[node, at] - best[at]))
                    distances[node, at] = min(distances[node, at], best[at])
                if gain > 0:
                    changed[node], moving = clock, True
        sweep += 1


@kernel
def _stable_levels(keys: np.ndarray, bounds: np.ndarray, levels: np.ndarray) -> None:
    last = levels.shape[1] - 1
    for at in range(len(keys)):
        x0, y0, x1, y1, born = FAR, FAR, 0, 0, 0
        for key in keys[at]:
            node = np.uint64(key & (1 << INDEX_BITS) - 1)
            left, top, right, bottom = bounds[node, 0], bounds[node, 1], bounds[node, 2], bounds[node, 3]
            if right == 0 or not (left < x0) | (top < y0) | (right > x1) | (bottom > y1):
                continue
            level = key >> INDEX_BITS
            if x1 > 0 and level - born > levels[at, last, 5] - levels[at, last, 4]:
                rank = last
                while rank > 0 and level - born > levels[at, rank - 1, 5] - levels[at, rank - 1, 4]:
                    for field in range(6):
                        levels[at, rank, field] = levels[at, rank - 1, field]
                    rank -= 1
                for field, value in enumerate((x0, y0, x1, y1, born, level)):
                    levels[at, rank, field] = value
            x0, y0, x1, y1, born = min(x0, left), min(y0, top), max(x1, right), max(y1, bottom), level


@kernel
def _soft_nms(corners: np.ndarray, scores: np.ndarray, chosen: np.ndarray, low: float, high: float) -> None:
    x0, y0, x1, y1 = corners[0], corners[1], corners[2], corners[3]
    areas = (x1 - x0) * (y1 - y0)
    zero, one, slope = float32(0), float32(1), float32(1 / (float32(high) - float32(low)))
    ordered = scores.view(int32)  # positive floats order as their bits do, and integer maxima vectorise
    for rank in range(len(chosen)):
        top, best = int32(0), int32(len(scores))
        for at in range(len(scores)):
            top = max(top, ordered[at])
        if top == 0:
            return
        for at in range(len(scores)):
            best = min(best, int32(at if ordered[at] == top else len(scores)))
        chosen[rank] = best
        left, upper, right, lower, area = x0[best], y0[best], x1[best], y1[best], areas[best]
        for at in range(len(scores)):
            width = max(min(right, x1[at]) - max(left, x0[at]), zero)
            shared = width * max(min(lower, y1[at]) - max(upper, y0[at]), zero)
            overlap = shared / max(area + areas[at] - shared, float32(1e-12))
            scores[at] *= min(max((float32(high) - overlap) * slope, zero), one)
        scores[best] = 0
