"""Telling a dataset's format from its path, and the splits that it offers."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from types import ModuleType

from retrieval.data.dataset import Dataset, Problem, concatenate
from retrieval.data.files.finding import child, children, existing, list_pictures, listing
from retrieval.data.readers import coco, cvat, folders, labelme, lists, records, voc, voc2006, yolo
from retrieval.data.readers.common.source import Source, names_a_split, split_like_folders, words
from retrieval.data.readers.common.unclaimed import unclaimed
from retrieval.data.readers.tables import table
from retrieval.errors import InputError

# Each has recognises(path), read(source) and perhaps splits(source). Those with one file to a split have
# label_files(folder), which stands in for recognising a folder. They are asked in this order.
READERS: dict[str, ModuleType] = {
    "voc2006": voc2006,
    "voc": voc,
    "yolo": yolo,
    "coco": coco,
    "lists": lists,
    "table": table,
    "cvat": cvat,
    "labelme": labelme,
    "records": records,
    "folders": folders,
}
# These know a single file by its content, so they are asked before those that take any with their suffix.
_BY_CONTENT = ["cvat", "labelme", "records"]


class Labelled:
    """A labelled collection on disk: its `format`, and its `splits` by name."""

    def __init__(
        self,
        path: str | Path,
        format: str | None = None,
        images: str | Path | None = None,
        separator: str | None = None,
        labels_only: bool = False,
        encoding: str | None = None,
    ) -> None:
        if format is not None and format not in READERS:
            raise InputError(f"There is no format {format!r}. The formats are: {', '.join(READERS)}.")
        try:
            self.path, self.format = _recognise(existing(str(path)), format)
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from None
        if labels_only and self.format not in ("table", "lists"):
            raise InputError(f"labels_only is for tables and lists, and {path} is {self.format}.")
        if encoding is not None:
            _check_encoding(encoding, self.format)
        self._notes = self._unclaimed(is_told=format is None) if self.format == "folders" else []
        self._reader = READERS[self.format]
        pictures = None if images is None else existing(str(images))
        root = self.path if self.path.is_dir() else None
        self._source = Source(self.path, None, pictures, separator, labels_only, encoding, root)
        self._has_files = self.path.is_dir() and hasattr(self._reader, "label_files")
        self._files = self._reader.label_files(self.path) if self._has_files else []
        if len(self._files) == 1:
            self._source = replace(self._source, path=self._files[0])
        self.splits: dict[str, Source] = {}
        if self._has_files and len(self._files) != 1:
            for file in self._files:
                self.splits[file.relative_to(self.path).as_posix()] = replace(self._source, path=file)
        elif hasattr(self._reader, "splits"):
            for name in self._reader.splits(self._source):
                self.splits[name] = replace(self._source, split=name)

    def split_named(self, name: str) -> str:
        """The split that a name means: itself, a file's path, or the only one with that word in its name."""
        if name in self.splits:
            return name
        if hasattr(self._reader, "label_files") and (self.path / name).is_file():
            self.splits[name] = replace(self._source, path=existing(self.path / name))
            return name
        wanted = name.lower()
        exact = [split for split in self.splits if wanted in (split.lower(), Path(split).stem.lower())]
        loose = [split for split in self.splits if wanted in _parts(split)]
        if len(exact or loose) == 1:
            return (exact or loose)[0]
        if len(self._files) == 1 and wanted in _parts(self._files[0].name):
            return self.split_named(str(self._files[0].relative_to(self.path)))
        if exact or loose:
            raise InputError(f"{name!r} could be any of {listing(exact or loose)} in {self.path}. Name one.")
        there = listing(self.splits or [file.name for file in self._files])
        advice = (
            f"It has: {there}." if self.splits or self._files else "It has no splits: leave the name out."
        )
        raise InputError(f"{self.path} has no split {name!r}. {advice}")

    def split_for(self, role: tuple[str, ...], besides: tuple[str | None, ...] = ()) -> str | None:
        """The split whose name has the first of the role's words that any has."""
        for word in role:
            found = [split for split in self.splits if word in words(split) and split not in besides]
            found = [split for split in found if Path(split).stem.lower() == word] or found
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has several {word} splits: {listing(found)}. Name the one to use."
                )
            if found:
                return found[0]
        return None

    def read(self, split: str | None = None) -> Dataset:
        """One split, or everything."""
        if split is None:
            dataset = self._read_all()
            notes = self._notes + self.unused_folders([dataset])
        else:
            dataset, notes = self._reader.read(self.splits[self.split_named(split)]), self._notes
        return replace(dataset, notes=dataset.notes + notes)

    def unused_folders(self, parts: Sequence[Dataset]) -> list[Problem]:
        """Folders of pictures that are named like splits, though no labels lead to them."""
        root = self.path.parent if self.format == "yolo" and self.path.is_file() else self.path
        places = filter(None, (root, child(root, "images")))
        folders = [folder for place in places for folder in split_like_folders(place)]
        if self.format == "folders" and self.splits:
            folders = [folder for folder in children(root, True) if folder.name not in self.splits]
        if not folders or self._source.labels_only:
            return []
        offered = {word[:3] for split in self.splits for word in words(split) if names_a_split(word)}
        met = [path for part in parts for path in (*part.paths, *(problem.path for problem in part.skipped))]
        return [
            Problem(str(folder), "unused_split", "it holds pictures, but no labels name them")
            for folder in folders
            if not offered & {word[:3] for word in words(folder.name)}  # val is valid
            and not any(map(methodcaller("startswith", f"{folder}{os.sep}"), met))
            and list_pictures(folder)
        ]

    def _unclaimed(self, is_told: bool) -> list[Problem]:
        """Folders are the last guess, so label files among them mean that it is a wrong one."""
        files = unclaimed(self.path, list_pictures(self.path))
        if files and is_told:
            raise InputError(
                f"{_unclaimed_message(self.path, files)} Give the path of the label file or, if the folders "
                "are the classes, set format=folders."
            )
        return [Problem(file, "unread", "it may hold labels, but is not read") for file in files]

    def _read_all(self) -> Dataset:
        if not self._has_files or len(self._files) == 1:
            return self._reader.read(self._source)
        parts = [name for name in self.splits if names_a_split(name)]
        if not parts:
            held = listing(self.splits or [path.name for path in children(self.path)])
            raise InputError(f"Name the {self.format} file to read. {self.path} holds: {held}.")
        whole = concatenate(self.read_together(parts))
        unread = [str(source.path) for name, source in self.splits.items() if name not in parts]
        notes = [Problem(path, "unread", "it is not read, as its name is not a split's") for path in unread]
        return replace(whole, notes=whole.notes + notes)

    def read_together(self, splits: list[str]) -> list[Dataset]:
        """Several splits, with the same classes in the same order."""
        parts = [self.read(split) for split in splits]
        widths = {split: len(part.classes) for split, part in zip(splits, parts, strict=True)}
        if self.format == "lists" and len(set(widths.values())) > 1:  # Lists of class numbers may differ so.
            files = (self.splits[self.split_named(split)].path for split in splits)
            if any(map(lists.has_flags, files)) or any((part.labels.sum(1) > 1).any() for part in parts):
                raise InputError(f"The lists in {self.path} differ in their number of flags: {widths}.")
        classes = list(dict.fromkeys(name for part in parts for name in part.classes))
        if self.format in ("voc", "voc2006", "labelme"):
            classes.sort()
        return [part.with_classes(classes) for part in parts]


