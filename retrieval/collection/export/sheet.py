"""A contact sheet: one HTML file that holds its pictures, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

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
    pictures += [picture.path for picture in asked]
    write_page(path, "sheet.html", pictures, title=title, sections=sections, asked=asked, labels=labels or {})


def write_page(path: Path, template: str, pictures: Sequence[str], **values: object) -> None:
    loader = PackageLoader("retrieval.collection.export", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template(template).render(thumbnails=thumbnails_of(pictures), **values)
    write_output(expanded(path), as_unicode(page).encode())
