"""What a collection holds, and whether it is sound."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from retrieval.collection.arrays import REPAIR, is_intact
from retrieval.collection.catalogue import FORMAT_VERSION, Catalogue
from retrieval.collection.results import path_in
from retrieval.collection.snapshot import Snapshot, arrays_folder, model_folder
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.collection.photos import Collection

QUICK_TO_CHECK = 64 * 2**20  # bytes


def describe_collection(collection: "Collection", check: bool | None) -> dict[str, Any]:
    catalogue, size = collection.catalogue, 0
    for path in collection.folder.rglob("*"):
        with suppress(OSError):  # A writer's temporary file may have gone.
            size += path.stat().st_size if path.is_file() else 0
    check = size <= QUICK_TO_CHECK if check is None else check
    with catalogue.transaction():
        state, snapshot = catalogue.state(), collection.snapshot()
        folders, skipped = (
            catalogue.folders(),
            catalogue.select("SELECT * FROM skipped ORDER BY folder, name"),
        )
        problems = list(_catalogue_problems(catalogue, snapshot)) if check else []
    problems += _file_problems(snapshot) if check else []
    return {
        "folder": str(collection.folder),
        "format_version": FORMAT_VERSION,
        "model": state.model,
        "fingerprint": state.fingerprint,
        "bits": state.bits,
        "category_bits": state.category_bits,
        "total": snapshot.count,
        "bytes": size,
        "classes": dict(snapshot.counts),
        "folders": [{"path": str(root), "found": os.path.isdir(root)} for root in folders.values()],  # noqa: PTH112
        "searches": collection.lessons(),
        "skipped": [
            {
                "path": path_in(folders.get(folder), os.fsdecode(name)),
                "cause": cause,
                "detail": os.fsdecode(detail),
            }
            for folder, name, cause, detail in skipped
        ],
        "checked": check,
        "problems": problems,
    }


def _catalogue_problems(catalogue: Catalogue, snapshot: Snapshot) -> Iterator[str]:
    if (verdict := catalogue.select("PRAGMA integrity_check(1)")[0][0]) != "ok":
        yield f"The catalogue is damaged ({verdict}). Restore it from a copy, or index into a new collection."
    listed = [number for (number,) in catalogue.select("SELECT id FROM images WHERE present ORDER BY id")]
    if not np.array_equal(listed, np.sort(snapshot.ids[snapshot.live])):
        yield f"The catalogue and the arrays do not hold the same images. {REPAIR}"


def _file_problems(snapshot: Snapshot) -> Iterator[str]:
    state = snapshot.state
    for name, values in snapshot.arrays.items():
        if not is_intact(values, state.extents[name]):
            yield f"{arrays_folder(snapshot.folder, state) / name} is damaged: its checksum differs. {REPAIR}"
    if state.model is not None:
        from retrieval.models.stored import read_ranking

        try:
            read_ranking(model_folder(snapshot.folder, state))
        except InputError as error:
            yield str(error)
