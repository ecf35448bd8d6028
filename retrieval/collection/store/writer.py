"""Changing a collection: one writer at a time, arrays first and the catalogue last."""

import errno
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from retrieval.collection.store.arrays import append
from retrieval.collection.store.catalogue import FILE, Catalogue, create_catalogue
from retrieval.collection.store.snapshot import Snapshot
from retrieval.collection.store.state import State
from retrieval.common.files import private_folder, sync_folder
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding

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


def create(folder: Path, first_state: Callable[[], State]) -> None:
    """Make a private collection. `first_state` is called once its folder is there and locked."""
    if (folder / FILE).exists():
        raise InputError(f"{folder} is a collection already. Open it, or choose another folder.")
    if any(folder.glob("arrays-*")) and (folder / LOCK).exists():
        Catalogue(folder)  # It says that the catalogue is lost. New ids would put old labels on other images.
    # The lock file comes first, and marks a folder whose making was cut short.
    if folder.exists() and not (folder / LOCK).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} holds other files and is not a collection. Choose a new or empty folder.")
    with locked(private_folder(folder)):
        if not (folder / FILE).exists():
            create_catalogue(folder, first_state())


def add_rows(folder: Path, state: State, ids: Iterable[int], rows: Encoding) -> None:
    """Append to the arrays, and note it in a state that the caller commits."""
    place, first = state.arrays_folder(folder), not state.extents
    place.mkdir(exist_ok=True)
    start = 0 if first else state.extents["ids"].shape[0]
    arrays = {
        "ids": np.fromiter(ids, np.int64),
        **rows.arrays(),
        "owners": rows.region_table.image_index + start,
    }
    before = state.extents
    state.extents = {name: append(place / name, before.get(name), values) for name, values in arrays.items()}
    if not rows.region_table.codes.shape[1]:
        state.category_bits = 0
    if any(first or not before[name].size for name in arrays):
        sync_folder(place)
        sync_folder(folder)


def tidy(catalogue: Catalogue, may_compact: Callable[[], bool] = lambda: True) -> int:
    """Give back the room of dead rows, and of whatever an interrupted writer left. Returns the count."""
    snapshot = Snapshot(catalogue)
    sweep(catalogue)
    if arrays := snapshot.missing_sums():  # An older release wrote none.
        with catalogue.committing() as state:
            state.extents |= {array.path.name: array.with_sums() for array in arrays}
    if snapshot.count >= (1 - MOST_DEAD) * len(snapshot.ids) or not may_compact():
        return snapshot.count
    packed = replace(snapshot.state, generation=snapshot.state.generation + 1, extents={})
    live = np.flatnonzero(snapshot.live)
    try:
        for start in range(0, len(live), BLOCK):
            rows = live[start : start + BLOCK]
            add_rows(catalogue.folder, packed, snapshot.ids[rows], snapshot.encoding[rows])
        with catalogue.committing() as state:
            state.generation, state.extents = packed.generation, packed.extents
            catalogue.drop_stale_contents()
    finally:
        sweep(catalogue)
    return snapshot.count


def sweep(catalogue: Catalogue) -> None:
    """Remove the arrays and models that the latest commit does not name."""
    folder, state = catalogue.folder, catalogue.state()
    patterns = "arrays-[0-9]*", "model-" + "[0-9a-f]" * 16 + "*", "model-unfinished"
    ours = {path for pattern in patterns for path in folder.glob(pattern)}
    for path in ours - {state.arrays_folder(folder), state.model_folder(folder)}:
        shutil.rmtree(path, ignore_errors=True)
