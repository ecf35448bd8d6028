"""COCO and LVIS JSON. Only the fields declared here are decoded, so the masks cost no memory."""

import re
from functools import cache
from pathlib import Path

import msgspec

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import child, children, files_in, fold
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.source import Source, is_split_folder, names_a_split, split_folders
from retrieval.data.readers.common.text import file_start, read_json
from retrieval.errors import InputError

_Id = int | float | str
_TOP_KEY = re.compile(r'\s*\{.*?"(images|annotations|categories|licenses|info)"\s*:', re.DOTALL)


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None  # all that LVIS gives
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[_Id] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | float | None = None
    located: object = True  # False in our own exports, for a label that has no box


class _Category(msgspec.Struct, gc=False):
    id: _Id
    name: str | int
    supercategory: object = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def label_files(folder: Path) -> list[Path]:
    places = [folder, child(folder, "annotations"), *split_folders(folder)]
    files = [file for place in places if place for file in files_in(place, (".json",))]
    files = [file for file in files if _TOP_KEY.match(file_start(file))]
    # The official download keeps captions and key points beside the objects.
    return [file for file in files if file.name.startswith("instances")] or files


def read(source: Source) -> Dataset:
    file, folder = source.path, source.path.parent
    content = read_json(file, _File, "a COCO file of objects")
    root = folder.parent if folder.name.lower() == "annotations" or is_split_folder(folder) else folder
    found = Collector(root, "coco")
    _require_unique(file, "categories", [_key(category.id) for category in content.categories])
    _require_unique(file, "images", [_key(image.id) for image in content.images])
    for category in content.categories:
        if not str(category.name).strip():
            raise InputError(f"{file}: category {category.id} has no name.")
    by_id = sorted(_without_parents(content, file, found), key=lambda category: _key(category.id).zfill(20))
    numbers = found.declare(file, (str(category.name) for category in by_id))
    classes = {_key(category.id): number for category, number in zip(by_id, numbers, strict=True)}
    class_of = cache(lambda identifier: classes.get(_key(identifier)))
    annotations: dict[str, list[_Annotation]] = {_key(image.id): [] for image in content.images}
    annotations_of = cache(lambda identifier: annotations.get(_key(identifier)))
    for place, annotation in enumerate(content.annotations):
        if annotation.bbox and len(annotation.bbox) != 4:
            raise InputError(f"{file}: the bbox of annotations[{place}] is not [x, y, width, height].")
        if (own := annotations_of(annotation.image_id)) is None:
            found.skip(file, "unknown_id", f"annotations[{place}] has an image_id that is not listed")
        elif class_of(annotation.category_id) is None:
            found.skip(file, "unknown_id", f"annotations[{place}] has a category_id that is not listed")
        else:
            own.append(annotation)
    names = [image.file_name or image.coco_url or "" for image in content.images]
    if "" in names:
        raise InputError(f"{file}: images[{names.index('')}] has no `file_name`.")
    if any(image.neg_category_ids for image in content.images):
        found.note(
            file, "partial_labels", "each image was checked for some classes; the rest count as absent"
        )
    locator = best_locator(source, _picture_folders(file, root), names)
    for entry, name in zip(content.images, names, strict=True):
        if path := found.locate(locator, name):
            frame = (entry.width, entry.height) if entry.width and entry.height else None
            objects: list = [
                (class_of(annotation.category_id), _corners(annotation), bool(annotation.iscrowd))
                for annotation in annotations[_key(entry.id)]
            ]
            found.add_objects(path, objects, frame)
    return found.dataset(with_boxes=True)


def _without_parents(content: _File, file: Path, found: Collector) -> list[_Category]:
    """Roboflow lists the project as a category, above the others. COCO's person is its own parent."""
    used = set(map(_key, {annotation.category_id for annotation in content.annotations}))
    parents = {fold(str(category.supercategory)) for category in content.categories}
    kept = []
    for category in content.categories:
        name, parent = fold(str(category.name)), fold(str(category.supercategory))
        if name in parents and name != parent and _key(category.id) not in used:
            found.note(file, "parent_category", f"{name!r} only groups other categories, and is no class")
        else:
            kept.append(category)
    return kept


def _corners(annotation: _Annotation) -> tuple[float, ...] | None:
    bbox = None if annotation.located is False else annotation.bbox
    return (bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]) if bbox else None


def _picture_folders(file: Path, root: Path) -> list[Path]:
    """Where the pictures may be: for instances_val2017.json, a folder val2017 comes before all others."""
    general = picture_folders(file.parent) + picture_folders(root)
    nested = [folder for place in dict.fromkeys(general) for folder in _subfolders(place)]
    own = [folder for folder in nested if folder.name.lower() in re.split(r"[_.\- ]", file.stem.lower())]
    # Splits often number their pictures alike, so one split's file never takes another split's folder.
    others = [folder for folder in nested if not (names_a_split(folder.name) and names_a_split(file.stem))]
    namesake = [folder for folder in [file.with_suffix("")] if folder.is_dir()]
    return namesake + own + general + ([] if is_split_folder(file.parent) else others)


def _subfolders(folder: Path) -> list[Path]:
    held = children(folder, folders_only=True)
    return held if len(held) <= 50 else []


def _key(identifier: _Id) -> str:
    """Tools write the same id as 7, 7.0 or "7"."""
    return str(identifier).removesuffix(".0")


def _require_unique(file: Path, kind: str, identifiers: list[str]) -> None:
    seen: set[str] = set()
    for identifier in identifiers:
        if identifier in seen:
            raise InputError(
                f"{file}: two {kind} have the id {identifier}, so their annotations are ambiguous."
            )
        seen.add(identifier)
