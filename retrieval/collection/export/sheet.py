"""A contact sheet: one HTML file that holds its pictures, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.export.thumbnails import thumbnails_of
from retrieval.collection.records import Box, Hit
from retrieval.common.files import expanded
from retrieval.common.outputs import require_replaceable, write_output
from retrieval.errors import InputError


class QueryPicture(NamedTuple):
    path: str
    boxes: list[tuple[str, Box]]


def check_sheet_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The contact sheet's name must end in .html, unlike {path}.")
    require_replaceable(expanded(path), overwrite)


def write_sheet(
    path: Path,
    title: str,
    sections: Mapping[str, Sequence[Hit]],
    asked: Sequence[QueryPicture] = (),
    labels: Mapping[int, bool] | None = None,
) -> None:
    """To a path that `check_sheet_path` has passed."""
    pictures = [hit.path for hits in sections.values() for hit in hits]
    thumbnails = thumbnails_of([*pictures, *(picture.path for picture in asked)])
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        files("retrieval.collection.export").joinpath("sheet.html").read_text("utf-8")
    )
    page = template.render(
        title=title, sections=sections, asked=asked, labels=labels or {}, thumbnails=thumbnails
    )
    write_output(expanded(path), as_unicode(page).encode())
