"""`retrieval export`: a collection's codes, or its classes as a dataset, in another tool's format."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.filters import (
    After,
    Before,
    Folders,
    MinScore,
    TaughtIn,
    Without,
    query_from,
    warn_of_undated,
)
from retrieval.cli.showing import CollectionFolder, Detector, Device, Overwrite, Pictures, say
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
    min_score: MinScore = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="The real-valued vectors too.")] = False,
    words: Annotated[bool, typer.Option("--words", help="The word codes too, with their codebook.")] = False,
    pictures: Pictures = True,
    locate: Annotated[bool, typer.Option(help="Give every object in a dataset a tight box.")] = True,
    detector: Detector = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Export classes as a dataset with labels and boxes, or the codes with their names and bit order."""
    from retrieval.collection.collection import Collection
    from retrieval.collection.export.datasets import SUFFIXES

    photos = Collection.open(collection, device=device)
    query = query_from(
        classes, without, taught_in, folder=folders, after=after, before=before, min_score=min_score
    )
    datasets = [x for x in files if x.suffix.lower() in SUFFIXES and (labels or x.suffix.lower() != ".csv")]
    if len(datasets) < len(files) and (confirmed or background is not None or labels or detector is not None):
        raise InputError("Those options are for a dataset: a .json or .yaml file, or a .csv with --labels.")
    if datasets == files and (embeddings or words):
        raise InputError("A dataset holds no embeddings or word codes. Export those to .npz.")
    warn_of_undated([photos], query)
    for file in files:
        if file in datasets:
            written = photos.export_dataset(
                file,
                query,
                confirmed_only=confirmed,
                background=background,
                overwrite=overwrite,
                pictures=pictures,
                locate=locate,
                detector=detector,
            )
        else:
            written = photos.export(file, query, embeddings, overwrite, words)
        for path in written:
            say(f"Wrote {path}")
