"""The primitives in Triton. `cpu` says what each one does. None of them waits for the device."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from retrieval.models.proposals import kernels

FAR = tl.constexpr(kernels.FAR)
INDEX_BITS = tl.constexpr(kernels.INDEX_BITS)
SLOTS = tl.constexpr(kernels.SLOTS)
SETS_PER_PROGRAM = 8
PIXELS_PER_PROGRAM = 1024


def assign(colours: Tensor, centres: Tensor, cell: int, compactness: int) -> Tensor:
    batch, _, side, _ = colours.shape
    labels = colours.new_empty((batch, side, side), dtype=torch.int32)
    programs = (batch, triton.cdiv(side * side, PIXELS_PER_PROGRAM))
    _assign[programs](
        colours.contiguous(), centres.contiguous(), labels, compactness, side, cell, PIXELS_PER_PROGRAM
    )
    return labels


def summarise(labels: Tensor, colours: Tensor, cell: int) -> Tensor:
    batch, side, _ = labels.shape
    totals = labels.new_empty((batch, (side // cell) ** 2, 10))
    window = triton.next_power_of_2(3 * cell)
    _summarise[totals.shape[:2]](labels.contiguous(), colours.contiguous(), totals, side, cell, window)
    return totals


def borders(labels: Tensor, gradients: Tensor, cell: int) -> Tensor:
    batch, side, _ = labels.shape
    totals = labels.new_zeros((batch, (side // cell) ** 2, kernels.SLOTS, 2))
    programs = (batch, triton.cdiv(side * side, PIXELS_PER_PROGRAM))
    _borders[programs](
        labels.contiguous(), gradients.contiguous(), totals, side, side // cell, PIXELS_PER_PROGRAM
    )
    return totals


def shortest_paths(weights: Tensor, sources: Tensor, grid: int) -> Tensor:
    batch, nodes, sets = sources.shape
    distances = weights.new_full(sources.shape, kernels.FAR).masked_fill_(sources, 0)
    _shortest_paths[batch, triton.cdiv(sets, SETS_PER_PROGRAM)](
        weights.contiguous(),
        distances,
        sets,
        grid,
        triton.next_power_of_2(nodes),
        SETS_PER_PROGRAM,
        num_warps=8,
    )
    return distances


def stable_levels(keys: Tensor, bounds: Tensor, count: int) -> Tensor:
    batch, maps, nodes = keys.shape
    levels = keys.new_zeros((batch, maps, count, 6))
    ordered = keys.sort().values.contiguous()
    _stable_levels[batch, maps](
        ordered, bounds.contiguous(), levels, nodes, count, triton.next_power_of_2(nodes)
    )
    return levels


def soft_nms(boxes: Tensor, scores: Tensor, count: int, low: float, high: float) -> Tensor:
    batch, total = scores.shape
    chosen = scores.new_empty((batch, count), dtype=torch.int64)
    block = triton.next_power_of_2(total)
    _soft_nms[(batch,)](
        boxes.contiguous(),
        scores.contiguous(),
        chosen,
        total,
        count,
        high,
        1 / (high - low),
        block,
        num_warps=16,
    )
    return chosen


@triton.jit
def _assign(
    colours: tl.tensor,
    centres: tl.tensor,
    labels: tl.tensor,
    compactness: int,
    SIDE: tl.constexpr,
    CELL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image, grid = tl.program_id(0), SIDE // CELL
    pixel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x, y, within = pixel % SIDE, pixel // SIDE, pixel < SIDE * SIDE
    colour = colours + image * 3 * SIDE * SIDE + pixel
    best, label = tl.full([BLOCK], 1 << 30, tl.int32), tl.zeros([BLOCK], tl.int32)
    for near in tl.static_range(9):
        row, column = y // CELL + near // 3 - 1, x // CELL + near % 3 - 1
        exists = within & (row >= 0) & (row < grid) & (column >= 0) & (column < grid)
        centre = centres + ((image * grid + row) * grid + column) * 5
        dx, dy = x - tl.load(centre, exists, 0), y - tl.load(centre + 1, exists, 0)
        distance = compactness * (dx * dx + dy * dy)
        for channel in tl.static_range(3):
            gap = tl.load(colour + channel * SIDE * SIDE, within, 0) - tl.load(
                centre + 2 + channel, exists, 0
            )
            distance += gap * gap
        nearer = exists & (distance < best)
        best, label = tl.where(nearer, distance, best), tl.where(nearer, row * grid + column, label)
    tl.store(labels + image * SIDE * SIDE + pixel, label, within)


@triton.jit
def _summarise(
    labels: tl.tensor,
    colours: tl.tensor,
    totals: tl.tensor,
    SIDE: tl.constexpr,
    CELL: tl.constexpr,
    WINDOW: tl.constexpr,
) -> None:
    # A superpixel stays within one cell of its own, so a program reads that window and needs no atomics.
    image, node, grid = tl.program_id(0), tl.program_id(1), SIDE // CELL
    at = tl.arange(0, WINDOW * WINDOW)
    x, y = (node % grid - 1) * CELL + at % WINDOW, (node // grid - 1) * CELL + at // WINDOW
    within = (x >= 0) & (x < SIDE) & (y >= 0) & (y < SIDE)
    member = tl.load(labels + (image * SIDE + y) * SIDE + x, within, -1) == node
    row = totals + (image * grid * grid + node) * 10
    tl.store(row, tl.sum(member.to(tl.int32)))
    tl.store(row + 1, tl.sum(tl.where(member, x, 0)))
    tl.store(row + 2, tl.sum(tl.where(member, y, 0)))
    for channel in tl.static_range(3):
        colour = tl.load(colours + ((image * 3 + channel) * SIDE + y) * SIDE + x, member, 0)
        tl.store(row + 3 + channel, tl.sum(colour.to(tl.int32)))
    tl.store(row + 6, tl.min(tl.where(member, x, SIDE)))
    tl.store(row + 7, tl.min(tl.where(member, y, SIDE)))
    tl.store(row + 8, tl.max(tl.where(member, x + 1, 0)))
    tl.store(row + 9, tl.max(tl.where(member, y + 1, 0)))


@triton.jit
def _borders(
    labels: tl.tensor,
    gradients: tl.tensor,
    totals: tl.tensor,
    SIDE: tl.constexpr,
    GRID: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(0)
    pixel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = labels + image * SIDE * SIDE + pixel
    for axis in tl.static_range(2):
        step = 1 + axis * (SIDE - 1)
        paired = (pixel // SIDE + axis < SIDE) & (pixel % SIDE + 1 - axis < SIDE)
        here, there = tl.load(label, paired, 0), tl.load(label + step, paired, 0)
        first, second = tl.minimum(here, there), tl.maximum(here, there)
        down, across = second // GRID - first // GRID, second % GRID - first % GRID
        crossing = (here != there) & (down <= 2) & (tl.abs(across) <= 2)
        gradient = gradients + (image * 2 + axis) * SIDE * SIDE + pixel
        strength = tl.load(gradient, crossing, 0).to(tl.int32) + tl.load(gradient + step, crossing, 0)
        slot = totals + ((image * GRID * GRID + first) * SLOTS + 5 * down + across - 1) * 2
        tl.atomic_add(slot, crossing.to(tl.int32), crossing, sem="relaxed")
        tl.atomic_add(slot + 1, strength, crossing, sem="relaxed")


@triton.jit
def _shortest_paths(
    weights: tl.tensor,
    distances: tl.tensor,
    sets: int,
    GRID: tl.constexpr,
    NODES: tl.constexpr,
    SETS: tl.constexpr,
) -> None:
    # Bellman-Ford. A program owns a few sets of one image, so its own barrier is all that it needs.
    image = tl.program_id(0)
    node, column = tl.arange(0, NODES)[:, None], tl.program_id(1) * SETS + tl.arange(0, SETS)[None, :]
    real = node < GRID * GRID
    owned = real & (column < sets)
    own = distances + (image * GRID * GRID + node) * sets + column
    edges = weights + (image * GRID * GRID + node) * SLOTS
    current = tl.load(own, owned, FAR)
    gain = 1
    while gain > 0:
        best = current
        for slot in range(SLOTS):
            step = (slot + 3) // 5 * GRID + (slot + 3) % 5 - 2
            ahead = tl.load(edges + slot, real, FAR)
            behind = tl.load(edges - step * SLOTS + slot, real & (node >= step) & (step > 0), FAR)
            best = tl.minimum(best, ahead + tl.load(own + step * sets, owned & (ahead < FAR), FAR))
            best = tl.minimum(best, behind + tl.load(own - step * sets, owned & (behind < FAR), FAR))
        gain = tl.max(current - best)
        current = best
        tl.debug_barrier()
        tl.store(own, current, owned)
        tl.debug_barrier()


@triton.jit
def _larger(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second)


@triton.jit
def _stable_levels(
    keys: tl.tensor, bounds: tl.tensor, levels: tl.tensor, nodes: int, count: int, BLOCK: tl.constexpr
) -> None:
    image = tl.program_id(0)
    row = image * tl.num_programs(1) + tl.program_id(1)
    rank, side = tl.arange(0, BLOCK), tl.arange(0, 4)[None, :]
    real, previous = rank < nodes, tl.maximum(rank - 1, 0)
    key = tl.load(keys + row * nodes + rank, real, 0)
    level, node = key >> INDEX_BITS, key - (key >> INDEX_BITS << INDEX_BITS)
    # With the first two corners negated, the union of boxes is a running maximum.
    sign = tl.where(side < 2, -1, 1)
    corners = sign * tl.load(bounds + (image * nodes + node[:, None]) * 4 + side, real[:, None], 0)
    filled = real & (tl.max(corners, 1) > 0)
    after = tl.associative_scan(tl.where(filled[:, None], corners, -FAR), 0, _larger)
    before = tl.gather(after, tl.broadcast_to(previous[:, None], BLOCK, 4), 0)
    grows = filled & ((rank == 0) | (tl.max(after - before, 1) > 0))
    born = tl.gather(tl.associative_scan(tl.where(grows, level, -2 * FAR), 0, _larger), previous, 0)
    lifetime = tl.where(grows & (rank > 0) & (tl.max(before, 1) > 0), level - born, 0)
    for place in range(count):
        longest, at = tl.max(lifetime, 0, return_indices=True)
        won = (rank == at) & (longest > 0)
        output = levels + (row * count + place) * 6 + tl.zeros_like(rank)
        tl.store(output[:, None] + side, sign * before, won[:, None])
        tl.store(output + 4, born, won)
        tl.store(output + 5, level, won)
        lifetime = tl.where(won, 0, lifetime)


@triton.jit
def _soft_nms(
    boxes: tl.tensor,
    scores: tl.tensor,
    chosen: tl.tensor,
    total: int,
    count: int,
    high: float,
    slope: float,
    BLOCK: tl.constexpr,
) -> None:
    image, at = tl.program_id(0), tl.arange(0, BLOCK)
    real, first = at < total, boxes + image * total * 4
    x0, y0 = tl.load(first + at * 4, real, 0), tl.load(first + at * 4 + 1, real, 0)
    x1, y1 = tl.load(first + at * 4 + 2, real, 0), tl.load(first + at * 4 + 3, real, 0)
    score = tl.load(scores + image * total + at, real, 0)
    for rank in range(count):
        top, best = tl.max(score, 0, return_indices=True)
        tl.store(chosen + image * count + rank, tl.where(top > 0, best, -1))
        box = first + best * 4
        left, upper, right, lower = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
        width = tl.maximum(tl.minimum(right, x1) - tl.maximum(left, x0), 0)
        shared = width * tl.maximum(tl.minimum(lower, y1) - tl.maximum(upper, y0), 0)
        union = (right - left) * (lower - upper) + (x1 - x0) * (y1 - y0) - shared
        fade = tl.clamp((high - shared / tl.maximum(union, 1e-12)) * slope, 0.0, 1.0)
        score = tl.where(at == best, 0, score * fade)
