"""A contact sheet: one HTML file that holds its pictures, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.export.thumbnails import thumbnails_of
from retrieval.collection.records import Box, Hit, Located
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
    objects: Mapping[str, Sequence[Located]] | None = None,
) -> None:
    """To a path that `check_sheet_path` has passed. The `objects` at each path replace the rough boxes."""
    pictures = [hit.path for hits in sections.values() for hit in hits]
    pictures += [picture.path for picture in asked]
    tight = {at: [(f"{x.label} {x.score:.2f}", x.box) for x in own] for at, own in (objects or {}).items()}
    values = {"title": title, "sections": sections, "asked": asked, "labels": labels or {}, "objects": tight}
    write_page(path, "sheet.html", pictures, **values)


def write_page(path: Path, template: str, pictures: Sequence[str], **values: object) -> None:
    loader = PackageLoader("retrieval.collection.export", "")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template(template).render(thumbnails=thumbnails_of(pictures), **values)
    write_output(expanded(path), as_unicode(page).encode())
