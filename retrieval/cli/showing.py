"""What the collection commands share: their options, and how they print."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from retrieval.collection.records import Hit, Located

MOST_SHOWN = 50
CORNERS = "{:.0f},{:.0f},{:.0f},{:.0f}"

CollectionFolder = Annotated[Path, typer.Option("--collection", "-c", help="The collection's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default CUDA where there is one.")]
Detector = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The OWL-ViT or OWLv2 that locates words: a hub name or a folder."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that are not as this wrote them.")
]
Pictures = Annotated[bool, typer.Option(help="Copy the pictures into a folder beside a COCO or YOLO file.")]
Sheet = Annotated[Path | None, typer.Option("--html", help="Write a contact sheet to this .html file.")]


def say(line: str = "", aside: bool = False) -> None:
    """Names come from files, and must not be able to steer the terminal."""
    shown = line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
    typer.echo(shown, err=aside)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=1))


def print_hits(
    hits: Sequence["Hit"],
    matches: int | None = None,
    objects: Mapping[str, Sequence["Located"]] | None = None,
) -> None:
    """The path comes last and whole, so that it can be copied. A line says where the `matches` end.

    The `objects` in the image at each path follow its line.
    """
    from retrieval.collection.records import end_of_matches

    boxes = [CORNERS.format(*hit.box) if hit.box else "-" for hit in hits]
    if objects is not None:
        boxes = [str(len(objects[hit.path])) for hit in hits]
    table = [("id", "score", "class", "rough box" if objects is None else "objects", "path")]
    table += [
        (str(hit.id), f"{hit.score:.3f}", hit.label or "-", box, hit.path)
        for hit, box in zip(hits, boxes, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for place, (number, score, label, box, path) in enumerate(table, -1):
        if place == matches:
            say(end_of_matches(place), aside=True)
        say(f"{number:>{widths[0]}}  {score:>{widths[1]}}  {label:{widths[2]}}  {box:{widths[3]}}  {path}")
        for x in (objects or {}).get(path, ()):
            corners = CORNERS.format(*x.box)
            say(f"{'':{widths[0]}}  {x.score:>{widths[1]}.3f}  {x.label:{widths[2]}}  {corners}")


def print_skipped(skipped: Iterable[Mapping[str, str]]) -> None:
    lines = [f"  {problem['path']}: {problem['detail']}" for problem in skipped]
    for line in [f"Skipped: {len(lines):,}", *lines[:MOST_SHOWN]] if lines else ():
        say(line)
    if len(lines) > MOST_SHOWN:
        say(f"  ... and {len(lines) - MOST_SHOWN:,} more; --json lists them all")
