"""`retrieval inspect`: what a labelled collection holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

_SHOWN = 50


def inspect(
    path: Annotated[Path, typer.Argument(help="A label file, or a dataset's folder.")],
    split: Annotated[str | None, typer.Option(help="Only this split.")] = None,
    format: Annotated[
        str | None, typer.Option(help="voc, coco, yolo, labelme, cvat, records, table, lists or folders.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="The pictures' folder, if it is not found.")] = None,
    separator: Annotated[str | None, typer.Option(help="What parts the labels in a table's cell.")] = None,
    encoding: Annotated[str | None, typer.Option(help="A table's code page, such as cp1252.")] = None,
    labels_only: Annotated[
        bool, typer.Option("--labels-only", help="Do not look for the pictures of a table or list.")
    ] = False,
    sheet: Annotated[Path | None, typer.Option(help="A new .jpg or .png for the contact sheet.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
) -> None:
    """Show a dataset's format, classes and skipped files, and draw a contact sheet."""
    from retrieval.data.formats import Labelled
    from retrieval.data.inspection import Inspection

    labelled = Labelled(path, format, images, separator, labels_only, encoding)
    inspection = Inspection.of(labelled, split, decode=not labels_only)
    saved = None if labels_only else inspection.save_sheet(sheet)
    summary = inspection.summary() | {"sheet": saved and str(saved)}
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for line in _lines(summary):
        # Names come from files, and must not be able to steer the terminal.
        print("".join(character if character.isprintable() else "?" for character in line))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Format: {summary['format']}"
    if summary["splits"]:
        yield f"Splits: {', '.join(summary['splits'])}"
    yield "Images: {images:,} ({unlabelled:,} unlabelled, {copies:,} copies)".format_map(summary)
    yield f"Classes: {len(summary['classes']):,}"
    boxed = summary["boxes"] is not None
    width = max([5, *(len(entry["name"]) for entry in summary["classes"])])
    yield f"  {'class':{width}}    images" + ("     boxes" if boxed else "")
    for entry in summary["classes"]:
        yield f"  {entry['name']:{width}} {entry['images']:9,}" + (f" {entry['boxes']:9,}" if boxed else "")
    for title, problems in (("Skipped", summary["skipped"]), ("Notes", summary["notes"])):
        yield f"{title}: {len(problems):,}"
        for problem in problems[:_SHOWN]:
            yield f"  {problem['path']}: {problem['detail']}"
        if len(problems) > _SHOWN:
            yield f"  ... and {len(problems) - _SHOWN:,} more; --json lists them all"
    if summary["sheet"]:
        yield f"Contact sheet: {summary['sheet']}"
