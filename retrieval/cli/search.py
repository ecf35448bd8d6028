"""`retrieval search`: find photographs by words, a picture, a part of one, or filters."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.filters import (
    After,
    Before,
    Classes,
    Folders,
    Null,
    Paths,
    TaughtIn,
    Without,
    filters_from,
    print_paths,
    warn_of_undated,
)
from retrieval.cli.showing import (
    AsJson,
    Device,
    Overwrite,
    Sheet,
    print_hits,
    print_json,
    say,
)
from retrieval.errors import InputError
from retrieval.search.ways import SEARCHES


def search(
    collections: Annotated[
        list[Path],
        typer.Option(
            "--collection", "-c", help="The collection's folder. Repeat it to search several as one."
        ),
    ],
    image: Annotated[str | None, typer.Argument(help="A picture, in the collection or not.")] = None,
    text: Annotated[str | None, typer.Option(help="Any words, in place of IMAGE.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many hits; for each class, where grouped.")] = 20,
    classes: Classes = None,
    without: Without = None,
    folders: Folders = None,
    after: After = None,
    before: Before = None,
    taught_in: TaughtIn = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Only this part, in pixels.")] = None,
    by: Annotated[str, typer.Option(help=f"One of {', '.join(SEARCHES)}.")] = "default",
    min_score: Annotated[
        float | None,
        typer.Option(help="Leave out hits that score less. For classes, it replaces the threshold."),
    ] = None,
    number: Annotated[
        int | None, typer.Option("--id", help="An indexed image's id, in place of IMAGE.")
    ] = None,
    clusters: Annotated[int, typer.Option(help="By clusters: how many may answer each region.")] = 1,
    reach: Annotated[float, typer.Option(help="By clusters: scales their geodesic thresholds.")] = 1.0,
    device: Device = None,
    as_json: AsJson = False,
    paths: Paths = False,
    null: Null = False,
    html: Sheet = None,
    export: Annotated[
        Path | None, typer.Option(help="Write the hits as COCO (.json), YOLO (.yaml) or a table (.csv).")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Search a collection by any words, a picture, a box in it, or filters alone."""
    from retrieval.collection.several import Collections
    from retrieval.common.files import expanded

    if as_json and (paths or null):
        raise InputError("--json and --paths each take the whole output. Give one of them.")
    photos = Collections(collections, device, compiled=False)
    filters = filters_from(classes, without, folders, after, before, taught_in)
    in_one = partial(photos.parts[0].search, clusters=clusters, reach=reach)
    hits = (in_one if len(photos.parts) == 1 else photos.search)(
        image, k, text=text, by=by, id=number, box=box, min_score=min_score, **filters
    )
    warn_of_undated(photos.parts, filters)
    for written in () if export is None else hits.export(export, overwrite):
        say(f"Wrote {written}", aside=True)
    if html is not None:
        from retrieval.collection.export.sheet import check_sheet_path, write_search_sheet

        check_sheet_path(html, overwrite)
        if number is not None:
            image = photos.parts[0].get(number).path
        elif image is not None and not expanded(image).is_file():
            image = next(
                (part.get(found).path for part in photos.parts if (found := part.find(image))), image
            )
        asked = [*([text] if text else ()), *(classes or ()), *(f"without {name}" for name in without or ())]
        write_search_sheet(html, hits, image, box, [f"by {by}", *asked] if image else asked)
        say(f"Contact sheet: {html}", aside=True)
    if paths or null:
        return print_paths(hits, null)
    if as_json:
        print_json(hits.summary())
        return
    if hits.objects:
        say("In the query: " + ", ".join(f"{found.label} {found.probability:.2f}" for found in hits.objects))
    if hits and hits.matches_well is False:
        say("Nothing matches well. These come closest.", aside=True)
    for label, group in hits.groups().items():
        if hits.objects:
            say()
        if label in hits.headings:
            say(f"The cluster nearest to the query's {hits.headings[label]}")
        print_hits(group)
    if not hits and hits.grouped and not hits.objects:
        say("No class was found in the query. The default search, or --by appearance, needs none.")
    elif not hits:
        say("No image matches." if len(photos) else "The collection is empty.")
