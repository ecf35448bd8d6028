"""The list files of deep hashing papers: on each line a path, then a 0 or 1 for every class."""

import re
from itertools import islice
from pathlib import Path

from retrieval.data.dataset import Dataset
from retrieval.data.finding import files_in
from retrieval.data.readers.collector import Collector
from retrieval.data.readers.locator import best_locator, picture_folders
from retrieval.data.readers.source import Source, entries, line_error
from retrieval.data.suffixes import PICTURE_SUFFIXES

# The path runs to its extension, so spaces and digits in it are never taken for flags.
_ROW = re.compile(rf'"?(.*(?:{"|".join(map(re.escape, PICTURE_SUFFIXES))}))"?\s+([-\d.\s]+)', re.IGNORECASE)
_SUFFIXES = (".txt", ".lst", ".list")
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True}
_MAX_CLASS_NUMBER = 100_000


def recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(label_files(path))
    if path.suffix.lower() not in _SUFFIXES:
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        rows = [line.strip() for line in islice(file, 20) if line.strip() and not line.startswith("#")]
    return bool(rows and _ROW.fullmatch(rows[0]))


def label_files(folder: Path) -> list[Path]:
    return [file for file in files_in(folder, _SUFFIXES) if recognises(file)]


def splits(path: Path) -> list[str]:
    return []


def read(source: Source) -> Dataset:
    """Classes are column numbers from 0. A file with one number on each line gives class numbers instead."""
    file = source.path
    names, numbers, labels = [], [], []
    known: dict[str, tuple[int, ...]] = {}
    width = 0
    for line, text in entries(file):
        row = _ROW.fullmatch(text)
        if row is None:
            if text.startswith("#"):
                continue
            raise line_error(file, line, f"{text[:60]!r} is not a picture's path followed by 0s and 1s.")
        if row[2] not in known:
            fields = row[2].split()
            width = width or len(fields)
            known[row[2]] = _labels(fields, width, file, line)
        names.append(row[1])
        numbers.append(line)
        labels.append(known[row[2]])
    found = Collector(file.parent, "lists")
    for number in range(width if width != 1 else max(labels)[0] + 1):
        found.class_number(str(number))
    locator = best_locator(source, picture_folders(file.parent), names)
    firsts: list[int] = []  # where each image first appears
    for place, (name, line, present) in enumerate(zip(names, numbers, labels, strict=True)):
        if path := found.locate(locator, name, line=(file, line)):
            if (image := found.add(path, present)) == len(firsts):
                firsts.append(place)
            elif width > 1 and labels[firsts[image]] != present:
                cause = f"{name} has other labels on line {numbers[firsts[image]]}. Keep one of the rows."
                raise line_error(file, line, cause)
    return found.dataset()


def _labels(fields: list[str], width: int, file: Path, line: int) -> tuple[int, ...]:
    if len(fields) != width:
        raise line_error(file, line, f"it has {len(fields)} flags, but the first row has {width}.")
    if width == 1:
        if not fields[0].isdecimal() or len(fields[0]) > 9 or int(fields[0]) >= _MAX_CLASS_NUMBER:
            raise line_error(file, line, f"{fields[0]!r} is not a class number below {_MAX_CLASS_NUMBER:,}.")
        return (int(fields[0]),)
    try:
        return tuple(column for column, field in enumerate(fields) if _FLAGS[field])
    except KeyError as error:
        raise line_error(file, line, f"a flag must be 0 or 1, not {error}.") from None
