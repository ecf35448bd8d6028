"""Recording the dates and fingerprints of images that an older release indexed. No model is loaded."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.store.catalogue import FORMAT_VERSION, Catalogue
from retrieval.common.progress import progress_bar
from retrieval.common.threads import default_threads
from retrieval.models.pipeline.inputs import Read, Reader

AT_ONCE = 512  # files in one commit, so that it resumes after a kill
_LACKING = "FROM images WHERE present AND digest NOT IN (SELECT digest FROM contents)"


def catch_up(catalogue: Catalogue, progress: bool) -> None:
    """Files that are out of reach wait for the next time."""
    if catalogue.version() == FORMAT_VERSION and not catalogue.state().lacks_contents:
        return
    from retrieval.collection.store.models import kept_model
    from retrieval.models.stored import read_description

    with catalogue.transaction(writing=True):  # This upgrades it.
        roots, lacking = (
            folders_of(catalogue),
            catalogue.select(f"SELECT folder, name {_LACKING} GROUP BY digest"),
        )
    roots = {number: root for number, root in roots.items() if os.path.isdir(root)}  # noqa: PTH112
    paths = sorted(path_in(roots[number], os.fsdecode(name)) for number, name in lacking if number in roots)
    side = read_description(kept_model(catalogue.folder, catalogue.state())).settings["backbone"]["side"]

    def read(path: str) -> object:
        return Reader(side)([path], np.empty((1, side, side, 3), np.uint8))[0]

    label = "Reading dates and fingerprints, once" if progress else None
    with ThreadPoolExecutor(default_threads()) as pool, progress_bar(label, len(paths)) as advance:
        for start in range(0, len(paths), AT_ONCE):
            some = paths[start : start + AT_ONCE]
            reads = [x for x in pool.map(read, some) if isinstance(x, Read)]
            catalogue.put("contents", ((bytes.fromhex(x.digest), x.taken, x.fingerprint) for x in reads))
            advance(len(some))
    if not catalogue.select(f"SELECT 1 {_LACKING} LIMIT 1"):
        with catalogue.committing() as state:
            state.lacks_contents = False
