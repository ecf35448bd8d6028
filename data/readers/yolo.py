"""YOLO: a text file for each image, with a class number and a box or outline, as fractions, on each line."""

import re
from pathlib import Path

from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.files.finding import child, files_in, list_files, list_pictures, listing
from retrieval.data.files.suffixes import PICTURE_SUFFIXES
from retrieval.data.readers.common.collector import Collector, Object
from retrieval.data.readers.common.locator import best_locator
from retrieval.data.readers.common.source import Source, split_folders, split_like_folders
from retrieval.data.readers.common.text import entries, file_start
from retrieval.data.readers.common.unclaimed import unclaimed
from retrieval.data.readers.yolo_layout import (
    MOST_UNNAMED_CLASSES,
    NAME_LISTS,
    YAML,
    Layout,
    config_file,
    name_list,
)
from retrieval.errors import InputError

_ROW = re.compile(r"\s*\d+([ \t]+[01]?\.?\d+){4}")


def recognises(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in YAML
    if config_file(path):
        return True
    for folder in (path, *split_folders(path)):
        labels = child(folder, "labels")
        if labels and labels.is_dir() and child(folder, "images") and list_files(labels, (".txt",)):
            return True
    # Or the label files lie beside their pictures. Without class names, only their rows tell.
    if name_list(path):
        return any(Path(picture).with_suffix(".txt").is_file() for picture in list_pictures(path))
    return not files_in(path, (".csv", ".tsv", ".json")) and any(
        _ROW.match(file_start(file))
        for folder in (path, *split_like_folders(path))
        for picture in files_in(folder, PICTURE_SUFFIXES)[:200]
        if (file := picture.with_suffix(".txt")).is_file()
    )


def splits(source: Source) -> list[str]:
    return list(Layout(source.path).places)


def read(source: Source) -> Dataset:
    layout = Layout(source.path)
    places = layout.places
    chosen = places[source.split] if source.split else [place for split in places.values() for place in split]
    dataset = concatenate([_read_place(source, layout, x) for x in dict.fromkeys(chosen or [layout.root])])
    return dataset if layout.names else dataset.with_classes(sorted(dataset.classes, key=int))


def _read_place(source: Source, layout: Layout, place: Path) -> Dataset:
    """Read a folder of pictures, or a file that lists them."""
    root, names, key_points = layout.root, layout.names, "kpt_shape" in layout.config
    found = Collector(root, "yolo")
    found.declare(layout.file or root, names.values())
    for cause, detail in layout.notes:
        found.note(layout.file or root, cause, detail)
    if place.is_file():
        pictures = _listed(source, place, [root / layout.base, root], found)
    elif place.is_dir():
        place = child(place, "images") or place
        pictures = list_pictures(place, found.skipped)
    else:
        raise InputError(f"{place} does not exist, though the dataset's YAML file names it.")
    used = set()
    for picture in pictures:
        beside = Path(picture).with_suffix(".txt")
        file = next((path for path in (_labels_of(beside, root), beside) if path.is_file()), None)
        used.add(str(file))
        try:
            objects = _parse(file, names, key_points, found, place == layout.unboxed) if file else []
        except ValueError as error:
            found.skip(str(file), "malformed", f"it is malformed ({error})")
            continue
        if file is None:
            found.note(picture, "no_annotation", "it has no label file, so it counts as background")
        found.add_objects(picture, objects, None, relative=True)
    if pictures and used == {"None"} and (others := unclaimed(root, pictures, (".json", ".xml"))):
        raise InputError(
            f"{place} has no YOLO label files. These are of another format: {listing(others, 3)}."
        )
    if (labels := _labels_of(place, root)) != place and labels.is_dir():
        for orphan in list_files(labels, (".txt",)):
            if orphan not in used and Path(orphan).name not in NAME_LISTS:
                found.skip(orphan, "missing_image", "its image is missing")
    return found.dataset(with_boxes=True)


def _listed(source: Source, file: Path, roots: list[Path], found: Collector) -> list[str]:
    """Ultralytics starts a name with ./ from the list's own folder."""
    rows = list(entries(file))
    folders = [file.parent, *roots] if rows and rows[0][1].startswith("./") else [*roots, file.parent]
    locator = best_locator(source, folders, [name for _, name in rows])
    paths = (found.locate(locator, name, line=(file, line)) for line, name in rows)
    return list(dict.fromkeys(filter(None, paths)))


def _labels_of(path: Path, root: Path) -> Path:
    """The path with its last folder called images turned into labels."""
    parts = list(path.parts)
    first = len(root.parts) - 1 if path.is_relative_to(root) else 0
    for place in range(len(parts) - 1, first - 1, -1):
        if parts[place].lower() == "images":
            parts[place] = "Labels" if parts[place] == "Images" else "labels"
            break
    return Path(*parts)


def _parse(
    file: Path, names: dict[int, str], key_points: bool, found: Collector, may_lack_boxes: bool
) -> list[Object]:
    rows: list[tuple[str, tuple[float, ...] | None]] = []
    for line, text in entries(file):
        if text.startswith("#"):
            continue
        try:
            number, *values = map(float, text.split())
        except ValueError:
            raise ValueError(f"line {line}: {text[:60]!r} is not a row of numbers") from None
        if not (number in names if names else number.is_integer() and 0 <= number < MOST_UNNAMED_CLASSES):
            raise ValueError(f"line {line}: there is no class {number:g}")
        name = names.get(int(number), str(int(number)))
        if may_lack_boxes and not values:
            rows.append((name, None))
            continue
        # Every third number after a pose's box says whether the point is visible: 0, 1 or 2.
        posed = key_points or (len(values) % 3 == 1 and 2 in values[6::3] and {*values[6::3]} <= {0, 1, 2})
        if len(values) in (4, 5) or (posed and len(values) > 4):  # A fifth value is a confidence.
            x, y, width, height = values[:4]
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6:
            xs, ys = values[:-1:2], values[1::2]
            box = (min(xs), min(ys), max(xs), max(ys))
        else:
            raise ValueError(f"line {line}: a box needs 4 numbers after its class, not {len(values)}")
        if not all(-1 <= value <= 2 for value in box):
            raise ValueError(f"line {line}: the box is not in fractions of the picture")
        rows.append((name, box))
    return [(found.class_number(name), box, False) for name, box in rows]
