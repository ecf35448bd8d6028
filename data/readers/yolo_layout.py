"""Where a YOLO dataset keeps its class names and its splits."""

import re
from pathlib import Path
from typing import Any

import yaml

from retrieval.common.files import absolute
from retrieval.data.files.finding import child, files_in, fold
from retrieval.data.readers.common.locator import Locator
from retrieval.data.readers.common.source import names_a_split, split_folders, split_like_folders, words
from retrieval.data.readers.common.text import entries, file_start, lines
from retrieval.errors import InputError

YAML = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
MOST_UNNAMED_CLASSES = 10_000
UNBOXED = "unboxed"  # In our own exports, the images with a label that has no box. We can train on them.
_CLASSES_KEY = re.compile(r"\bnames\W*:|^nc\s*:(?=.*^train\s*:)|^train\s*:(?=.*^nc\s*:)", re.I | re.M | re.S)
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "minival")
_NOTHING = ("", "null", "~")


def config_file(path: Path) -> Path | None:
    if path.is_file():
        return path
    files = [file for file in files_in(path, YAML) if _CLASSES_KEY.search(file_start(file))]
    if len(files) > 1:
        raise InputError(f"{path} holds {' and '.join(file.name for file in files)}. Give the path of one.")
    return files[0] if files else None


def name_list(root: Path) -> Path | None:
    folders = [root, child(root, "labels"), *split_folders(root)]
    return next((file for folder in folders if folder and (file := child(folder, *NAME_LISTS))), None)


class Layout:
    """`names` by class number, if they are known; and each split's `places`: folders or lists of pictures."""

    def __init__(self, path: Path) -> None:
        self.root = path if path.is_dir() else path.parent
        self.file = config_file(path)
        self.config = _config(self.file) if self.file else {}
        self.notes: list[tuple[str, str]] = []  # the cause and detail of each thing amiss in `file`
        self.base = str(self.config.get("path", "")).replace("\\", "/")
        self.base = "" if self.base in _NOTHING else self.base
        self.names = self._names()
        self.places = self._places()
        self.unboxed = self.root / str(self.config[UNBOXED]) if UNBOXED in self.config else None
        if self.unboxed and self.unboxed.is_dir():  # They may be all that there is.
            kept = {split: [*filter(Path.exists, places)] for split, places in self.places.items()}
            kept["train"] = [*kept.get("train", ()), self.unboxed]
            self.places = {split: places for split, places in kept.items() if places}

    def _names(self) -> dict[int, str]:
        names, count = self.config.get("names", ""), str(self.config.get("nc", "")).removesuffix(".0")
        if not self.file or (names in _NOTHING and count.isdecimal() and int(count) <= MOST_UNNAMED_CLASSES):
            rows = dict(entries(listed)) if (listed := name_list(self.root)) else {}
            names = list(rows.values()) or list(map(str, range(int(count or 0))))
            if max(rows, default=0) > len(rows):  # Some tools would count them.
                self.notes.append(("blank_names", "blank lines among its class names are given no number"))
        numbered = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(numbered, dict) or not all(
            str(number).isdecimal() and isinstance(name, str) and fold(name)
            for number, name in numbered.items()
        ):
            raise InputError(
                f"{self.file} needs `names`, a list of class names or a name for each class number, "
                "or else `nc`, the number of classes."
            )
        if count.isdecimal() and int(count) != len(numbered):
            self.notes.append(("class_count", f"nc is {count}, but there are {len(numbered)} class names"))
        return dict(sorted((int(number), name) for number, name in numbered.items()))

    def _places(self) -> dict[str, list[Path]]:
        places, locator = {}, Locator(self.root)
        for split in _SPLIT_KEYS:
            value = self.config.get(split) or []
            written = [str(x) for x in (value if isinstance(value, list) else [value]) if x not in _NOTHING]
            found = [self._find(locator, entry.replace("\\", "/")) for entry in written]
            if split in ("test", "minival") and written and not any(map(Path.exists, found)):
                # Exports name a test split even when they hold none.
                self.notes.append(("unused_split", f"its {split} split, {written[0]}, does not exist"))
            elif found:
                places[split] = found
        folders = split_like_folders(child(self.root, "images") or self.root)
        return places or {folder.name: [folder] for folder in folders}

    def _find(self, locator: Locator, entry: str) -> Path:
        """`path` is often that of the author's machine, and Roboflow writes ../train for ./train."""
        is_absolute = entry.startswith("/") or entry[1:3] == ":/"
        based = [f"{self.base}/{entry}"] if self.base and not is_absolute else []
        # Another machine's folder is never taken for one whose path has lost the split's name.
        wanted = {
            fold(part) for part in Path(entry).parts[-2:] if len(words(part)) == 1 and names_a_split(part)
        }
        for name in (*based, entry.removeprefix("../"), entry):
            if (place := locator.place(name)) and wanted <= set(map(fold, place.parts[-2:])):
                return place
        return absolute(self.root / (based or [entry])[0])


def _config(file: Path) -> dict[str, Any]:
    try:
        # Every value stays text, so a class called "no" or "007" keeps its name.
        config = yaml.load("".join(lines(file)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    return {key.lower(): value for key, value in config.items()} if isinstance(config, dict) else {}
