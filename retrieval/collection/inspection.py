"""What a collection holds, and whether it is sound."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retrieval.collection.facts import read_facts
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.searchable import CLUSTERS, Searchable, read_clusters
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.checks import failures, store_problems
from retrieval.collection.teaching.files import files_in
from retrieval.errors import DamageError

QUICK_TO_CHECK = 64 * 2**20  # bytes


def describe_collection(
    catalogue: Catalogue, latest: Callable[[], Searchable], check: bool | None
) -> dict[str, Any]:
    size = 0
    for path in catalogue.folder.rglob("*"):
        with suppress(OSError):  # A writer's temporary file may have gone.
            size += path.stat().st_size if path.is_file() else 0
    check = size <= QUICK_TO_CHECK if check is None else check
    state, folders, problems = catalogue.state(), folders_of(catalogue), []
    if check:
        clusters = partial(read_clusters, state.arrays_folder(catalogue.folder) / CLUSTERS)
        searches = (file.check for file in files_in(catalogue.folder))
        problems = [
            *store_problems(catalogue),
            *failures(clusters, partial(read_facts, catalogue.folder), *searches),
        ]
    try:
        snapshot, skipped = latest(), catalogue.rows("skipped", "1 ORDER BY folder, name")
        total, counts = snapshot.count, dict(snapshot.counts)
    except DamageError as error:
        problems = problems or [str(error)]
        total, counts, skipped = catalogue.select("SELECT count(*) FROM images WHERE present")[0][0], {}, []
    return {
        "folder": str(catalogue.folder),
        "format_version": catalogue.version(),
        "model": state.model,
        "fingerprint": state.fingerprint,
        "bits": state.bits,
        "category_bits": state.category_bits,
        "total": total,
        "bytes": size,
        "classes": counts,
        "folders": [{"path": str(root), "found": os.path.isdir(root)} for root in folders.values()],  # noqa: PTH112
        "searches": [file.name for file in files_in(catalogue.folder)],
        "skipped": [
            {
                "path": path_in(folders.get(folder), os.fsdecode(name)),
                "cause": cause,
                "detail": os.fsdecode(detail),
            }
            for folder, name, cause, detail in skipped
        ],
        "unfinished_rebuild": (catalogue.folder / "rebuild").is_dir(),
        "checked": check,
        "problems": problems,
    }
