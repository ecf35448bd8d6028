"""What is kept of a picture in order to align it with another, and the aligning.

A map is a 3 × 3 affine matrix from fractions of one picture's width and height to fractions of another's.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from retrieval.common.compiling import kernel
from retrieval.index.kernels.bits import popcount
from retrieval.models.vectors import unit

SIDE = 320  # pixels along the longer side, at which keypoints are found
POINTS, SPREAD = 256, 6  # They are shared among SPREAD² cells, or a caption would take them all.
LEVELS, LEVEL_STEP = 6, 1.25
LAYOUT = 16  # cells along a side
PLAIN = 12  # grey levels that a frame may span
MATCHES, LEAST_MATCHES = 48, 6
FARTHEST = 32  # bits of 128 by which matching descriptors may differ
ALIKE_LAYOUTS = 0.7
POINT = np.dtype(
    [("x", "<f2"), ("y", "<f2"), ("angle", "u1"), ("level", "u1"), ("bits", "<u8", 2), ("mirrored", "<u8", 2)]
)
_FLIP_X, _FLIP_Y = np.array([[-1, 0, 1], [0, 1, 0], [0, 0, 1]]), np.array([[1, 0, 0], [0, -1, 1], [0, 0, 1]])
_SWAP, _SAME = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]]), np.eye(3)
_TURNS = [y @ x @ swap for swap in (_SAME, _SWAP) for x in (_SAME, _FLIP_X) for y in (_SAME, _FLIP_Y)]
_CELLS = np.arange(LAYOUT**2).reshape(LAYOUT, LAYOUT)
_TURNED_CELLS = np.array(
    [cells[::y, ::x].ravel() for cells in (_CELLS, _CELLS.T) for x in (1, -1) for y in (1, -1)]
)


class Outline(NamedTuple):
    """Of the part of a picture that lies within any plain frame."""

    box: np.ndarray  # (6,) float32: x0, y0, x1, y1 as fractions of the picture; the width and height at SIDE
    layout: np.ndarray  # (LAYOUT²,) int8: its coarse pattern of light and dark
    points: (
        np.ndarray
    )  # of POINT: ORB keypoints, with their descriptors in the picture and in its mirror image

    def pack(self) -> tuple[bytes, bytes, bytes]:
        return self.box.astype("<f4").tobytes(), self.layout.tobytes(), self.points.tobytes()

    @classmethod
    def unpack(cls, box: bytes, layout: bytes, points: bytes) -> "Outline":
        return cls(np.frombuffer(box, "<f4"), np.frombuffer(layout, np.int8), np.frombuffer(points, POINT))

    def from_part(self, width: float = 1, height: float = 1) -> np.ndarray:
        """The map to the whole picture from the part, measured as so wide and high."""
        x0, y0, x1, y1 = self.box[:4].tolist()
        return np.array([[(x1 - x0) / width, 0, x0], [0, (y1 - y0) / height, y0], [0, 0, 1]])


def outline_of(grey: np.ndarray) -> Outline:
    (x0, x1), (y0, y1) = _within_frame(grey, 0), _within_frame(grey, 1)
    scale = SIDE / max(x1 - x0, y1 - y0)
    size = max(1, round(scale * (x1 - x0))), max(1, round(scale * (y1 - y0)))
    part = cv2.resize(
        grey[y0:y1, x0:x1], size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    box = np.array([*np.divide([x0, y0, x1, y1], grey.shape[::-1] * 2), *size], np.float32)
    cells = cv2.resize(part.astype(np.float32), (LAYOUT, LAYOUT), interpolation=cv2.INTER_AREA)
    pattern = cells - cv2.GaussianBlur(cells, (0, 0), 2, borderType=cv2.BORDER_REFLECT)
    pattern = np.sign(pattern) * np.sqrt(abs(pattern))  # so that a caption does not outweigh the rest
    layout = (127 * pattern / max(1.0, abs(pattern).max())).astype(np.int8).ravel()
    return Outline(box, layout, _keypoints(part))


def _within_frame(grey: np.ndarray, axis: int) -> tuple[int, int]:
    """The first and the end of the lines across this axis, less the plain ones at either end."""
    busy = np.flatnonzero(np.ptp(grey, axis) > PLAIN)
    if len(busy) < LAYOUT:
        return 0, grey.shape[1 - axis]
    return int(busy[0]), int(busy[-1]) + 1


def _keypoints(grey: np.ndarray) -> np.ndarray:
    height, width = grey.shape
    orb = cv2.ORB.create(3 * POINTS, LEVEL_STEP, LEVELS, edgeThreshold=12, fastThreshold=10)
    if min(height, width) < 32 or not (found := orb.detect(grey)):
        return np.empty(0, POINT)
    x, y, strength = np.array([(*point.pt, point.response) for point in found]).T
    cells = (SPREAD * y // height) * SPREAD + SPREAD * x // width
    order = np.lexsort((-strength, cells))
    ranks = np.arange(len(order)) - cells[order].searchsorted(cells[order])
    # In the order of their levels, into which `compute` would sort them.
    chosen = sorted(
        (found[at] for at in order[ranks.argsort(kind="stable")[:POINTS]]), key=lambda p: p.octave
    )
    points = np.array([(*p.pt, p.angle / 360 * 256 % 256, p.octave, 0, 0) for p in chosen], POINT)
    mirrored = [
        cv2.KeyPoint(width - 1 - p.pt[0], p.pt[1], p.size, (180 - p.angle) % 360, p.response, p.octave)
        for p in chosen
    ]
    orb.setEdgeThreshold(0)  # It then drops none.
    for name, image, some in (("bits", grey, chosen), ("mirrored", cv2.flip(grey, 1), mirrored)):
        points[name] = np.asarray(orb.compute(image, some)[1]).view("<u8")[:, :2]
    return points


def layout_vectors(layouts: np.ndarray) -> np.ndarray:
    """(n, LAYOUT²) int8 gives unit vectors that no mirroring or turn by right angles changes."""
    waves = np.cos(np.pi * np.outer(np.arange(10), np.arange(LAYOUT) + 0.5) / LAYOUT).astype(np.float32)
    heights = abs(waves @ layouts.reshape(-1, LAYOUT, LAYOUT) @ waves.T)
    rows, columns = np.triu_indices(len(waves))
    heights, across = heights[:, rows[1:], columns[1:]], heights[:, columns[1:], rows[1:]]
    halves = np.sqrt(np.maximum(heights, across)), np.sqrt(np.minimum(heights, across))
    return unit(np.hstack([half - half.mean(1, keepdims=True) for half in halves]))


def alignments(first: Outline, second: Outline) -> list[np.ndarray]:
    """The maps from the first to the second that are worth a look at the pixels. Most pairs have none."""
    maps = []
    likeness, turn = _best_turn(first.layout, second.layout, _TURNED_CELLS)
    if likeness > ALIKE_LAYOUTS:
        maps.append(second.from_part() @ _TURNS[turn] @ np.linalg.inv(first.from_part()))
    one, other = first.points, second.points
    sides = [_matches(one[name], other["bits"]) for name in ("bits", "mirrored")]
    if max(map(len, sides)) < LEAST_MATCHES:
        return maps
    starts, ends = _poses(one), _poses(other)
    agreeing = [_agreeing(starts, ends, pairs, mirrored) for mirrored, pairs in enumerate(sides)]
    for pairs in sorted(agreeing, key=len, reverse=True):
        if len(pairs) < LEAST_MATCHES:
            break
        fitted, inliers = cv2.estimateAffine2D(
            starts[pairs[:, 0], :2], ends[pairs[:, 1], :2], ransacReprojThreshold=3, confidence=0.9999
        )
        if fitted is not None and inliers.sum() >= LEAST_MATCHES and _keeps_shapes(fitted[:, :2]):
            to_first, to_second = (x.from_part(*x.box[4:].tolist()) for x in (first, second))
            maps.append(to_second @ np.vstack([fitted, (0, 0, 1)]) @ np.linalg.inv(to_first))
    return maps


def _poses(points: np.ndarray) -> np.ndarray:
    """(n, 4) float32: x, y, angle and level."""
    poses = np.empty((len(points), 4), np.float32)
    for column, name in enumerate(("x", "y", "angle", "level")):
        poses[:, column] = points[name]
    poses[:, :2] += 0.5
    return poses


def _keeps_shapes(linear: np.ndarray) -> bool:
    if not np.isfinite(linear).all():
        return False
    most, least = np.linalg.svd(linear, compute_uv=False)
    return bool(least > 0.2 and most < 5 and most < 3 * least)


@kernel
def _best_turn(first: np.ndarray, second: np.ndarray, turned_cells: np.ndarray) -> tuple[float, int]:
    best, best_turn, squares, other_squares = 0, 0, 1, 1
    for cell in range(len(first)):
        squares += int(first[cell]) ** 2
        other_squares += int(second[cell]) ** 2
    for turn in range(len(turned_cells)):
        total = 0
        for cell in range(len(first)):
            total += int(first[turned_cells[turn, cell]]) * second[cell]
        if total > best:
            best, best_turn = total, turn
    return best / math.sqrt(squares * other_squares), best_turn


@kernel
def _matches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(at most MATCHES, 2): the closest descriptors that are each other's nearest. OpenCV's is far slower."""
    low, high = second[:, 0].copy(), second[:, 1].copy()
    forward, backward = np.empty(len(first), np.int32), np.full(len(second), 1 << 30, np.int32)
    for one in range(len(first)):
        best, own_low, own_high = np.int32(1 << 30), first[one, 0], first[one, 1]
        for other in range(len(low)):
            distance = np.int32(popcount(own_low ^ low[other]) + popcount(own_high ^ high[other]) << 16)
            best = min(best, np.int32(distance | other))
            backward[other] = min(backward[other], np.int32(distance | one))
        forward[one] = best
    pairs, count = np.empty((MATCHES, 2), np.int64), 0
    for bits in range(FARTHEST + 1):
        for one in range(len(first)):
            other = forward[one] & 0xFFFF
            if forward[one] >> 16 == bits and backward[other] & 0xFFFF == one and count < MATCHES:
                pairs[count, 0], pairs[count, 1] = one, other
                count += 1
    return pairs[:count]


