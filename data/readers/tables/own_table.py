"""The table that `retrieval export` writes. Its cells are known to be whole names, so nothing is guessed."""

import os
import re

from retrieval.data.dataset import Dataset
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.source import Source
from retrieval.data.readers.common.text import line_error
from retrieval.data.readers.tables.headings import heading_key
from retrieval.data.readers.tables.sheet import Sheet, no_rows, rows_of

HEADINGS = {"id", "name", "score", "label", "status", "x0", "y1"}  # among others, beside that of the paths


def is_own(head: Sheet) -> bool:
    return set(map(heading_key, head.headings or ())) >= HEADINGS


def read(source: Source, head: Sheet) -> Dataset:
    file, found = source.path, Collector(source.root or source.path.parent, "table")
    label_column = list(map(heading_key, head.headings or ())).index("label")
    columns = head.image_column, label_column + (label_column >= head.image_column)
    rows = [x for x in rows_of(file, source.encoding, head.delimiter, strict=True) if x[0] > head.header_line]
    if not rows:
        raise no_rows(head)
    for line, cells in rows:
        if len(cells) <= max(columns) or not cells[head.image_column].strip():
            raise line_error(file, line, "the row lacks its path or its label cell. Mend it, or delete it.")
    locator = best_locator(source, picture_folders(file.parent), [x[head.image_column] for _, x in rows])
    for line, cells in rows:
        name, label = (cells[column].removeprefix("'") for column in columns)
        spelled = () if source.images else (name, _with_its_bytes(name))
        path = next((x for x in spelled if os.path.isabs(x) and os.path.isfile(x)), None)  # noqa: PTH113, PTH117
        if path := path or found.locate(locator, name, line=(file, line)):
            found.add(path, [found.class_number(label)] if label.strip() else [])
    return found.dataset()


def _with_its_bytes(name: str) -> str:
    """Those of a name that is not UTF-8 are spelled out as \\xNN."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), name)
