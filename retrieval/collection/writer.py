"""Changing a collection: one writer at a time, arrays first and the catalogue last."""

import copy
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.arrays import append
from retrieval.collection.catalogue import FILE, Catalogue, State, create_catalogue
from retrieval.collection.snapshot import Snapshot, arrays_folder, model_folder
from retrieval.errors import InputError
from retrieval.files import replacing
from retrieval.search.rows import SKETCH_BITS, Rows

if TYPE_CHECKING:
    from retrieval.models.trained import Model

LOCK = "writer.lock"
MOST_DEAD = 0.25  # the share of dead rows beyond which the arrays are written again without them
BLOCK = 65_536


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system frees the lock when its process ends, however it ends."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / LOCK, timeout=0):
            yield
    except Timeout:
        raise InputError(
            f"{folder} is locked: another process is writing to it. Wait for it; searches still work."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"The disk that holds {folder} is full ({error.strerror}). What was committed is safe: "
            "make room and run again to resume."
        ) from error


@contextmanager
def writing(folder: Path) -> Iterator[Catalogue]:
    """The writer's own connection, so that its transactions stay apart from those of searching threads."""
    with locked(folder), closing(Catalogue(folder)) as catalogue:
        yield catalogue


def describe(model: "Model | Path | None") -> State:
    """The state of an empty collection of a model, of the model in a folder, or of plain vectors."""
    if model is None:
        return State(None, "", [], [], SKETCH_BITS, 0)
    if isinstance(model, Path):
        from retrieval.models.stored import read_description

        found = read_description(model)
        settings, classes, thresholds, fingerprint = (
            found.settings,
            found.classes,
            found.thresholds,
            found.fingerprint,
        )
    else:
        settings, classes, thresholds = model.network.settings, model.classes, model.thresholds.tolist()
        fingerprint = model.fingerprint
    thresholds = np.array(thresholds, np.float32).tolist()
    # Whole-image models ignore category_bits; their rows show it, and `add_rows` then corrects it.
    return State(
        settings["name"], fingerprint, list(classes), thresholds, settings["bits"], settings["category_bits"]
    )


def require_same_model(catalogue: Catalogue, model: "Model | Path") -> None:
    own, given = catalogue.state(), describe(model)
    if (own.fingerprint, own.classes, own.thresholds) != (given.fingerprint, given.classes, given.thresholds):
        built = f"model {own.model} ({own.fingerprint[:6]})" if own.model else "vectors"
        edited = ", whose classes or thresholds differ" if own.fingerprint == given.fingerprint else ""
        name = model if isinstance(model, Path) else f"model {given.model}"
        raise InputError(
            f"{catalogue.folder} was built with {built}, not {name} ({given.fingerprint[:6]}){edited}. "
            "Index into a new collection, or pass --rebuild."
        )


def create(folder: Path, model: "Model | Path | None") -> None:
    state = describe(model)
    if (folder / FILE).exists():
        raise InputError(f"{folder} is a collection already. Open it, or choose another folder.")
    # The lock file comes first, and marks a folder whose making was cut short.
    if folder.exists() and not (folder / LOCK).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} holds other files and is not a collection. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not (folder / FILE).exists():
            if model is not None:
                _keep_model(folder, model, state)
            create_catalogue(folder, state)


def start_again(catalogue: Catalogue, model: "Model | Path") -> None:
    """Drop every encoding and take a model. Ids stay, and return as their images are encoded."""
    fresh = describe(model)
    _keep_model(catalogue.folder, model, fresh)
    with catalogue.committing() as (db, state):
        # A folder that came along with the collection is known by its images, so note it while they last.
        catalogue.settle_folders()
        db.execute("UPDATE images SET present = 0")
        fresh.revision, fresh.generation = state.revision, state.generation + 1
        fresh.inodes, fresh.forgotten = state.inodes, state.forgotten
        vars(state).update(vars(fresh))
    shutil.rmtree(catalogue.folder / "shards", ignore_errors=True)
    _sweep(catalogue)


def add_rows(folder: Path, state: State, ids: Iterable[int], rows: Rows) -> None:
    """Append to the arrays, and note it in a state that the caller commits."""
    place, first = arrays_folder(folder, state), not state.extents
    place.mkdir(exist_ok=True)
    start = 0 if first else state.extents["ids"].shape[0]
    arrays = {"ids": np.fromiter(ids, np.int64), **vars(rows), "owners": rows.owners + start}
    before = state.extents
    state.extents = {name: append(place / name, before.get(name), values) for name, values in arrays.items()}
    if not rows.category_codes.shape[1]:
        state.category_bits = 0
    if any(first or not before[name].size for name in arrays):
        _sync(place, folder)


def tidy(catalogue: Catalogue) -> int:
    """Give back the room of dead rows, and of whatever an interrupted writer left. Returns the count."""
    snapshot = Snapshot(catalogue)
    _sweep(catalogue)
    if snapshot.count >= (1 - MOST_DEAD) * len(snapshot.ids):
        return snapshot.count
    packed = replace(snapshot.state, generation=snapshot.state.generation + 1, extents={})
    live = np.flatnonzero(snapshot.live)
    try:
        for start in range(0, len(live), BLOCK):
            rows = live[start : start + BLOCK]
            add_rows(catalogue.folder, packed, snapshot.ids[rows], snapshot.rows.take(rows))
        with catalogue.committing() as (_, state):
            state.generation, state.extents = packed.generation, packed.extents
    finally:
        _sweep(catalogue)
    return snapshot.count


def _keep_model(folder: Path, model: "Model | Path", state: State) -> None:
    from retrieval.models.stored import ARRAYS, DESCRIPTION, read_arrays, read_description

    place = model_folder(folder, state)
    if isinstance(model, Path):
        read_arrays(model, read_description(model))  # It refuses a damaged model.
        for name in (ARRAYS, DESCRIPTION):
            with replacing(place / name) as temporary:
                shutil.copyfile(model / name, temporary)
    else:
        copy.copy(model).save(place)
    _sync(place / ARRAYS, place / DESCRIPTION, place)


def _sweep(catalogue: Catalogue) -> None:
    folder, state = catalogue.folder, catalogue.state()
    ours = {*folder.glob("arrays-[0-9]*"), *folder.glob("model-" + "[0-9a-f]" * 16)}
    for path in ours - {arrays_folder(folder, state), model_folder(folder, state)}:
        shutil.rmtree(path, ignore_errors=True)


def _sync(*paths: Path) -> None:
    """Make files, and the entries of folders, outlast a power cut."""
    for path in paths if os.name == "posix" else ():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
