"""The filters that searching, teaching and exporting share, and the printing of bare paths."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retrieval.cli.showing import say
from retrieval.collection.export.paths import path_lines
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.photos import Collection
    from retrieval.collection.results import Hit

Classes = Annotated[
    list[str] | None, typer.Option("--class", help="Only images with this class, taught search or word.")
]
Without = Annotated[list[str] | None, typer.Option(help="Only images without it.")]
Folders = Annotated[list[str] | None, typer.Option("--in", metavar="FOLDER", help="Only images under it.")]
After = Annotated[
    str | None, typer.Option(metavar="DATE", help="Taken on or after 2024, 2024-07 or 2024-07-31.")
]
Before = Annotated[str | None, typer.Option(metavar="DATE", help="Taken before this.")]
TaughtIn = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Another collection, whose taught searches serve as classes."),
]
Paths = Annotated[bool, typer.Option("--paths", help="Print only the paths, one on each line.")]
Null = Annotated[bool, typer.Option("--null", "-0", help="As --paths, each ended by NUL, for xargs -0.")]


def filters_from(
    classes: list[str] | None,
    without: list[str] | None,
    folders: list[str] | None,
    after: str | None,
    before: str | None,
    taught_in: Path | None = None,
) -> dict[str, Any]:
    """As `Collection.search` takes them."""
    names: dict[str, Any] = {"classes": classes or [], "without": without or []}
    if taught_in is not None:
        from retrieval.collection.photos import Collection

        other = Collection.open(taught_in)
        if not any(other.lesson_named(name) for some in names.values() for name in some):
            saved = ", ".join(other.lessons()) or "none"
            raise InputError(f"No --class or --without names a search taught in {taught_in}. Saved: {saved}.")
        names = {key: [other.lesson_named(name) or name for name in some] for key, some in names.items()}
    return names | {"folder": folders or [], "after": after, "before": before}


def warn_of_undated(collections: Iterable["Collection"], filters: dict[str, Any]) -> None:
    if (filters["after"] or filters["before"]) and (count := sum(x.snapshot().undated for x in collections)):
        say(f"Left out for having no date: {count:,}", aside=True)


def print_paths(hits: Iterable["Hit"], null: bool) -> None:
    """Each file once, by the very bytes of its name, except to a terminal, which a name could steer."""
    paths = list(dict.fromkeys(hit.path for hit in hits))
    if sys.stdout.isatty():
        for path in paths:
            say(path)
    elif null:
        typer.echo(b"".join(os.fsencode(path) + b"\0" for path in paths), nl=False)
    else:
        typer.echo(path_lines(paths, "Use --null."), nl=False)
