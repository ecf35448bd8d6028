"""YOLO: a text file for each image, with a class number and a box or outline, as fractions, on each line."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.finding import child, files_in, fold, list_files, list_pictures
from retrieval.data.readers.collector import Collector, Object
from retrieval.data.readers.locator import Locator
from retrieval.data.readers.source import Source, entries, file_start, lines, split_folders
from retrieval.errors import InputError

_YAML = (".yaml", ".yml")
_NAMES_KEY = re.compile(rb"\bnames\W*:", re.IGNORECASE)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_MAX_UNNAMED_CLASSES = 10_000


def recognises(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in _YAML
    if _config_file(path):
        return True
    for folder in (path, *split_folders(path)):
        labels = child(folder, "labels")
        if labels and labels.is_dir() and child(folder, "images") and list_files(labels, (".txt",)):
            return True
    # Or the label files lie beside their pictures.
    return _name_list(path) is not None and any(
        Path(picture).with_suffix(".txt").is_file() for picture in list_pictures(path)
    )


def splits(path: Path) -> list[str]:
    return list(_places(path, _config(path)))


def read(source: Source) -> Dataset:
    config = _config(source.path)
    root = source.path if source.path.is_dir() else source.path.parent
    places = _places(source.path, config)
    chosen = places[source.split] if source.split else [place for split in places.values() for place in split]
    names = _class_names(root, config)
    parts = [
        _read_place(root, place, names, "kpt_shape" in config) for place in dict.fromkeys(chosen or [root])
    ]
    dataset = concatenate(parts)
    return dataset if names else dataset.with_classes(sorted(dataset.classes, key=int))


def _read_place(root: Path, place: Path, names: dict[int, str], key_points: bool) -> Dataset:
    """Read a folder of pictures, or a file that lists them."""
    found = Collector(root, "yolo")
    for name in names.values():
        found.class_number(name)
    if place.is_file():
        pictures = _listed(place, root, found)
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
            objects = _parse(file, names, key_points, found) if file else []
        except ValueError as error:
            found.skip(str(file), "malformed", f"it is malformed ({error})")
            continue
        if file is None:
            found.note(picture, "no_annotation", "it has no label file, so it counts as background")
        found.add_objects(picture, objects, None, relative=True)
    if (labels := _labels_of(place, root)) != place and labels.is_dir():
        for orphan in list_files(labels, (".txt",)):
            if orphan not in used and Path(orphan).name not in _NAME_LISTS:
                found.skip(orphan, "missing_image", "its image is missing")
    return found.dataset(with_boxes=True)


def _listed(file: Path, root: Path, found: Collector) -> list[str]:
    locator, pictures = Locator(root), []
    for line, name in entries(file):
        # Darknet's lists start from the folder above the dataset, which they call data.
        name = name if locator.matches(name) else name.removeprefix("data/")
        if path := found.locate(locator, name, line=(file, line)):
            pictures.append(path)
    return list(dict.fromkeys(pictures))


def _labels_of(path: Path, root: Path) -> Path:
    """The path with its last folder called images turned into labels."""
    parts = list(path.parts)
    first = len(root.parts) - 1 if path.is_relative_to(root) else 0
    for place in range(len(parts) - 1, first - 1, -1):
        if parts[place].lower() == "images":
            parts[place] = "Labels" if parts[place] == "Images" else "labels"
            break
    return Path(*parts)


def _parse(file: Path, names: dict[int, str], key_points: bool, found: Collector) -> list[Object]:
    rows = []
    for line, text in entries(file):
        if text.startswith("#"):
            continue
        try:
            number, *values = map(float, text.split())
        except ValueError:
            raise ValueError(f"line {line}: {text[:60]!r} is not a row of numbers") from None
        if not (number in names if names else number.is_integer() and 0 <= number < _MAX_UNNAMED_CLASSES):
            raise ValueError(f"line {line}: there is no class {number:g}")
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
        rows.append((names.get(int(number), str(int(number))), box))
    return [(found.class_number(name), box, False) for name, box in rows]


def _config_file(path: Path) -> Path | None:
    if path.is_file():
        return path
    files = [file for file in files_in(path, _YAML) if _NAMES_KEY.search(file_start(file))]
    if len(files) > 1:
        raise InputError(f"{path} holds {' and '.join(file.name for file in files)}. Give the path of one.")
    return files[0] if files else None


def _config(path: Path) -> dict[str, Any]:
    if (file := _config_file(path)) is None:
        return {}
    try:
        # Every value stays text, so a class called "no" or "007" keeps its name.
        config = yaml.load("".join(lines(file)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    config = {key.lower(): value for key, value in config.items()} if isinstance(config, dict) else {}
    names = config.get("names")
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(
        str(number).isdecimal() and isinstance(name, str) and fold(name) for number, name in numbered.items()
    ):
        raise InputError(f"{file} needs `names`: a list of class names, or a name for each class number.")
    return config | {"names": dict(sorted((int(number), name) for number, name in numbered.items()))}


def _name_list(root: Path) -> Path | None:
    folders = [root, child(root, "labels"), *split_folders(root)]
    return next((file for folder in folders if folder and (file := child(folder, *_NAME_LISTS))), None)


def _class_names(root: Path, config: dict[str, Any]) -> dict[int, str]:
    if config:
        return config["names"]
    file = _name_list(root)
    return dict(enumerate(name for _, name in entries(file))) if file else {}


def _places(path: Path, config: dict[str, Any]) -> dict[str, list[Path]]:
    """Each split's folders or lists of pictures."""
    root = path if path.is_dir() else path.parent
    places = {}
    for split in ("train", "val", "valid", "test"):
        value = config.get(split) or []
        written = [str(entry) for entry in (value if isinstance(value, list) else [value])]
        if written := [entry for entry in written if entry not in ("null", "~")]:
            places[split] = [_resolve(root, str(config.get("path", "")), entry) for entry in written]
    # Exports name a test split even when they hold none.
    if "test" in places and not any(place.exists() for place in places["test"]):
        del places["test"]
    return places or {folder.name: [folder] for folder in split_folders(child(root, "images") or root)}


def _resolve(root: Path, base: str, entry: str) -> Path:
    """`path` is often that of the author's machine, and Roboflow writes ../train for ./train."""
    base, entry = base.replace("\\", "/"), entry.replace("\\", "/")
    guesses = [root / base / entry, root / entry.removeprefix("../"), root / entry]
    if not base:
        del guesses[0]
    return Path(os.path.normpath(next((guess for guess in guesses if guess.exists()), guesses[0])))
