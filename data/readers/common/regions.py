"""The labels and boxes in a JSON value, as Label Studio, Create ML and VGG's annotator write one."""

import math
from collections.abc import Iterator
from typing import Any

from retrieval.data.readers.common.shapes import Box, around, around_ellipse, around_rectangle

Region = tuple[str, Box | None, tuple[float, float] | None]  # a label, its box in pixels, the picture's size


def is_region(value: Any) -> bool:
    """Whether a value is an annotation, or a list of them, and not a mere name or number."""
    if isinstance(value, list):
        return any(map(is_region, value))
    return isinstance(value, dict) and bool(_label_keys(value) or value.keys() & {"value", "result"})


def regions_in(value: Any) -> Iterator[Region]:
    """A value of another shape than these tools give raises KeyError, TypeError or ValueError."""
    if isinstance(value, list):
        for member in value:
            yield from regions_in(member)
    elif isinstance(value, dict):
        if "result" in value:
            yield from regions_in([x for x in value["result"] if "value" in x])  # The others are relations.
        elif isinstance(value.get("value"), dict):
            yield from regions_in(value | value["value"] | {"value": None})
        else:
            size = value.get("original_width"), value.get("original_height")
            frame = (float(size[0]), float(size[1])) if size[0] and size[1] else None
            box = _in_pixels(value, *frame) if frame else _box(value)
            for key in _label_keys(value):
                yield from ((name, box, frame) for name in _names(value[key]))
    else:
        yield from ((name, None, None) for name in _names(value))


def _label_keys(region: dict[str, Any]) -> list[str]:
    keys = ("label", "choices", "taxonomy", "region_attributes")
    return [key for key in region if key in keys or key.endswith("labels")]


def _names(value: Any) -> list[str]:
    if isinstance(value, dict):  # A ticked box is its name and true.
        value = [key if x is True else x for key, x in value.items() if x is not False]
    if isinstance(value, list):
        return [name for x in value for name in _names(x)]
    return [str(value)] if value is not None and str(value).strip() else []


def _in_pixels(region: dict[str, Any], width: float, height: float) -> Box | None:
    """Label Studio measures in per cent, and turns a rectangle about its first corner."""

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    if "points" in region:
        return around(pixels(x, y) for x, y in region["points"])
    if not region.keys() & {"height", "radiusY"}:  # A key point or a brush stroke.
        return None
    (x, y), degrees = pixels(region["x"], region["y"]), float(region.get("rotation") or 0)
    if "radiusY" in region:
        return around_ellipse(x, y, *pixels(region["radiusX"], region["radiusY"]), degrees)
    across, down = pixels(region["width"], region["height"])
    return around_rectangle((x, y, x + across, y + down), degrees, (x, y))


def _box(region: dict[str, Any]) -> Box | None:
    shape = region.get("coordinates") or region.get("shape_attributes") or {}
    if "all_points_x" in shape:
        return around(zip(map(float, shape["all_points_x"]), map(float, shape["all_points_y"]), strict=True))
    if shape.keys() & {"r", "rx"}:
        x, y, across, down = (float(shape[key if key in shape else "r"]) for key in ("cx", "cy", "rx", "ry"))
        return around_ellipse(x, y, across, down, math.degrees(float(shape.get("theta", 0))))
    if "height" not in shape:
        return None
    x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
    if "coordinates" in region:  # Create ML gives the centre.
        x, y = x - width / 2, y - height / 2
    return x, y, x + width, y + height