def _check_encoding(encoding: str, format: str) -> None:
    if format != "table":
        raise InputError(f"encoding is for tables, and these labels are {format}. Save them as UTF-8.")
    try:
        "a".encode(encoding)
    except (LookupError, TypeError):
        raise InputError(
            f"There is no encoding {encoding!r}. Give one such as cp1252 or shift_jis."
        ) from None


def _unclaimed_message(path: Path, files: list[str]) -> str:
    names = listing((os.path.relpath(file, path) for file in files), limit=5)
    return f"{path} has files that look like labels, in no known format or layout: {names}."


def _parts(name: str) -> list[str]:
    """instances_val2017.json answers to val2017, val and 2017."""
    return re.split(r"[\W_]+", name.lower()) + re.findall(r"[a-z]+|\d+", name.lower())


def _recognise(path: Path, format: str | None) -> tuple[Path, str]:
    """The dataset's own path and its format. Wrapping folders, such as VOCdevkit, are entered."""
    if path.is_file() and format == "folders":
        raise InputError(f"{path} is a file, not a folder of class folders.")
    if path.is_file() and format in ("coco", "records", "lists", "table"):
        return path, format
    names = [format] if format else (_BY_CONTENT if path.is_file() else []) + list(READERS)
    years = [folder for folder in children(path, True) if re.fullmatch(r"VOC20\d\d", folder.name)]
    if years and format in (None, "voc", "voc2006"):
        if len(years) > 1:
            raise InputError(f"{path} holds {listing(year.name for year in years)}. Give the path of one.")
        return _recognise(years[0], format)
    for name in ["voc2006", "voc"] if format == "voc" else names:
        by_files = path.is_dir() and hasattr(READERS[name], "label_files")
        if READERS[name].label_files(path) if by_files else READERS[name].recognises(path):
            return path, name
    held = children(path)
    if len(held) == 1 and held[0].is_dir() and not held[0].is_symlink():
        try:
            return _recognise(held[0], format)
        except InputError:
            pass  # The message below names the path that was given.
    if format in ("table", "lists", "coco") and any(
        file.suffix.lower() in (".txt", ".json") for file in held
    ):
        return path, format  # Its files can still be named as splits.
    if not format and path.is_dir() and (files := unclaimed(path, list_pictures(path))):
        raise InputError(_unclaimed_message(path, files))
    wanted = f"{format} labels" if format else f"labels in a known format ({', '.join(READERS)})"
    found = f" It holds: {listing(file.name for file in held)}." if path.is_dir() else ""
    raise InputError(f"{path} has no {wanted}.{found}")
