"""`retrieval index`: encode a folder of photographs into a collection."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retrieval.cli.showing import AsJson, CollectionFolder, Device, print_json, print_skipped, say
from retrieval.common.ranks import launched_as
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.records import IndexReport


def index(
    collection: CollectionFolder,
    photos: Annotated[
        list[Path] | None, typer.Argument(help="Folders of photographs. By default, all that were indexed.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            help="A training run's folder, or the faster voc20 or voc20-mobilenet, which know no words. "
            "By default, voc20-siglip2, a download of 1.5 GB."
        ),
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Encode everything again, with --model if given.")
    ] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Take these folders' images out of the collection.")
    ] = False,
    vectors: Annotated[
        Path | None, typer.Option(help="Your own vectors (.npy, or .npz with names), in place of a model.")
    ] = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Index folders of photographs. Run it again to follow what was added, changed, moved or deleted."""
    from retrieval.collection.collection import Collection

    folders = photos or []
    if forget + (vectors is not None) + (rebuild or model is not None) > 1:
        raise InputError("--forget and --vectors each go alone, without --model or --rebuild.")
    if launched_as().world_size > 1:
        from retrieval.collection.indexing import index_across_ranks

        if forget or vectors or rebuild:
            raise InputError("--forget, --vectors and --rebuild take one process. Run them without torchrun.")
        report = index_across_ranks(collection, folders, model, device)
    elif forget:
        report = Collection.open(collection).forget(*folders)
    elif vectors is not None:
        from retrieval.collection.indexing import index_vectors

        report = index_vectors(collection, vectors, folders)
    else:
        from retrieval.collection.indexing import open_for_indexing

        opened = open_for_indexing(collection, folders, model, device, any_model=rebuild)
        report = (
            opened.rebuild(*folders, model=model, progress=True)
            if rebuild
            else opened.add(*folders, progress=True)
        )
    if report is not None and as_json:
        print_json(report.summary())
    elif report is not None:
        _print_report(report)


def _print_report(report: "IndexReport") -> None:
    from retrieval.data.files.finding import listing

    counts = {
        "added": report.added - report.changed,
        "changed": report.changed,
        "moved": report.moved,
        "unchanged": report.unchanged,
        "removed": report.removed,
        "out of reach and kept": report.out_of_reach,
    }
    told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "No pictures found"
    say(f"{told}. Images in the collection: {report.total:,}.")
    if folders := report.passed_over:
        names = listing(dict.fromkeys(Path(folder).name for folder in folders), limit=5)
        say(f"Folders passed over as hidden, or as previews, bins or snapshots: {len(folders):,} ({names}).")
    print_skipped(report.summary()["skipped"])
