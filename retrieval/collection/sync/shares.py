"""One rank's part of an update: encodings left in shards, which an ordinary update then finds."""

import zlib
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.snapshot import Snapshot
from retrieval.collection.sync.scanning import scan
from retrieval.collection.sync.scopes import Scope
from retrieval.collection.sync.update import Update

if TYPE_CHECKING:
    from retrieval.models.trained import Model


def encode_share(
    catalogue: Catalogue, scopes: list[Scope], model: Callable[[], "Model"], rank: int, ranks: int
) -> int:
    """Encode this rank's share of the new and changed files, and say how many that was."""
    scans = {scope: scan(catalogue, scope) for scope in scopes}
    job, count = Update(catalogue, scans, Snapshot(catalogue), model, progress=rank == 0), 0
    # Bad files are met again, and listed, by the update.
    encoder, chunks = job.read([file for file in job.files if zlib.crc32(file.name) % ranks == rank])
    with closing(chunks):
        for chunk in chunks:
            job.staging.keep(fresh := [x for x in chunk if x.content.digest not in encoder.known])
            count += len(fresh)
    return count
