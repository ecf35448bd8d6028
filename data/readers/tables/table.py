"""Tables: a column for each class, a row for each label, or a list of labels in one cell."""

import re
from pathlib import Path

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import children, files_in, fold
from retrieval.data.files.suffixes import is_picture_name
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.source import SPLIT_WORDS, Source, names_a_split, split_folders
from retrieval.data.readers.common.text import require_agreement
from retrieval.data.readers.tables import own_table
from retrieval.data.readers.tables.columns import Columns
from retrieval.data.readers.tables.headings import heading_key
from retrieval.data.readers.tables.sheet import Sheet, no_rows, read_head, read_sheet

_SUFFIXES = (".csv", ".tsv")
_SPLIT_HEADING = re.compile("split|subset|set|partition")


def recognises(path: Path) -> bool:
    return not is_picture_name(path.name)


def label_files(folder: Path) -> list[Path]:
    return files_in(folder, _SUFFIXES) or [x for y in split_folders(folder) for x in files_in(y, _SUFFIXES)]


def splits(source: Source) -> list[str]:
    """The values of the table's split column, if it has one."""
    headings = read_head(source.path, source.encoding).headings
    if headings is not None and not any(_SPLIT_HEADING.fullmatch(heading_key(text)) for text in headings):
        return []
    return list(dict.fromkeys(_split_column(read_sheet(source.path, source.encoding))[1]))


def read(source: Source) -> Dataset:
    file = source.path
    if own_table.is_own(head := read_head(file, source.encoding)):
        return own_table.read(source, head)
    sheet = read_sheet(file, source.encoding)
    if not sheet.names:
        raise no_rows(sheet)
    found = Collector(source.root or file.parent, "table")
    for line, cells in sheet.titles:
        title = " ".join(" ".join(cells).split())
        found.note(file, "title", f"line {line}: {title[:60]!r} is above the table, and is not read")
    general = picture_folders(file.parent)
    own = [
        folder
        for place in general
        for folder in children(place, True)
        if folder.name in (file.stem, source.split)
    ]
    locator = best_locator(source, own + general, sheet.names)
    split_column, split_of = _split_column(sheet)

    # A row of totals or a repeated header is reported here, and its cells are never taken for labels.
    first_lines: dict[int, int] = {}
    rows, name_before, path = [], None, None
    for name, line, pattern in zip(sheet.names, sheet.lines, sheet.pattern_numbers, strict=True):
        wanted = source.split is None or split_of[pattern] == source.split
        if wanted and (name != name_before or path is None):
            name_before, path = name, found.locate(locator, name, line=(file, line))
        rows.append(path if wanted else None)
        if pattern not in first_lines and (rows[-1] or is_picture_name(name)):
            first_lines[pattern] = line

    # A row that was only entered twice does not make this a table with a row for each label.
    last = dict(zip(sheet.names, sheet.pattern_numbers, strict=True))
    repeated = len(last) < len(rows) and list(map(last.get, sheet.names)) != sheet.pattern_numbers.tolist()
    columns = Columns(sheet, first_lines, split_column, found)
    labels = columns.labels(source.separator, repeated)
    for path, pattern in zip(rows, sheet.pattern_numbers, strict=True):
        if path:
            found.add(path, labels[pattern])
    if columns.flagged and len(found) < len(rows) - rows.count(None):
        present = map(labels.get, sheet.pattern_numbers)
        require_agreement(file, zip(rows, sheet.names, sheet.lines, present, strict=True))
    return found.dataset()


def _split_column(sheet: Sheet) -> tuple[int | None, list[str]]:
    """The column that says train or test, and its value in each pattern."""
    if sheet.headings is None:
        first = next(iter(sheet.patterns), ())
        columns = [column for column, cell in enumerate(first) if fold(cell) in SPLIT_WORDS]
    else:
        columns = [n for n, text in enumerate(sheet.headings) if _SPLIT_HEADING.fullmatch(heading_key(text))]
    for column in columns:
        values = [fold("".join(cells[column : column + 1])) for cells in sheet.patterns]
        held = set(values)
        # With no heading to say so it must hold splits alone, and two of them: train is also a class.
        if any(map(names_a_split, held)) if sheet.headings else len(held) > 1 and held <= set(SPLIT_WORDS):
            return column, [value or "unassigned" for value in values]
    return None, []
