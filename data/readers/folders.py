"""A folder for each class, perhaps inside a folder for each split."""

import os
import re
from pathlib import Path

from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.files.finding import children, files_in, list_pictures, listing
from retrieval.data.files.suffixes import PICTURE_SUFFIXES
from retrieval.data.inspection.checks import first_copies
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.source import Source, split_like_folders
from retrieval.data.readers.tables.headings import IMAGE_HEADING, heading_key
from retrieval.errors import InputError

_MASKS = re.compile(r"(mask|label|annotation|segmentation|groundtruth)s?|gt|ann|seg")


def recognises(path: Path) -> bool:
    roots = [path / split for split in splits(Source(path))] or [path]
    return any(sum(bool(list_pictures(folder)) for folder in children(root, True)) > 1 for root in roots)


def splits(source: Source) -> list[str]:
    """A folder called train is a class, unless it stands alone or beside another split."""
    folders = split_like_folders(source.path)
    is_split = len(folders) > 1 or len(children(source.path, True)) == 1
    return [x.name for x in folders] if is_split and any(children(x, True) for x in folders) else []


def read(source: Source) -> Dataset:
    """A picture copied or linked into several class folders is one image with several labels."""
    if source.split is None and (names := splits(source)):
        return concatenate([read(Source(source.path, name)) for name in names])
    root = source.path / (source.split or "")
    found = Collector(source.path, "folders")
    named, folders = split_like_folders(root), children(root, True)
    nesting = [folder for folder in folders if children(folder, True)] if named else []
    if len(named) > 1 or (named and named == nesting and not files_in(named[0], PICTURE_SUFFIXES)):
        raise InputError(
            f"{root} holds {listing(folder.name for folder in named)}, which name splits and not classes. "
            "Each split needs a label file, or a folder for each class directly inside it."
        )
    keys = {heading_key(folder.name): folder.name for folder in folders}
    if any(map(IMAGE_HEADING.fullmatch, keys)) and (masks := [x for x in keys if _MASKS.fullmatch(x)]):
        raise InputError(
            f"{root / keys[masks[0]]} seems to hold masks of the pictures beside it, and masks are not read. "
            "Export the labels as COCO or YOLO or, if these folders are classes, rename them."
        )
    for doubtful in named:
        found.note(doubtful, "split_as_class", "it is read as a class, not as a split")
    pictures = list_pictures(root, found.skipped)
    classed = {}
    for path in pictures:
        folder, _, rest = path[len(str(root)) + 1 :].partition(os.sep)
        if rest:
            classed[path] = found.class_number(folder)
        else:
            found.skip(path, "no_class", "it is not in a class's folder")
    paths = list(classed)
    for path, first in zip(paths, first_copies(paths), strict=True):
        if paths[first] != path:
            found.note(path, "copy", f"it is a copy of {paths[first]}, which takes its label")
        found.add(paths[first], [classed[path]])
    return found.dataset()
