"""PASCAL VOC: an annotation file for each image. XML here; VOC2006 and LabelMe share the layout."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.files.finding import child, children, files_in, fold, list_files, list_pictures, listing
from retrieval.data.files.suffixes import PICTURE_SUFFIXES, is_picture_name
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import Locator, best_locator, picture_folders
from retrieval.data.readers.common.source import Source, split_folders
from retrieval.data.readers.common.text import entries, file_start, read_xml
from retrieval.errors import InputError

_MARK = re.compile(r"<(\w+:)?annotation[\s>]", re.IGNORECASE)


class Annotation(NamedTuple):
    filename: str
    size: tuple[float, float] | None
    objects: Sequence[tuple[str, Sequence[float] | None, bool]]  # name, corners, difficult


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".xml" if path.is_file() else has_annotations(path, ".xml", _MARK)


def has_annotations(path: Path, suffix: str, mark: re.Pattern[str]) -> bool:
    """Whether the first few files with the suffix, in the usual places, include one that has the mark."""
    if path.is_file():
        return path.suffix.lower() == suffix and bool(mark.search(file_start(path)))
    places = [_annotation_folder(folder, suffix) for folder in (path, *split_folders(path))]
    if places[0] != path:
        places += children(places[0], folders_only=True)
    return any(mark.search(file_start(file)) for place in places for file in files_in(place, (suffix,))[:20])


def _annotation_folder(folder: Path, suffix: str) -> Path:
    if own := child(folder, "Annotations"):
        return own
    others = (child(folder, name) for name in ("labels", suffix[1:], f"{suffix[1:]}s"))
    return next((other for other in others if other and files_in(other, (suffix,))), folder)


def splits(source: Source) -> list[str]:
    return list(_image_sets(source.path)) or [folder.name for folder in split_folders(source.path)]


def read(source: Source) -> Dataset:
    return read_layout(source, "voc", ".xml", _parse)


def read_layout(source: Source, format: str, suffix: str, parse: Callable[[Path], Annotation]) -> Dataset:
    """Read the annotation files of a VOC folder with `parse`, which raises ValueError on a bad one."""
    root, image_sets = source.path, _image_sets(source.path)
    parts = [] if source.split or image_sets else split_folders(root)
    parts = [part for part in parts if list_files(part, (suffix,))]
    if any(_annotation_folder(part, suffix) != part for part in parts):
        joined = concatenate(
            [read_layout(replace(source, split=x.name), format, suffix, parse) for x in parts]
        )
        return joined.with_classes(sorted(joined.classes))
    top = folder = root / source.split if source.split and not image_sets else root
    if source.path.is_file():
        folder, files = root.parent, [str(root)]
        root = folder
    else:
        folder = _annotation_folder(folder, suffix)
        files = list_files(folder, (suffix,))
    if root.name.lower() == "annotations":
        root = root.parent
    if not files:
        raise InputError(
            f"{folder} holds no {suffix} files, only: {listing(p.name for p in children(folder))}."
        )
    annotated = {file[len(str(folder)) + 1 : -len(suffix)].replace("\\", "/"): file for file in files}
    found = Collector(root, format)
    beside = (
        picture_folders(folder.parent) if folder.name.lower() == "annotations" or folder.parent == top else []
    )
    locator = best_locator(source, beside + picture_folders(folder), list(annotated))
    whole = not (source.split and image_sets)
    stems = list(annotated) if whole else _listed(image_sets[str(source.split)], annotated, found)
    taken = {fold(stem) for stem in annotated}
    for stem in stems:
        try:
            annotation = parse(Path(annotated[stem]))
        except (ValueError, OSError) as error:
            found.skip(annotated[stem], "malformed", f"it is malformed ({error})")
            continue
        name = _picture_name(stem, annotation.filename, locator, taken)
        if path := found.locate(locator, name, annotated[stem]):
            objects = [(found.class_number(label), box, hard) for label, box, hard in annotation.objects]
            found.add_objects(path, objects, annotation.size)
    if whole and source.path.is_dir() and len(found):
        reported = {problem.path for problem in found.skipped}
        for path in list_pictures(locator.folder):
            stem = path[len(str(locator.folder)) + 1 :].rpartition(".")[0].replace("\\", "/")
            if path not in found and path not in reported and annotated.get(stem) not in reported:
                found.skip(path, "no_annotation", "it has no annotation file")
    dataset = found.dataset(with_boxes=True)
    return dataset.with_classes(sorted(dataset.classes))


def corners(box: list[float]) -> tuple[float, float, float, float]:
    """VOC counts from 1, and includes the end."""
    return min(box[::2]) - 1, min(box[1::2]) - 1, max(box[::2]), max(box[1::2])


def _picture_name(stem: str, filename: str, locator: Locator, taken: set[str]) -> str:
    """The annotation's own stem decides. The filename tag only settles a tie or finds a spare picture."""
    if is_picture_name(stem):  # a.jpg.xml means a.jpg, unless there is an a.jpg.jpg.
        return next((stem + suffix for suffix in PICTURE_SUFFIXES if locator.matches(stem + suffix)), stem)
    tagged = stem[: stem.rfind("/") + 1] + filename.replace("\\", "/").rpartition("/")[2]
    own, named = locator.matches(stem), locator.matches(tagged) if filename else []
    if len(own) > 1 and len(named) == 1 and named[0] in own:
        return tagged
    if not own and len(named) == 1 and fold(tagged.rpartition(".")[0]) not in taken:
        return tagged
    return stem


