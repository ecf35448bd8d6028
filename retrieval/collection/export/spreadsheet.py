"""CSV files in which a spreadsheet shows every name as text."""

import csv
import io
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def as_unicode(text: str) -> str:
    """With the bytes of a file name that are not UTF-8 spelled out as \\xNN."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def as_text(cell: str) -> str:
    """Text that could pass for a formula gets an apostrophe in front, as does text that starts with one."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def csv_text(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # Without it Excel does not read the file as UTF-8.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, line) for line in lines)
    return as_unicode(text.getvalue())


def _cell(value: object) -> object:
    return as_text(value) if isinstance(value, str) else value
