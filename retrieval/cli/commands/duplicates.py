"""`retrieval duplicates`: the copies in a collection, whatever was done to them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retrieval.cli import filters
from retrieval.cli.showing import AsJson, CollectionFolder, Overwrite, Sheet, print_json, say
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.query.duplicates import Duplicate, Duplicates


def duplicates(
    collection: CollectionFolder,
    folders: filters.Folders = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FOLDER", help="Only copies of the images under it, none of which is ever spare."
        ),
    ] = None,
    shots: Annotated[bool, typer.Option("--shots", help="Also list other shots of one scene.")] = False,
    min_score: Annotated[
        float | None, typer.Option(help="In a collection of vectors, the least cosine. By default 0.95.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="cuda finds the neighbours on a GPU.")] = None,
    as_json: AsJson = False,
    paths: Annotated[
        bool, typer.Option("--paths", help="Print only the spare files, one on each line.")
    ] = False,
    null: filters.Null = False,
    html: Sheet = None,
    export: Annotated[Path | None, typer.Option(help="Write the groups as a table (.csv).")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Group copies, even if cropped, mirrored or edited, and say which to keep. It changes no file."""
    from retrieval.collection.collection import Collection
    from retrieval.collection.export.duplicates import (
        check_table_path,
        write_groups_sheet,
        write_groups_table,
    )
    from retrieval.collection.export.sheet import check_sheet_path

    if as_json and (paths or null):
        raise InputError("--json and --paths each take the whole output. Give one of them.")
    photos = Collection.open(collection, device=device)
    if (paths or null) and photos.catalogue.state().model is None:
        raise InputError(
            f"{photos.folder} was made from vectors. Their neighbours are unverified, so none is spare."
        )
    if html is not None:
        check_sheet_path(html, overwrite)
    if export is not None:
        check_table_path(export, overwrite)
    found = photos.duplicates(folders, against, shots=shots, min_score=min_score, progress=True)
    if found.skipped and not as_json:
        say(f"Left out, until `retrieval index` has run again: {len(found.skipped):,}", aside=True)
        for problem in found.skipped[:5]:
            say(f"  {problem}", aside=True)
    if export is not None:
        write_groups_table(export, found)
        say(f"Wrote {export}", aside=True)
    if html is not None:
        write_groups_sheet(html, f"Duplicates in {photos.folder.name}", found)
        say(f"Contact sheet: {html}", aside=True)
    if paths or null:
        filters.print_paths(found.spare(), null)
    elif as_json:
        print_json(found.summary())
    else:
        _print_groups(found)


def _print_groups(found: "Duplicates") -> None:
    for heading, images in found.sections():
        say(heading)
        _print_images(images)
        say()
    if not found:
        say("No copies were found.")
    elif found[0].verified:
        say(f"Groups: {len(found):,}. Spare files: {len(found.spare()):,}, which --paths prints.")


def _print_images(images: list["Duplicate"]) -> None:
    """The path comes last and whole, so that it can be copied."""
    table = [(str(x.id), "{}x{}".format(*x.size) if x.size else "-", x.caption, x.path) for x in images]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, size, caption, path in table:
        say(f"  {number:>{widths[0]}}  {size:>{widths[1]}}  {caption:{widths[2]}}  {path}")
