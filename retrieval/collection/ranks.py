"""Indexing under torchrun: every rank encodes its share into shards, and the first merges them.

All ranks must see the photographs and the collection's folder at the same paths.
"""

import os
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from retrieval.collection.opening import open_for_indexing
from retrieval.collection.photos import Collection
from retrieval.collection.results import IndexReport
from retrieval.collection.scanning import enter_scope, find_scope
from retrieval.collection.shards import encode_share
from retrieval.collection.upkeep import photo_folders, require_model, update_locked
from retrieval.collection.writer import writing

LONGEST_WAIT = timedelta(days=7)  # for the slowest rank; one that dies ends the wait at once


def index_across_ranks(
    folder: Path, photos: list[Path], model: Path | None, device: str | None
) -> IndexReport | None:
    """The report on rank 0, and None on the others. Finished shards outlast any failure."""
    paths = photo_folders(photos)
    if device in (None, "cuda") and torch.cuda.is_available():
        device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    with ExitStack() as stack:
        stack.callback(distributed.destroy_process_group)
        if rank == 0:
            catalogue = stack.enter_context(writing(open_for_indexing(folder, paths, model, device).folder))
            require_model(catalogue)
            for path in paths:
                enter_scope(catalogue, path)
        distributed.barrier()
        collection = stack.enter_context(Collection.open(folder, device=device))
        for path in paths or collection.catalogue.folders().values():
            if path.is_dir() and (scope := find_scope(collection.catalogue, path)):
                encode_share(collection.catalogue, scope, lambda: collection.model, rank, ranks, rank == 0)
        distributed.barrier()
        return update_locked(catalogue, lambda: collection.model, paths, progress=True) if rank == 0 else None
