"""A delimited text file as a spreadsheet saves it: finding its delimiter, its header and its rows."""

import csv
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from retrieval.data.files.suffixes import is_picture_name
from retrieval.data.readers.common.text import line_error, lines
from retrieval.data.readers.tables.headings import IMAGE_HEADING, heading_key
from retrieval.errors import InputError

csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # A cell may hold a picture's masks.
_HEAD_ROWS = 200

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


@dataclass
class Sheet:
    """A table's rows. Label cells repeat heavily, so each distinct pattern of them is kept once."""

    path: Path
    delimiter: str
    headings: list[str] | None  # of every column but the image's; None if there is no header
    header_line: int
    titles: list[Row]  # rows above the header
    image_column: int
    names: list[str] = field(default_factory=list)
    lines: array = field(default_factory=lambda: array("q"))
    pattern_numbers: array = field(default_factory=lambda: array("q"))
    patterns: list[tuple[str, ...]] = field(default_factory=list)


def read_head(path: Path, encoding: str | None) -> Sheet:
    """The layout of a table, without its rows."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV (UTF-8).")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    heads = {mark: list(islice(rows_of(path, encoding, mark, strict=False), _HEAD_ROWS)) for mark in ",;\t|"}
    delimiter = max(heads, key=lambda mark: _fit(heads[mark]))
    head = heads[delimiter]
    if not head:
        raise InputError(f"{path} is empty.")
    if not any(len(cells) > 1 for _, cells in head):
        raise InputError(
            f"{path} is not a table of pictures and labels: no row has two cells "
            "separated by a comma, a semicolon or a tab."
        )
    first_picture = next((place for place, (_, cells) in enumerate(head) if _has_picture(cells)), None)
    place = _header_place(head, first_picture)
    body = head[(first_picture or 0) if place is None else place + 1 :]
    pictures = Counter(
        column for _, cells in body for column, cell in enumerate(cells) if _has_picture([cell])
    )
    if place is None:
        titles = head[: first_picture or 0]
        return Sheet(path, delimiter, None, body[0][0] - 1, titles, pictures.most_common(1)[0][0])
    line, headings = head[place]
    named = [column for column, cell in enumerate(headings) if IMAGE_HEADING.fullmatch(heading_key(cell))]
    # Among columns of picture names, a heading decides, and then the fuller path.
    depth = Counter(c for _, cells in body for c, cell in enumerate(cells) if c in named and "/" in cell)
    ranked = sorted(
        pictures, key=lambda c: (c not in named, "://" in str(body[0][1][c : c + 1]), -depth[c], c)
    )
    column = [*ranked, *named, next(c for c, cell in enumerate(headings) if cell.strip())][0]
    others = [heading.strip() for heading in headings[:column] + headings[column + 1 :]]
    return Sheet(path, delimiter, others, line, head[:place], column)


def read_sheet(path: Path, encoding: str | None) -> Sheet:
    sheet = read_head(path, encoding)
    known: dict[tuple[str, ...], int] = {}
    for line, cells in rows_of(path, encoding, sheet.delimiter, strict=True):
        if line <= sheet.header_line:
            continue
        name = cells.pop(sheet.image_column).strip() if sheet.image_column < len(cells) else ""
        if not name:
            raise line_error(path, line, "the row names no picture. Fill in its name, or delete the row.")
        if "\n" in name:
            raise line_error(path, line, "a quotation mark opens a name that runs on to the next line.")
        sheet.names.append(name)
        sheet.lines.append(line)
        sheet.pattern_numbers.append(known.setdefault(tuple(cells), len(known)))
    sheet.patterns = list(known)
    return sheet


def no_rows(sheet: Sheet) -> InputError:
    return InputError(f"{sheet.path} has a header, on line {sheet.header_line}, but no rows.")


def rows_of(path: Path, encoding: str | None, delimiter: str, strict: bool) -> Iterator[Row]:
    """The rows that are not empty."""
    reader = csv.reader(lines(path, encoding), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise line_error(path, line, f"a quotation mark is unclosed or misplaced ({error}).") from None


def _has_picture(cells: list[str]) -> bool:
    return any(is_picture_name(cell.strip()) for cell in cells)


def _has_image_heading(cells: list[str]) -> bool:
    return any(IMAGE_HEADING.fullmatch(heading_key(cell)) for cell in cells)


def _fit(head: list[Row]) -> tuple[bool, int, int]:
    """How well a delimiter parts the rows: it sets apart the image's heading and names, in even rows."""
    parted = [cells for _, cells in head if len(cells) > 1]
    widths = Counter(map(len, parted))
    headed = any(_has_image_heading(cells) and not _has_picture(cells) for cells in parted[:10])
    return headed, sum(map(_has_picture, parted)), max(widths.values(), default=0)


def _header_place(head: list[Row], first_picture: int | None) -> int | None:
    """Which row is the header. A title fills one cell; a header fills two, or leaves only the first blank."""
    above = [
        place
        for place, (_, cells) in enumerate(head[:first_picture])
        if any(cell.strip() for cell in cells[1:]) and not cells[0].lower().startswith("sep=")
    ]
    headed = [place for place in above if _has_image_heading(head[place][1])]
    if first_picture is None:
        return [*headed, *above, 0][0]
    return max(headed or above, default=None)
