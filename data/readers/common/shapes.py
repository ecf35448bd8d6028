"""The box around a shape that a labelling tool drew. Angles are clockwise degrees, as on a screen."""

import math
from collections.abc import Iterable, Sequence

Box = tuple[float, float, float, float]


def around(points: Iterable[Sequence[float]]) -> Box | None:
    """None for a single point, which is a label without a box."""
    listed = list(points)
    if len(listed) < 2:
        return None
    xs, ys = [x for x, _ in listed], [y for _, y in listed]
    return min(xs), min(ys), max(xs), max(ys)


def around_rectangle(box: Box, degrees: float, pivot: tuple[float, float]) -> Box | None:
    if not degrees:
        return box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x in box[::2] for y in box[1::2]]
    return around((pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets)


def around_ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> Box:
    """From its centre and two radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return x - across, y - down, x + across, y + down