def _image_sets(root: Path) -> dict[str, Path]:
    """The lists of images by name, without the lists for single classes, such as cat_train.txt."""
    folder = child(root, "ImageSets")
    files = children(child(folder, "Main") or folder) if folder else []
    lists = {file.stem: file for file in files if file.suffix.lower() == ".txt"}
    return {
        name: file for name, file in lists.items() if "_" not in name or name.rpartition("_")[2] not in lists
    }


def _listed(image_set: Path, annotated: dict[str, str], found: Collector) -> list[str]:
    """The annotated stems in a list, whose lines may carry an extension or a class flag."""
    stems, loose = [], {fold(stem): stem for stem in annotated}
    for line, text in entries(image_set):
        bare = re.sub(r"\s+-?[01]$", "", text).replace("\\", "/")
        spellings = (fold(name) for name in (text, bare, bare.rpartition(".")[0]))
        stem = text if text in annotated else next((loose[name] for name in spellings if name in loose), None)
        if stem is None:
            found.skip(image_set, "no_annotation", f"line {line}: {text!r} has no annotation file")
        else:
            stems.append(stem)
    return list(dict.fromkeys(stems))


def _parse(path: Path) -> Annotation:
    root = read_xml(path)
    if _tag(root) != "annotation":
        raise ValueError(f"its root is <{_tag(root)}>, not <annotation>")
    objects = []
    for node in root:
        if _tag(node) != "object":
            continue
        fields = _fields(node)
        if not (name := _text(fields, "name")):
            raise ValueError(f"line {node.sourceline}: an object has no name")
        box = None
        if "bndbox" in fields:
            box = corners(_numbers(fields["bndbox"], ("xmin", "ymin", "xmax", "ymax")))
        objects.append((name, box, _text(fields, "difficult").lower() in ("1", "1.0", "true", "yes")))
    fields = _fields(root)
    try:
        width, height = _numbers(fields["size"], ("width", "height"))
    except (KeyError, ValueError):
        return Annotation(_text(fields, "filename"), None, objects)
    return Annotation(_text(fields, "filename"), (width, height), objects)


def _tag(node: etree._Element) -> str:
    return node.tag.rpartition("}")[2].lower()


def _fields(node: etree._Element) -> dict[str, etree._Element]:
    return {_tag(field): field for field in node}


def _text(fields: dict[str, etree._Element], tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _numbers(node: etree._Element, tags: tuple[str, ...]) -> list[float]:
    fields, numbers = _fields(node), []
    for tag in tags:
        try:
            numbers.append(float(_text(fields, tag)))
        except ValueError:
            raise ValueError(
                f"line {node.sourceline}: <{tag}> is {_text(fields, tag)!r}, not a number"
            ) from None
    return numbers
