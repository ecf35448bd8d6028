"""`retrieval search`: find photographs by words, pictures, a part of one, or filters."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retrieval.cli import filters
from retrieval.cli.showing import (
    AsJson,
    Detector,
    Device,
    Overwrite,
    Pictures,
    Sheet,
    print_hits,
    print_json,
    say,
)
from retrieval.common.files import expanded
from retrieval.errors import InputError
from retrieval.search.ways import SEARCHES

if TYPE_CHECKING:
    from retrieval.collection.collection import Collection
    from retrieval.collection.query.query import Query
    from retrieval.collection.query.results import Results
    from retrieval.collection.records import Located


def search(
    collections: Annotated[
        list[Path],
        typer.Option(
            "--collection", "-c", help="The collection's folder. Repeat it to search several as one."
        ),
    ],
    images: Annotated[list[str] | None, typer.Argument(help="Pictures, in the collection or not.")] = None,
    texts: Annotated[
        list[str] | None,
        typer.Option("--text", help='Any words. "without X", "no X" and "-X" leave X out. It may repeat.'),
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many hits; for each class, where grouped.")] = 20,
    classes: filters.Classes = None,
    without: filters.Without = None,
    folders: filters.Folders = None,
    after: filters.After = None,
    before: filters.Before = None,
    taught_in: filters.TaughtIn = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Only this part, in pixels.")] = None,
    by: Annotated[str, typer.Option(help=f"One of {', '.join(SEARCHES)}.")] = "default",
    min_score: filters.MinScore = None,
    ids: Annotated[
        list[int] | None, typer.Option("--id", help="An indexed image's id, as a picture.")
    ] = None,
    clusters: Annotated[int, typer.Option(help="By clusters: how many may answer each region.")] = 1,
    reach: Annotated[float, typer.Option(help="By clusters: scales their geodesic thresholds.")] = 1.0,
    locate: Annotated[
        bool | None,
        typer.Option(help="Give every object in each hit a tight box."),
    ] = None,
    detector: Detector = None,
    device: Device = None,
    as_json: AsJson = False,
    paths: filters.Paths = False,
    null: filters.Null = False,
    html: Sheet = None,
    export: Annotated[
        Path | None, typer.Option(help="Write the hits as COCO (.json), YOLO (.yaml) or a table (.csv).")
    ] = None,
    pictures: Pictures = True,
    overwrite: Overwrite = False,
) -> None:
    """Search a collection by any words, pictures, a box in one, or filters, alone or together."""
    from retrieval.collection.several import Collections

    if as_json and (paths or null):
        raise InputError("--json and --paths each take the whole output. Give one of them.")
    if detector is not None and not (locate or export):
        raise InputError("--detector is for --locate or --export. Add one of them.")
    chosen = {"folder": folders, "after": after, "before": before, "min_score": min_score}
    way = {"box": box, "by": by, "clusters": clusters, "reach": reach}
    query = filters.query_from(classes, without, taught_in, image=images, text=texts, id=ids, **chosen, **way)
    several = Collections(collections, device, compiled=False)
    photos = several if several.parts[1:] else several.parts[0]  # The hits of one need not name it.
    hits = photos.search(query, k)
    for note in hits.notes:
        say(note, aside=True)
    filters.warn_of_undated(several.parts, query)
    for written in () if export is None else hits.export(export, overwrite, pictures, locate, detector):
        say(f"Wrote {written}", aside=True)
    objects = None
    if locate and not (paths or null):
        objects = dict(zip((hit.path for hit in hits), hits.locate(detector), strict=True))
    if html is not None:
        _write_sheet(html, several.parts, query, hits, objects, overwrite)
    if paths or null:
        if hits.matches is not None and hits.matches < len(hits):
            say(f"Only the first {hits.matches} match, which --class would give alone.", aside=True)
        return filters.print_paths(hits, null)
    if as_json:
        summary = hits.summary()
        for hit in summary["hits"] if objects else ():
            hit["objects"] = [x.summary() for x in (objects or {})[hit["path"]]]
        return print_json(summary)
    if hits.objects:
        say("In the query: " + ", ".join(f"{found.label} {found.probability:.2f}" for found in hits.objects))
    if hits.matches and not hits.matches_well:
        say("Nothing matches well. Even the first of these is doubtful.", aside=True)
    for label, group in hits.groups().items():
        if hits.objects:
            say()
        if label in hits.headings:
            say(f"The cluster nearest to the query's {hits.headings[label]}")
        print_hits(group, hits.matches, objects)
    if hits.matches == k:
        say(f"All {k:,} match, and a larger -k may show more.", aside=True)
    elif not hits and hits.grouped and not hits.objects:
        say("No class was found in the query. The default search, or --by appearance, needs none.")
    elif not hits:
        say("No image matches." if len(photos) else "The collection is empty.")


def _write_sheet(
    path: Path,
    parts: list["Collection"],
    query: "Query",
    hits: "Results",
    objects: Mapping[str, list["Located"]] | None,
    overwrite: bool,
) -> None:
    from retrieval.collection.export.sheet import QueryPicture, check_sheet_path, write_sheet
    from retrieval.collection.records import end_of_matches

    check_sheet_path(path, overwrite)
    files = [_file_of(parts, image) for image in query.images]
    files += [photo.path for photo in parts[0].get_many(query.ids)]
    drawn = [("", query.box)] if query.box else []
    pictures = [
        QueryPicture(file, [(f"{x.label} {x.probability:.2f}", x.box) for x in objects] + drawn)
        for file, objects in zip(files, hits.pictures, strict=True)
    ]
    title = [*(Path(file).name for file in files), *([f"by {query.by}"] if pictures else ())]
    title += [*query.texts, *(getattr(x, "name", x) for x in query.classes)]
    title += [f"without {getattr(x, 'name', x)}" for x in (*query.without, *query.ruled_out)]
    sections = {label or "Results": group for label, group in hits.groups().items()}
    if (count := hits.matches) is not None:
        sections = {"Results": hits[:count], end_of_matches(count): hits[count:]}
    write_sheet(path, ", ".join(map(str, title)), sections, pictures, objects=objects)
    say(f"Contact sheet: {path}", aside=True)


def _file_of(parts: list["Collection"], image: str) -> str:
    """The image may be given by its name within an indexed folder."""
    indexed = (part.get(found).path for part in parts if (found := part.find(image)))
    return str(expanded(image)) if expanded(image).is_file() else next(indexed, image)