@kernel
def _agreeing(starts: np.ndarray, ends: np.ndarray, pairs: np.ndarray, mirrored: int) -> np.ndarray:
    """The most matches that lie and point roughly as one of them foretells, by its own angle and level."""
    sign, count = 1 - 2 * mirrored, len(pairs)
    turns, agree = np.empty(count), np.zeros((count, count), np.bool_)
    for at in range(count):
        turns[at] = ends[pairs[at, 1], 2] - (128 * mirrored + sign * starts[pairs[at, 0], 2])
    best, most = 0, 0
    for lead in range(count):
        start, end, votes = starts[pairs[lead, 0]], ends[pairs[lead, 1]], 0
        scale, angle = LEVEL_STEP ** (end[3] - start[3]), turns[lead] * math.pi / 128
        cosine, sine = scale * math.cos(angle), scale * math.sin(angle)
        for at in range(count):
            if abs((int(turns[at] - turns[lead]) + 128 & 255) - 128) > 24:
                continue
            x, y = sign * (starts[pairs[at, 0], 0] - start[0]), starts[pairs[at, 0], 1] - start[1]
            to_x, to_y = ends[pairs[at, 1], 0] - end[0], ends[pairs[at, 1], 1] - end[1]
            miss = (cosine * x - sine * y - to_x) ** 2 + (sine * x + cosine * y - to_y) ** 2
            agree[lead, at] = miss < 9 + 0.1 * (to_x**2 + to_y**2)
            votes += agree[lead, at]
        if votes > most:
            best, most = lead, votes
    kept, held = np.empty((most, 2), np.int64), 0
    for at in range(count):
        if agree[best, at]:
            kept[held, 0], kept[held, 1] = pairs[at, 0], pairs[at, 1]
            held += 1
    return kept
