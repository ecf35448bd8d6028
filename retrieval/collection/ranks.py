"""Indexing under torchrun: every rank encodes its share into shards, and the first merges them.

All ranks must see the photographs and the collection's folder at the same paths.
"""

from contextlib import ExitStack
from pathlib import Path

from retrieval.collection.opening import open_for_indexing
from retrieval.collection.photos import Collection
from retrieval.collection.results import IndexReport
from retrieval.collection.store.writer import writing
from retrieval.collection.sync.membership import enter_folders, photo_folders
from retrieval.collection.sync.shares import encode_share
from retrieval.collection.sync.update import update
from retrieval.common.ranks import from_first, own_device, process_group, wait


def index_across_ranks(
    folder: Path, photos: list[Path], model: Path | None, device: str | None
) -> IndexReport | None:
    """The report on rank 0, and None on the others. Finished shards outlast any failure."""
    with process_group() as (rank, ranks, *_), ExitStack() as stack:
        paths, device = photo_folders(photos), own_device(device)
        if rank == 0:
            catalogue = stack.enter_context(writing(open_for_indexing(folder, paths, model, device).folder))
        scopes = from_first(lambda: enter_folders(catalogue, paths))
        collection = stack.enter_context(Collection.open(folder, device=device))
        encode_share(collection.catalogue, scopes, lambda: collection.model, rank, ranks)
        wait()
        return update(catalogue, lambda: collection.model, paths, progress=True) if rank == 0 else None
