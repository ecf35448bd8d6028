"""Images with their labels, as every dataset format takes them, and the table among those formats."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from retrieval.collection.export.spreadsheet import csv_text, has_header

COLUMNS = ("id", "name", "path", "score", "label", "status", "x0", "y0", "x1", "y1")


class Mark(NamedTuple):
    label: str | None  # None says that the image holds none of the classes
    box: tuple[float, float, float, float] | None  # always the model's, even where the label is confirmed
    score: float
    status: str  # "confirmed" or "rejected" by the user, or "predicted"


class Entry(NamedTuple):
    id: int
    path: str
    name: str
    size: tuple[int, int] | None
    marks: list[Mark]


def table_rows(entries: Iterable[Entry]) -> list[tuple]:
    return [
        (entry.id, entry.name, entry.path, mark.score, mark.label, mark.status, *(mark.box or [None] * 4))
        for entry in entries
        for mark in entry.marks
    ]


def table_text(entries: Iterable[Entry]) -> str:
    return csv_text(COLUMNS, table_rows(entries))


def is_table(path: Path) -> bool:
    return has_header(path, COLUMNS[:4])  # The first release wrote these alone.
