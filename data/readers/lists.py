"""The list files of deep hashing papers: on each line a path, then a 0 or 1 for every class."""

import re
import sys
from pathlib import Path

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import files_in
from retrieval.data.files.suffixes import PICTURE_SUFFIXES
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.source import Source
from retrieval.data.readers.common.text import entries, file_start, line_error, require_agreement

# The path runs to its extension, so spaces and digits in it are never taken for flags.
_PATH = rf'"?(.*(?:{"|".join(map(re.escape, PICTURE_SUFFIXES))}))"?'
_ROW = re.compile(_PATH + r'[\s,;]+["\[]?([-\d.,;\s]+)["\]]?', re.IGNORECASE)
_SPACED = re.compile(_PATH + r'(?:\s+[-\d.\s]+$| +["\[]?\d+"?[,;])', re.IGNORECASE)
_SUFFIXES = (".txt", ".lst", ".list")
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True}
_MAX_CLASS_NUMBER = 100_000


def recognises(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES:
        return False
    if not (texts := _first_rows(path)):
        return False
    if _SPACED.match(texts[0]):
        return True
    # It may also be a table of class numbers.
    flags = [_fields(row[2]) for row in map(_ROW.fullmatch, texts) if row]
    is_flagged = bool(_ROW.fullmatch(texts[0])) and len(flags[0]) > 1
    return is_flagged and all(set(row) <= _FLAGS.keys() for row in flags)


def has_flags(path: Path) -> bool:
    """Whether its rows have several fields, unlike those of a list of class numbers."""
    return any(len(_fields(row[2])) > 1 for row in map(_ROW.fullmatch, _first_rows(path)) if row)


def label_files(folder: Path) -> list[Path]:
    return [file for file in files_in(folder, _SUFFIXES) if recognises(file)]


def read(source: Source) -> Dataset:
    """Classes are column numbers from 0. A file with one number on each line gives class numbers instead."""
    file = source.path
    names, numbers, texts = [], [], []
    first_lines: dict[str, int] = {}
    for line, text in entries(file):
        row = _ROW.fullmatch(text)
        if row is None:
            if text.startswith("#") or not text.strip(",;"):
                continue
            raise line_error(file, line, f"{text[:60]!r} is not a picture's path followed by 0s and 1s.")
        names.append(row[1])
        numbers.append(line)
        texts.append(sys.intern(row[2]))
        first_lines.setdefault(row[2], line)
    found = Collector(file.parent, "lists")
    split = list if _are_packed(first_lines, file, found) else _fields
    width = len(split(texts[0])) if texts else 0
    known = {text: _labels(split(text), width, file, line) for text, line in first_lines.items()}
    labels = [known[text] for text in texts]
    for number in range(width if width != 1 else max(labels)[0] + 1):
        found.class_number(str(number))
    locator = best_locator(source, picture_folders(file.parent), names)
    paths = [found.locate(locator, name, line=(file, n)) for name, n in zip(names, numbers, strict=True)]
    for path, present in zip(paths, labels, strict=True):
        if path:
            found.add(path, present)
    if width > 1 and len(found) < len(paths):
        require_agreement(file, zip(paths, names, numbers, labels, strict=True))
    return found.dataset()


def _first_rows(path: Path) -> list[str]:
    lines = file_start(path).splitlines()[:20]
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def _fields(text: str) -> list[str]:
    """Where there are commas, only they part flags: 1,0 0,0 has decimal commas, and is refused."""
    return re.split(r"\s*[,;]\s*", text.strip(",; \t")) if "," in text or ";" in text else text.split()


def _are_packed(first_lines: dict[str, int], file: Path, found: Collector) -> bool:
    """Whether rows such as 011 are flags with nothing between them, and not class numbers."""
    texts = list(first_lines)
    if not texts or not all(re.fullmatch("[01]{2,}", text) for text in texts):
        return False
    if len(texts[0]) > len(str(_MAX_CLASS_NUMBER)) or {text[0] for text in texts} == {"0", "1"}:
        found.note(file, "packed_flags", f"{texts[0][:20]!r} is read as flags, not as a class number")
        return True
    if len(set(map(len, texts))) > 1:
        return False
    cause = f"{texts[0]!r} may be flags or a class number. Part the flags with spaces."
    raise line_error(file, first_lines[texts[0]], cause)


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
