"""`retrieval info`: what a collection holds, and whether it is sound."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from retrieval.cli.showing import AsJson, CollectionFolder, print_json, print_skipped, say


def info(
    collection: CollectionFolder,
    check: Annotated[
        bool, typer.Option("--check", help="Verify every byte, even of a collection over 64 MB.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a collection's counts by class, size and skipped files, and check its integrity."""
    from retrieval.collection.collection import Collection

    summary = Collection.open(collection).info(check or None)
    if as_json:
        print_json(summary)
    else:
        for line in _lines(summary):
            say(line)
        print_skipped(summary["skipped"])
    if summary["problems"]:
        raise typer.Exit(1)


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    model = "{model} ({fingerprint:.6})" if summary["model"] else "none, made from vectors"
    yield f"Model: {model}; {{bits}}-bit codes".format_map(summary)
    yield f"Images: {summary['total']:,}"
    yield f"Size: {summary['bytes'] / 1e6:,.1f} MB"
    for folder in summary["folders"]:
        yield f"Folder: {folder['path']}" + ("" if folder["found"] else " (cannot be found)")
    if summary["unfinished_rebuild"]:
        yield "A rebuild is unfinished. The same command resumes it; deleting `rebuild` gives it up."
    if summary["searches"]:
        yield f"Taught searches: {', '.join(summary['searches'])}"
    if summary["classes"]:
        yield "Images by class:"
    width = max(map(len, summary["classes"]), default=0)
    for name, count in summary["classes"].items():
        yield f"  {name:{width}} {count:9,}"
    sound = "every checksum matches" if summary["checked"] else "every array is whole; --check reads them"
    yield from (f"Integrity: {line}" for line in summary["problems"] or [sound])
