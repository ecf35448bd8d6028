"""`retrieval export`: a collection's codes, or its classes as a dataset, in another tool's format."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.filters import After, Before, Folders, TaughtIn, Without, filters_from, warn_of_undated
from retrieval.cli.showing import CollectionFolder, Overwrite, say
from retrieval.errors import InputError


def export(
    collection: CollectionFolder,
    files: Annotated[
        list[Path],
        typer.Argument(
            help="A dataset: .json (COCO) or .yaml (YOLO). Codes: .npz, .parquet, .csv, .mat or .faiss."
        ),
    ],
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="A class, taught search or word. A dataset may have several."),
    ] = None,
    labels: Annotated[bool, typer.Option("--labels", help="A .csv is a dataset, in place of codes.")] = False,
    confirmed: Annotated[bool, typer.Option("--confirmed", help="Only your own answers.")] = False,
    background: Annotated[
        int | None,
        typer.Option(min=0, help="Images with none of the classes. By default as many as have one."),
    ] = None,
    without: Without = None,
    folders: Folders = None,
    after: After = None,
    before: Before = None,
    taught_in: TaughtIn = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="The real-valued vectors too.")] = False,
    words: Annotated[bool, typer.Option("--words", help="The word codes too, with their codebook.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Export classes as a dataset with labels and boxes, or the codes with their names and bit order."""
    from retrieval.collection.export.datasets import SUFFIXES
    from retrieval.collection.photos import Collection

    photos = Collection.open(collection)
    filters = filters_from(classes, without, folders, after, before, taught_in)
    datasets = [x for x in files if x.suffix.lower() in SUFFIXES and (labels or x.suffix.lower() != ".csv")]
    narrowed = confirmed or background is not None or without or folders or after or before or taught_in
    if len(datasets) < len(files) and (narrowed or labels):
        raise InputError("Those options are for a dataset: a .json or .yaml file, or a .csv with --labels.")
    if len(datasets) < len(files) and len(classes or ()) > 1:
        raise InputError("Codes are exported for one --class or for all. A dataset may have several.")
    if datasets == files and (embeddings or words):
        raise InputError("A dataset holds no embeddings or word codes. Export those to .npz.")
    warn_of_undated([photos], filters)
    for file in files:
        if file in datasets:
            written = photos.export_dataset(
                file, confirmed_only=confirmed, background=background, overwrite=overwrite, **filters
            )
        else:
            written = photos.export(file, classes[0] if classes else None, embeddings, overwrite, words)
        for path in written:
            say(f"Wrote {path}")
