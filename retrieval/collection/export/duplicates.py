"""Groups of copies as a table, and as a contact sheet."""

from pathlib import Path

from retrieval.collection.export.sheet import write_page
from retrieval.collection.export.spreadsheet import csv_text
from retrieval.collection.query.duplicates import Duplicates
from retrieval.common.files import expanded
from retrieval.common.outputs import require_replaceable, write_output
from retrieval.errors import InputError

COLUMNS = ("group", "kind", "id", "name", "path", "width", "height", "role", "differences")
MOST_GROUPS, MOST_MEMBERS = 1000, 24  # on a sheet, which holds its pictures


def check_table_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".csv":
        raise InputError(f"The table's name must end in .csv, unlike {path}.")
    require_replaceable(expanded(path), overwrite)


def write_groups_table(path: Path, found: Duplicates) -> None:
    """To a path that `check_table_path` has passed."""
    write_output(expanded(path), groups_table(found))


def groups_table(found: Duplicates) -> bytes:
    kinds = ["copies" if group.verified else "unverified" for group in found] + ["shots"] * len(found.shots)
    lines = (
        (number, kind, x.id, x.name, x.path, *(x.size or (None, None)), x.role, ", ".join(x.differences))
        for number, (kind, (_, images)) in enumerate(zip(kinds, found.sections(), strict=True), 1)
        for x in images
    )
    return csv_text(COLUMNS, lines).encode()


def write_groups_sheet(path: Path, title: str, found: Duplicates) -> None:
    """To a path that `check_sheet_path` has passed."""
    sections = found.sections()
    groups = [(heading, images[:MOST_MEMBERS], len(images)) for heading, images in sections[:MOST_GROUPS]]
    pictures = [image.path for _, images, _ in groups for image in images]
    write_page(
        path, "duplicates.html", pictures, title=title, groups=groups, more=len(sections) - len(groups)
    )
