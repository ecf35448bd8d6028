"""CVAT for images: one XML file with every picture's shapes and tags."""

import re
from pathlib import Path

from lxml import etree

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import child, files_in
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.shapes import Box, around, around_ellipse, around_rectangle
from retrieval.data.readers.common.source import Source, split_folders
from retrieval.data.readers.common.text import file_start, line_error, read_xml
from retrieval.errors import InputError

_MARK = re.compile(r"<annotations>\s*<(version|meta|image)\b")


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and bool(_MARK.search(file_start(path)))


def label_files(folder: Path) -> list[Path]:
    places = [folder, *split_folders(folder)]
    return [file for place in places for file in files_in(place, (".xml",))[:20] if recognises(file)]


def splits(source: Source) -> list[str]:
    """The subsets of a project."""
    return [name for name in _subsets(_root(source.path)) if name]


def read(source: Source) -> Dataset:
    file, root = source.path, _root(source.path)
    found = Collector(source.root or file.parent, "cvat")
    # A label with a parent is a point of a skeleton.
    declared = root.xpath("meta/*/labels/label[not(normalize-space(parent))]/name/text()")
    found.declare(file, map(str, declared))
    general = picture_folders(file.parent)
    for subset, images in _subsets(root).items():
        if source.split not in (None, subset):
            continue
        own = [folder for place in general if (folder := child(place, subset))]
        locator = best_locator(source, own + general, [image.get("name", "") for image in images])
        for image in images:
            try:
                shapes = [(shape.attrib["label"], _box(shape)) for shape in image]
                name, frame = (
                    image.attrib["name"],
                    (float(image.get("width", 0)), float(image.get("height", 0))),
                )
            except (KeyError, ValueError) as error:
                cause = f"the image or one of its shapes has a missing or wrong attribute ({error})."
                raise line_error(file, image.sourceline, cause) from None
            if path := found.locate(locator, name, line=(file, image.sourceline)):
                found.add_objects(path, [(found.class_number(x), box, False) for x, box in shapes], frame)
    return found.dataset(with_boxes=True)


def _root(file: Path) -> etree._Element:
    try:
        root = read_xml(file)
    except ValueError as error:
        raise InputError(f"{file} is malformed ({error}).") from None
    if root.find("track") is not None:
        raise InputError(f'{file} holds the tracks of a video. Export it as "CVAT for images".')
    return root


def _subsets(root: etree._Element) -> dict[str, list[etree._Element]]:
    subsets: dict[str, list[etree._Element]] = {}
    for image in root.iterfind("image"):
        subsets.setdefault(image.get("subset", ""), []).append(image)
    return subsets


def _box(shape: etree._Element) -> Box | None:
    def numbers(names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names.split()]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        x0, y0, x1, y1 = numbers("xtl ytl xbr ybr")
        return around_rectangle((x0, y0, x1, y1), degrees, ((x0 + x1) / 2, (y0 + y1) / 2))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx cy rx ry")
        return around_ellipse(x, y, across, down, degrees)
    if shape.tag == "mask":
        x, y, width, height = numbers("left top width height")
        return x, y, x + width, y + height
    # A skeleton's points are its children.
    shown = (node.get("points", "") for node in shape.iter() if node.get("outside") != "1")
    return around(
        [float(x) for x in point.split(",")] for text in shown for point in text.split(";") if point
    )
