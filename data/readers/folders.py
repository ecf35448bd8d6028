"""A folder for each class, perhaps inside a folder for each split."""

import os
from pathlib import Path

from retrieval.data.checks import first_copies
from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.finding import children, list_pictures
from retrieval.data.readers.collector import Collector
from retrieval.data.readers.source import Source, is_split_folder


def recognises(path: Path) -> bool:
    roots = [path / split for split in splits(path)] or [path]
    return any(sum(bool(list_pictures(folder)) for folder in children(root, True)) > 1 for root in roots)


def splits(path: Path) -> list[str]:
    """A folder called train is a class, unless its neighbours are all splits too and it holds folders."""
    folders = children(path, folders_only=True)
    if all(map(is_split_folder, folders)) and any(children(folder, True) for folder in folders):
        return [folder.name for folder in folders]
    return []


def read(source: Source) -> Dataset:
    """A picture copied or linked into several class folders is one image with several labels."""
    if source.split is None and (names := splits(source.path)):
        return concatenate([read(Source(source.path, name)) for name in names])
    root = source.path / (source.split or "")
    found = Collector(source.path, "folders")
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
