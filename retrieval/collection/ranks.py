"""Indexing under torchrun: every rank encodes its share into shards, and the first merges them.

All ranks must see the photographs and the collection's folder at the same paths.
"""

from contextlib import ExitStack
from pathlib import Path

from retrieval.collection.opening import open_for_indexing
from retrieval.collection.photos import Collection
from retrieval.collection.results import IndexReport
from retrieval.collection.scanning import enter_scope, find_scope
from retrieval.collection.shards import encode_share
from retrieval.collection.upkeep import photo_folders, require_model, update_locked
from retrieval.collection.writer import writing
from retrieval.distributed import own_device, together, wait


def index_across_ranks(
    folder: Path, photos: list[Path], model: Path | None, device: str | None
) -> IndexReport | None:
    """The report on rank 0, and None on the others. Finished shards outlast any failure."""
    with together() as (rank, ranks, *_), ExitStack() as stack:
        paths, device = photo_folders(photos), own_device(device)
        if rank == 0:
            catalogue = stack.enter_context(writing(open_for_indexing(folder, paths, model, device).folder))
            require_model(catalogue)
            for path in paths:
                enter_scope(catalogue, path)
        wait()
        collection = stack.enter_context(Collection.open(folder, device=device))
        for path in paths or collection.catalogue.folders().values():
            if path.is_dir() and (scope := find_scope(collection.catalogue, path)):
                encode_share(collection.catalogue, scope, lambda: collection.model, rank, ranks, rank == 0)
        wait()
        return update_locked(catalogue, lambda: collection.model, paths, progress=True) if rank == 0 else None
