"""A collection of the user's own vectors."""

import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.folders import folders_of, holds_its_images, record_folder
from retrieval.collection.records import IndexReport
from retrieval.collection.store.catalogue import Catalogue, Image
from retrieval.collection.store.snapshot import Snapshot
from retrieval.collection.store.writer import BLOCK, add_rows, tidy
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding
from retrieval.models.vectors import unit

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


def checked_names(names: Sequence[Any], wanted: int) -> list[bytes]:
    encoded = [os.fsencode(name if isinstance(name, str | bytes) else str(name)) for name in names]
    if len(encoded) != wanted:
        raise InputError(f"There are {wanted} vectors but {len(encoded)} names.")
    if len(set(encoded)) < wanted:
        name = os.fsdecode(Counter(encoded).most_common(1)[0][0])
        raise InputError(f"The name {name!r} is given to more than one vector.")
    return encoded


def add_vectors(catalogue: Catalogue, vectors: Any, names: Any, photos: Path | None) -> IndexReport:
    """Enter them all in one commit. A known name takes its new vector and keeps its id."""
    if catalogue.state().model is not None:
        raise InputError(
            f"{catalogue.folder} holds a model's encodings. Put your own vectors in a new collection."
        )
    added, changed = _enter(catalogue, vectors, names, photos)
    return IndexReport(added, changed, unchanged=len(vectors) - added, total=tidy(catalogue))


def _enter(catalogue: Catalogue, vectors: Any, names: Any, photos: Path | None) -> tuple[int, int]:
    snapshot = Snapshot(catalogue)
    vectors = checked_vectors(
        vectors, snapshot.encoding.column("embeddings").shape[1] if len(snapshot.encoding) else None
    )
    numbers: Iterator[int] = count(catalogue.last_id() + 1)
    if names is None:
        # Named by their ids, so that a number means one item wherever it is typed. A name in use is no id.
        taken = {name for (name,) in catalogue.select("SELECT name FROM images")}
        names = list(islice((number for number in numbers if b"%d" % number not in taken), len(vectors)))
        numbers = iter(names)
    names = checked_names(list(names), len(vectors))
    added = changed = 0
    with catalogue.committing() as state:
        folder = (
            _folder_holding(catalogue, names)
            if photos is None
            else _folder_at(catalogue, snapshot, photos, names, vectors)
        )
        known = _ids_by_name(catalogue, folder)
        if folder != NO_FOLDER and photos is not None:
            known = _ids_by_name(catalogue, NO_FOLDER) | known
        ids = np.array([known.get(name) or next(numbers) for name in names], np.int64)
        for start in range(0, len(vectors), BLOCK):
            rows, some = Encoding.of_vectors(vectors[start : start + BLOCK]), ids[start : start + BLOCK]
            before = snapshot.rows_of(some)
            differs, held = np.ones(len(some), bool), before >= 0
            if held.any():
                stored = snapshot.encoding.column("embeddings", before[held])[before[held]]
                differs[held] = (stored != rows.embeddings[held]).any(1)
            rows = rows if differs.all() else rows[differs]
            add_rows(catalogue.folder, state, some[differs], rows)
            added, changed = added + int(differs.sum()), changed + int((differs & held).sum())
        catalogue.put(
            "images",
            (Image(number, 1, folder, name) for number, name in zip(ids.tolist(), names, strict=True)),
        )
    return added, changed


def _ids_by_name(catalogue: Catalogue, folder: int) -> dict[bytes, int]:
    return dict(catalogue.select("SELECT name, id FROM images WHERE folder = ?", folder))


def _folder_holding(catalogue: Catalogue, names: list[bytes]) -> int:
    folders = NO_FOLDER, *folders_of(catalogue)
    holding = [number for number in folders if not _ids_by_name(catalogue, number).keys().isdisjoint(names)]
    if len(holding) > 1:
        raise InputError("These names are known in more than one folder of photographs. Give their folder.")
    return holding[0] if holding else NO_FOLDER


def _folder_at(
    catalogue: Catalogue, snapshot: Snapshot, photos: Path, names: list[bytes], vectors: np.ndarray
) -> int:
    """The folder known at this place; else one whose items have left theirs for it; else a new one."""
    for number, root in folders_of(catalogue).items():
        if root.resolve() == photos.resolve():
            return number
    for number, root in folders_of(catalogue).items():
        if not holds_its_images(catalogue, number, root):
            known = _ids_by_name(catalogue, number)
            # Names alone would not do: two cameras number their pictures alike.
            for name, vector in zip(names, vectors, strict=True):
                row = snapshot.row_of(known.get(name, -1))
                if row >= 0 and snapshot.encoding.embeddings[row] @ unit(vector) > SAME_VECTOR:
                    return record_folder(catalogue, number, photos)
    return record_folder(catalogue, None, photos)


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
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a .npy or .npz file of plain arrays. Save it with "
            "np.savez(file, vectors=vectors, names=np.array(names, str))."
        ) from error
    if vectors is None or (names is None and len(held) > 1):
        raise InputError(f"{path} holds {', '.join(held) or 'nothing'}. Call its arrays vectors and names.")
    return vectors, None if names is None else names.ravel()
