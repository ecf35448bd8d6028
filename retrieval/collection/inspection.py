"""What a collection holds, and whether it is sound."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from retrieval.collection.facts import read_facts
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.reader import Reader
from retrieval.collection.saved import saved_in
from retrieval.collection.store.checks import failures, store_problems
from retrieval.collection.view import CLUSTERS, read_clusters
from retrieval.errors import DamageError

QUICK_TO_CHECK = 64 * 2**20  # bytes


def describe_collection(reader: Reader, check: bool | None) -> dict[str, Any]:
    catalogue, size = reader.catalogue, 0
    for path in reader.folder.rglob("*"):
        with suppress(OSError):  # A writer's temporary file may have gone.
            size += path.stat().st_size if path.is_file() else 0
    check = size <= QUICK_TO_CHECK if check is None else check
    state, folders, problems = catalogue.state(), folders_of(catalogue), []
    if check:
        clusters = partial(read_clusters, state.arrays_folder(reader.folder) / CLUSTERS)
        searches = (saved.check for saved in saved_in(reader.folder))
        problems = [
            *store_problems(catalogue),
            *failures(clusters, partial(read_facts, reader.folder), *searches),
        ]
    try:
        snapshot, skipped = reader.snapshot(), catalogue.rows("skipped", "1 ORDER BY folder, name")
        total, counts = snapshot.count, dict(snapshot.counts)
    except DamageError as error:
        problems = problems or [str(error)]
        total, counts, skipped = catalogue.select("SELECT count(*) FROM images WHERE present")[0][0], {}, []
    return {
        "folder": str(reader.folder),
        "format_version": catalogue.version(),
        "model": state.model,
        "fingerprint": state.fingerprint,
        "bits": state.bits,
        "category_bits": state.category_bits,
        "total": total,
        "bytes": size,
        "classes": counts,
        "folders": [{"path": str(root), "found": os.path.isdir(root)} for root in folders.values()],  # noqa: PTH112
        "searches": reader.lessons(),
        "skipped": [
            {
                "path": path_in(folders.get(folder), os.fsdecode(name)),
                "cause": cause,
                "detail": os.fsdecode(detail),
            }
            for folder, name, cause, detail in skipped
        ],
        "unfinished_rebuild": (reader.folder / "rebuild").is_dir(),
        "checked": check,
        "problems": problems,
    }
