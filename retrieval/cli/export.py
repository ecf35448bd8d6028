"""`retrieval export`: a collection's codes in another tool's format."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import CollectionFolder, Overwrite, say


def export(
    collection: CollectionFolder,
    files: Annotated[list[Path], typer.Argument(help="Each ends in .npz, .parquet, .csv, .mat or .faiss.")],
    label: Annotated[
        str | None, typer.Option("--class", help="Only this class's images; for faiss, its category codes.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="The real-valued vectors too.")] = False,
    words: Annotated[bool, typer.Option("--words", help="The word codes too, with their codebook.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Export the codes, with names, classes, boxes and bit order."""
    from retrieval.collection.photos import Collection

    photos = Collection.open(collection)
    for file in files:
        for written in photos.export(file, label, embeddings, overwrite, words):
            say(f"Wrote {written}")
