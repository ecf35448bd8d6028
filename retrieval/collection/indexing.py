"""Opening a collection to index into it, or making it if this is the first time."""

from contextlib import ExitStack
from pathlib import Path

from retrieval.collection.collection import Collection
from retrieval.collection.records import IndexReport
from retrieval.collection.store.catalogue import FILE
from retrieval.collection.store.writer import writing
from retrieval.collection.sync.membership import enter_folders, photo_folders
from retrieval.collection.sync.rebuild import offer_model
from retrieval.collection.sync.shares import encode_share
from retrieval.collection.sync.update import update
from retrieval.collection.sync.vectors import read_vectors
from retrieval.common.files import absolute
from retrieval.common.ranks import from_first, own_device, process_group, wait
from retrieval.errors import InputError
from retrieval.models.stored import locate_model


def open_for_indexing(
    folder: Path, photos: list[Path], model: Path | None, device: str | None, any_model: bool = False
) -> Collection:
    """A wrong folder of photographs is refused before anything is made."""
    if (absolute(folder) / FILE).exists():
        if model is not None:
            with writing(absolute(folder)) as catalogue:
                offer_model(catalogue, locate_model(model))
        return Collection.open(folder, None if any_model else model, device)
    if not photo_folders(photos):
        raise InputError(f"{folder} is not a collection yet. Give a folder of photographs to index into it.")
    return Collection.create(folder, model, device)


def index_vectors(folder: Path, file: Path, photos: list[Path]) -> IndexReport:
    """Enter the vectors in a file. Their names may be paths within one folder of photographs."""
    if len(photos) > 1:
        raise InputError("The names of vectors are paths within one folder. Give that one alone.")
    root = next(iter(photo_folders(photos)), None)
    vectors, names = read_vectors(file)
    if (absolute(folder) / FILE).exists():
        if names is None and len(Collection.open(folder)):
            raise InputError(
                f"{file} has no names, so its rows cannot be told from those in {folder}. "
                "Save an .npz with names, or use a new collection."
            )
        return Collection.open(folder).add_vectors(vectors, names, root)
    count = len(Collection.from_vectors(folder, vectors, names, root))
    return IndexReport(added=count, total=count)


def index_across_ranks(
    folder: Path, photos: list[Path], model: Path | None, device: str | None
) -> IndexReport | None:
    """Under torchrun, every rank encodes its share into shards, which outlast any failure.

    The first merges them and has the report. All must see the files at the same paths.
    """
    with process_group() as (rank, ranks, *_), ExitStack() as stack:
        paths, device = photo_folders(photos), own_device(device)
        if rank == 0:
            catalogue = stack.enter_context(writing(open_for_indexing(folder, paths, model, device).folder))
        scopes = from_first(lambda: enter_folders(catalogue, paths))
        collection = stack.enter_context(Collection.open(folder, device=device))
        encode_share(collection.catalogue, scopes, lambda: collection.model, rank, ranks)
        wait()
        return update(catalogue, lambda: collection.model, paths, progress=True) if rank == 0 else None
