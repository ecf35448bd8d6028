"""LabelMe: a JSON file for each image, laid out as VOC's XML files are."""

import math
import re
from pathlib import Path

import msgspec

from retrieval.data.dataset import Dataset
from retrieval.data.readers import voc
from retrieval.data.readers.common.shapes import Box, around, around_ellipse
from retrieval.data.readers.common.source import Source
from retrieval.data.readers.common.text import read_json

_MARK = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
_NO_CLASS = ("__ignore__", "_background_")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


splits = voc.splits


def recognises(path: Path) -> bool:
    return voc.has_annotations(path, ".json", _MARK)


def read(source: Source) -> Dataset:
    return voc.read_layout(source, "labelme", ".json", _parse)


def _parse(path: Path) -> voc.Annotation:
    content = read_json(path, _File, "a LabelMe file")
    objects = [(shape.label, _box(shape), False) for shape in content.shapes]
    objects += [(name, None, False) for name, is_set in (content.flags or {}).items() if is_set]
    if not all(name.strip() for name, _, _ in objects):
        raise ValueError("a shape has no label")
    size = content.image_width or 0, content.image_height or 0
    return voc.Annotation(content.image_path or "", size, [x for x in objects if x[0] not in _NO_CLASS])


def _box(shape: _Shape) -> Box | None:
    if shape.shape_type == "circle" and len(shape.points) == 2:  # Its centre, and a point on its rim.
        radius = math.dist(*shape.points)
        return around_ellipse(*shape.points[0], radius, radius)
    return around(shape.points)
