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
    from retrieval.collection.collection import Collection
    from retrieval.collection.query.duplicates import Duplicate
    from retrieval.collection.query.query import Query
    from retrieval.collection.records import Hit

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
MinScore = Annotated[
    float | None,
    typer.Option(help="The threshold of every class and text. Beside a picture, the least score of a hit."),
]
Paths = Annotated[bool, typer.Option("--paths", help="Print only the paths, one on each line.")]
Null = Annotated[bool, typer.Option("--null", "-0", help="As --paths, each ended by NUL, for xargs -0.")]


def query_from(
    classes: list[str] | None, without: list[str] | None, taught_in: Path | None = None, **options: Any
) -> "Query":
    from retrieval.collection.collection import Collection
    from retrieval.collection.query.query import Query

    names: list[list[Any]] = [classes or [], without or []]
    if taught_in is not None:
        other = Collection.open(taught_in)
        if not any(other.taught_search(name) for some in names for name in some):
            saved = ", ".join(other.taught_searches()) or "none"
            raise InputError(f"No --class or --without names a search taught in {taught_in}. Saved: {saved}.")
        names = [[other.taught_search(name) or name for name in some] for some in names]
    return Query(classes=names[0], without=names[1], **options)


def warn_of_undated(collections: Iterable["Collection"], query: "Query") -> None:
    if query.is_dated and (count := sum(x.snapshot().undated for x in collections)):
        say(f"Left out for having no date: {count:,}", aside=True)


def print_paths(hits: Iterable["Hit | Duplicate"], null: bool) -> None:
    """Each file once, by the very bytes of its name, except to a terminal, which a name could steer."""
    paths = list(dict.fromkeys(hit.path for hit in hits))
    if sys.stdout.isatty():
        for path in paths:
            say(path)
    elif null:
        typer.echo(b"".join(os.fsencode(path) + b"\0" for path in paths), nl=False)
    else:
        typer.echo(path_lines(paths, "Use --null."), nl=False)
