"""`retrieval search`: find photographs by words, a picture, a part of one, or class names."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import (
    AsJson,
    Device,
    Overwrite,
    Sheet,
    print_hits,
    print_json,
    say,
)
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
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="Only images with this class or word.")
    ] = None,
    without: Annotated[list[str] | None, typer.Option(help="Only images without this class or word.")] = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Only this part, in pixels.")] = None,
    by: Annotated[str, typer.Option(help=f"One of {', '.join(SEARCHES)}.")] = "default",
    min_score: Annotated[float | None, typer.Option(help="Leave out hits that score less.")] = None,
    number: Annotated[
        int | None, typer.Option("--id", help="An indexed image's id, in place of IMAGE.")
    ] = None,
    clusters: Annotated[int, typer.Option(help="By clusters: how many may answer each region.")] = 1,
    reach: Annotated[float, typer.Option(help="By clusters: scales their geodesic thresholds.")] = 1.0,
    device: Device = None,
    as_json: AsJson = False,
    html: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Search a collection by any words, a picture, a box in it, or class names."""
    from retrieval.collection.several import Collections
    from retrieval.common.files import expanded

    photos = Collections(collections, device)
    for part in photos.parts:
        part.snapshot().searcher.compiled = False  # One plain scan ends before the kernel has loaded.
    in_one = partial(photos.parts[0].search, clusters=clusters, reach=reach)
    hits = (in_one if len(photos.parts) == 1 else photos.search)(
        image,
        k,
        text=text,
        by=by,
        id=number,
        box=box,
        classes=classes or (),
        without=without or (),
        min_score=min_score,
    )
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
    if as_json:
        print_json(hits.summary())
        return
    if hits.objects:
        say("In the query: " + ", ".join(f"{found.label} {found.probability:.2f}" for found in hits.objects))
    if hits and hits.matches_well is False:
        say("Nothing matches well. These come closest.", aside=True)
    for group in hits.groups().values():
        if hits.objects:
            say()
        print_hits(group)
    if not hits and hits.grouped and not hits.objects:
        say("No class was found in the query. The default search, or --by appearance, needs none.")
    elif not hits:
        say("No image matches." if len(photos) else "The collection is empty.")
