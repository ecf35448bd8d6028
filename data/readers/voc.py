"""PASCAL VOC: an annotation file for each image. XML here; VOC2006's text shares the layout."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from retrieval.data.dataset import Dataset
from retrieval.data.finding import child, children, files_in, fold, list_files, list_pictures, listing
from retrieval.data.readers.collector import Collector
from retrieval.data.readers.locator import Locator, best_locator, picture_folders
from retrieval.data.readers.source import Source, entries, file_start, split_folders
from retrieval.data.suffixes import PICTURE_SUFFIXES, is_picture_name
from retrieval.errors import InputError


class Annotation(NamedTuple):
    filename: str
    size: tuple[float, float] | None
    objects: list[
        tuple[str, list[float] | None, bool]
    ]  # name, corners counted from 1 and inclusive, difficult


def recognises(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == ".xml"
    places = [child(path, "Annotations") or path, *split_folders(path)]
    if places[0] != path:
        places += children(places[0], folders_only=True)
    return any(_looks_like_voc(file) for place in places for file in files_in(place, (".xml",))[:20])


def _looks_like_voc(file: Path) -> bool:
    return re.search(rb"<(\w+:)?annotation[\s>]", file_start(file), re.IGNORECASE) is not None


def splits(path: Path) -> list[str]:
    return list(_image_sets(path)) or [folder.name for folder in split_folders(path)]


def read(source: Source) -> Dataset:
    return read_layout(source, "voc", ".xml", _parse)


def read_layout(source: Source, format: str, suffix: str, parse: Callable[[Path], Annotation]) -> Dataset:
    """Read the annotation files of a VOC folder with `parse`, which raises ValueError on a bad one."""
    root, image_sets = source.path, _image_sets(source.path)
    folder = root / source.split if source.split and not image_sets else root
    if source.path.is_file():
        folder, files = root.parent, [str(root)]
        root = folder
    else:
        folder = child(folder, "Annotations") or folder
        files = list_files(folder, (suffix,))
    if root.name.lower() == "annotations":
        root = root.parent
    if not files:
        raise InputError(
            f"{folder} holds no {suffix} files, only: {listing(p.name for p in children(folder))}."
        )
    annotated = {file[len(str(folder)) + 1 : -len(suffix)].replace("\\", "/"): file for file in files}
    found = Collector(root, format)
    beside = picture_folders(folder.parent) if folder.name.lower() == "annotations" else []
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
            objects = [
                (found.class_number(label), box and _corners(box), difficult)
                for label, box, difficult in annotation.objects
            ]
            found.add_objects(path, objects, annotation.size)
    if whole and source.path.is_dir() and len(found):
        reported = {problem.path for problem in found.skipped}
        for path in list_pictures(locator.folder):
            stem = path[len(str(locator.folder)) + 1 :].rpartition(".")[0].replace("\\", "/")
            if path not in found and path not in reported and annotated.get(stem) not in reported:
                found.skip(path, "no_annotation", "it has no annotation file")
    dataset = found.dataset(with_boxes=True)
    return dataset.with_classes(sorted(dataset.classes))


def _corners(box: list[float]) -> tuple[float, float, float, float]:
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
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(path.read_bytes().lstrip(b" \t\r\n"), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(error.msg) from None
    declared = root.getroottree().docinfo.internalDTD
    if declared is not None and (declared.entities() or any(True for _ in root.iter(etree.Entity))):
        raise ValueError("it uses XML entities, which are never expanded")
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
            box = _numbers(fields["bndbox"], ("xmin", "ymin", "xmax", "ymax"))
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
