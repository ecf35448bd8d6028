"""`retrieval inspect`: what a labelled collection holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from retrieval.cli.showing import MOST_SHOWN, AsJson, Overwrite, print_json, say
from retrieval.errors import InputError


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
    sheet: Annotated[Path | None, typer.Option(help="A .jpg or .png for the contact sheet.")] = None,
    duplicates: Annotated[
        bool,
        typer.Option("--duplicates", help="Find copies that leak between splits, or whose labels disagree."),
    ] = False,
    model: Annotated[
        Path | None, typer.Option(help="What shortlists the copies. By default voc20-mobilenet.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's format, classes and skipped files, and draw a contact sheet."""
    from retrieval.data.formats import Labelled
    from retrieval.data.inspection.checks import verified
    from retrieval.data.inspection.summary import save_sheet, summarise

    if duplicates and labels_only:
        raise InputError("--duplicates compares the pictures, which --labels-only does not look for.")
    if model is not None and not duplicates:
        raise InputError("--model is for --duplicates.")
    labelled = Labelled(path, format, images, separator, labels_only, encoding)
    dataset = labelled.read(split) if labels_only else verified(labelled.read(split))
    saved = None if labels_only else save_sheet(labelled, dataset, sheet, overwrite)
    summary = summarise(labelled, dataset) | {"sheet": saved and str(saved)}
    if duplicates:
        from retrieval.search.duplicates.leaks import dataset_copies

        summary["duplicates"] = dataset_copies(labelled, dataset, split, model)
    if as_json:
        print_json(summary)
        return
    for line in _lines(summary):
        say(line)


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
        for problem in problems[:MOST_SHOWN]:
            yield f"  {problem['path']}: {problem['detail']}"
        if len(problems) > MOST_SHOWN:
            yield f"  ... and {len(problems) - MOST_SHOWN:,} more; --json lists them all"
    if "duplicates" in summary:
        yield from _copy_lines(summary["duplicates"])
    if summary["sheet"]:
        yield f"Contact sheet: {summary['sheet']}"


def _copy_lines(found: dict[str, Any]) -> Iterator[str]:
    groups = found["groups"]
    yield f"Groups of copies: {len(groups):,}"
    yield "Leaking between splits: {leaks:,}. With labels that disagree: {labels_disagree:,}.".format_map(
        found
    )
    for number, group in enumerate(groups[:MOST_SHOWN], 1):
        faults = ["leaks"] * group["leaks"] + ["labels disagree"] * group["labels_disagree"]
        yield f"  Group {number}" + (f": {', '.join(faults)}" if faults else "")
        for image in group["images"][:MOST_SHOWN]:
            facts = image["split"], ", ".join(image["labels"]) or "no label", ", ".join(image["differences"])
            yield f"    {image['path']} ({'; '.join(filter(None, facts))})"
    if len(groups) > MOST_SHOWN or any(len(group["images"]) > MOST_SHOWN for group in groups):
        yield "  ... and more; --json lists them all"
