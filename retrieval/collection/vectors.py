"""A collection of the user's own vectors."""

import os
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.results import IndexReport
from retrieval.collection.snapshot import Snapshot
from retrieval.collection.writer import BLOCK, add_rows, tidy, writing
from retrieval.errors import InputError
from retrieval.search.rows import Rows

NO_FOLDER = 0
SAME_VECTOR = 0.9999  # a cosine that allows for rounding


def checked_vectors(vectors: Any, dimensions: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(vectors)
    except ValueError as error:
        raise InputError("The vectors must all have the same length.") from error
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "biuf":
        raise InputError(f"Vectors must be an (n, d) array of numbers, not {array.shape} {array.dtype}.")
    if dimensions not in (None, array.shape[1]):
        raise InputError(
            f"These vectors have {array.shape[1]} dimensions, and the collection's have {dimensions}."
        )
    for start in range(0, len(array), BLOCK):
        block = array[start : start + BLOCK]
        if len(bad := np.flatnonzero(~(np.isfinite(block).all(1) & block.any(1)))):
            raise InputError(
                f"The vector in row {start + bad[0]} is all zeros or holds NaN or infinity, so it has no "
                "direction. Mend it or leave it out."
            )
    return array


def checked_names(names: Sequence[Any], count: int) -> list[bytes]:
    encoded = [os.fsencode(name if isinstance(name, str | bytes) else str(name)) for name in names]
    if len(encoded) != count:
        raise InputError(f"There are {count} vectors but {len(encoded)} names.")
    if len(set(encoded)) < count:
        name = os.fsdecode(Counter(encoded).most_common(1)[0][0])
        raise InputError(f"The name {name!r} is given to more than one vector.")
    return encoded


def add_vectors(folder: Path, vectors: Any, names: Any, photos: Path | None) -> IndexReport:
    """Enter them all in one commit. A known name takes its new vector and keeps its id."""
    with writing(folder) as catalogue:
        if catalogue.state().model is not None:
            raise InputError(f"{folder} holds a model's encodings. Put your own vectors in a new collection.")
        added, changed = _enter(catalogue, vectors, names, photos)
        return IndexReport(added, changed, unchanged=len(vectors) - added, total=tidy(catalogue))


def _enter(catalogue: Catalogue, vectors: Any, names: Any, photos: Path | None) -> tuple[int, int]:
    snapshot = Snapshot(catalogue)
    vectors = checked_vectors(vectors, snapshot.rows.embeddings.shape[1] if len(snapshot.rows) else None)
    # Named by their ids, so that a number means one item wherever it is typed.
    numbers = range(snapshot.last_id + 1, snapshot.last_id + 1 + len(vectors))
    names = checked_names(numbers if names is None else list(names), len(vectors))
    added = changed = 0
    with catalogue.committing() as (db, state):
        if photos is None:
            folder = _folder_holding(catalogue, snapshot, names)
        else:
            folder = _folder_at(catalogue, snapshot, photos, names, vectors)
            loose, placed = _ids_by_name(catalogue, NO_FOLDER), _ids_by_name(catalogue, folder)
            found = ((folder, loose[name]) for name in names if name in loose and name not in placed)
            db.executemany("UPDATE images SET folder = ? WHERE id = ?", found)
        known = _ids_by_name(catalogue, folder)
        new = {name: snapshot.last_id + 1 + i for i, name in enumerate(n for n in names if n not in known)}
        ids = np.array([known.get(name) or new[name] for name in names], np.int64)
        for start in range(0, len(vectors), BLOCK):
            rows, some = Rows.of_vectors(vectors[start : start + BLOCK]), ids[start : start + BLOCK]
            before = snapshot.rows_of(some)
            differs, held = np.ones(len(some), bool), before >= 0
            if held.any():
                differs[held] = (snapshot.rows.embeddings[before[held]] != rows.embeddings[held]).any(1)
            rows = rows if differs.all() else rows.take(np.flatnonzero(differs))
            add_rows(catalogue.folder, state, some[differs], rows)
            added, changed = added + int(differs.sum()), changed + int((differs & held).sum())
        db.executemany(
            "INSERT INTO images (name, id, folder) VALUES (?, ?, ?)",
            ((*item, folder) for item in new.items()),
        )
        db.executemany(
            "UPDATE images SET present = 1 WHERE id = ?", ([known[n]] for n in names if n in known)
        )
    return added, changed


def _ids_by_name(catalogue: Catalogue, folder: int) -> dict[bytes, int]:
    return dict(catalogue.select("SELECT name, id FROM images WHERE folder = ?", folder))


def _folder_holding(catalogue: Catalogue, snapshot: Snapshot, names: list[bytes]) -> int:
    folders = NO_FOLDER, *snapshot.folders
    holding = [number for number in folders if not _ids_by_name(catalogue, number).keys().isdisjoint(names)]
    if len(holding) > 1:
        raise InputError("These names are known in more than one folder of photographs. Give their folder.")
    return holding[0] if holding else NO_FOLDER


def _folder_at(
    catalogue: Catalogue, snapshot: Snapshot, photos: Path, names: list[bytes], vectors: np.ndarray
) -> int:
    """The folder known at this place; else one whose items have left theirs for it; else a new one."""
    for number, root in snapshot.folders.items():
        if root.resolve() == photos.resolve():
            return number
    for number, root in snapshot.folders.items():
        if not catalogue.holds_its_images(number, root):
            known = _ids_by_name(catalogue, number)
            # Names alone would not do: two cameras number their pictures alike.
            for name, vector in zip(names, vectors, strict=True):
                row = snapshot.row_of(known.get(name, -1))
                if row >= 0 and snapshot.rows.embeddings[row] @ vector > SAME_VECTOR * np.linalg.norm(vector):
                    return catalogue.record_folder(number, photos)
    return catalogue.record_folder(None, photos)


def read_vectors(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The array in a .npy file, or the one (n, d) array and the optional `names` in an .npz file."""
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            named = [key for key in ("vectors", "embeddings") if key in loaded]
            tables = named or [key for key in loaded if loaded[key].ndim == 2]
            vectors, names, held = (
                loaded[tables[0]] if len(tables) == 1 else None,
                loaded.get("names"),
                loaded.files,
            )
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a .npy or .npz file of plain arrays. Save it with "
            "np.savez(file, vectors=vectors, names=np.array(names, str))."
        ) from error
    if vectors is None or (names is None and len(held) > 1):
        raise InputError(f"{path} holds {', '.join(held) or 'nothing'}. Call its arrays vectors and names.")
    return vectors, None if names is None else names.ravel()
