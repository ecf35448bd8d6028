"""Encoding every photograph again. The old collection stays whole until the new arrays take its place.

A rebuild changes no id. An ordinary update first settles which file is which, by the old encodings, and
each image then gets the new encoding of its digest.
"""

import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.records import IndexReport
from retrieval.collection.store.catalogue import Catalogue, Image
from retrieval.collection.store.models import keep_model
from retrieval.collection.store.snapshot import Snapshot
from retrieval.collection.store.state import State
from retrieval.collection.store.writer import sweep
from retrieval.collection.sync.contents import records_of
from retrieval.collection.sync.encoding import Encoder
from retrieval.collection.sync.membership import enter_folders
from retrieval.collection.sync.scanning import File, scan
from retrieval.collection.sync.staging import REBUILD, Staging
from retrieval.collection.sync.update import Update, append_contents, update
from retrieval.data.images.errors import OUT_OF_REACH
from retrieval.errors import DamageError, InputError

if TYPE_CHECKING:
    from retrieval.models.trained import Model

log = logging.getLogger(__name__)

ATTEMPTS = 3  # Photographs may be edited while it runs.


def rebuild(
    catalogue: Catalogue,
    old: Callable[[], "Model"],
    new: "Model",
    source: "Model | Path",
    paths: list[Path],
    progress: bool,
) -> IndexReport:
    """With the `new` model, which the collection copies from `source`. The caller holds the lock."""
    catalogue.repair()
    enter_folders(catalogue, paths)
    fresh = keep_model(catalogue.folder, source, catalogue.state())
    old = (lambda: new) if fresh.model_identity == catalogue.state().model_identity else old
    staging = Staging(catalogue.folder / REBUILD, fresh)
    for attempt in range(1, ATTEMPTS + 1):
        _settle_ids(catalogue, old, progress)
        images = catalogue.images("present ORDER BY id")
        encoder = _stage(catalogue, staging, images, new, progress)
        stale = [image for image in images if image.digest not in staging.contents]
        for path, cause, detail in encoder.problems:
            if cause == "no_decoder":
                raise InputError(
                    f"{path}: {detail}. A rebuild would lose it, so the collection is as it was."
                )
        undecodable = [problem for problem in encoder.problems if problem.cause not in OUT_OF_REACH]
        if not stale or (attempt == ATTEMPTS and len(undecodable) == len(stale)):
            break
        with catalogue.committing():  # So that the next scan reads them, whatever their stamps.
            catalogue.put("images", (image._replace(modified=0) for image in stale))
    else:
        raise InputError(
            f"{_file_of(stale[0], folders_of(catalogue)).path} keeps changing or cannot be read. "
            "The collection is as it was; run the same command again to resume."
        )
    _swap(catalogue, fresh, staging, images)
    report = update(catalogue, lambda: new, [], progress)
    return replace(report, added=report.total, changed=0, moved=0, unchanged=0)


def offer_model(catalogue: Catalogue, model: Path) -> None:
    """A collection that has never held an image takes it, as its own may have failed to download."""
    if not catalogue.last_id() and (state := catalogue.state()).model is not None:
        fresh = keep_model(catalogue.folder, model, state)
        _swap(catalogue, fresh, Staging(catalogue.folder / REBUILD, fresh), [])


def _settle_ids(catalogue: Catalogue, old: Callable[[], "Model"], progress: bool) -> None:
    scans = {scope: scan(catalogue, scope) for scope in enter_folders(catalogue, [])}
    for scope, found in scans.items():
        if found.out_of_reach:
            raise InputError(
                f"{scope.root}, or a disk or link within it, is missing or empty, so a rebuild would lose "
                f"its images ({len(found.out_of_reach):,}). Mount it, index its new place first, or --forget "
                "that part."
            )
    has_gone = catalogue.select("SELECT 1 FROM images WHERE NOT present LIMIT 1")
    if not any(found.touched or found.missing or (found.new and has_gone) for found in scans.values()):
        return
    with suppress(DamageError):  # The old encodings or model may be the damage that is being repaired.
        (snapshot := Snapshot(catalogue)).verify("ids", "embeddings")
        Update(catalogue, scans, snapshot, old, progress).run(adding=False)
        return
    if lost := Update(catalogue, scans, None, None, progress).run(adding=False).removed:
        log.warning(
            "With the old encodings damaged, %d images could not be told by their bytes, and are gone.", lost
        )


def _stage(
    catalogue: Catalogue, staging: Staging, images: list[Image], model: "Model", progress: bool
) -> Encoder:
    folders = folders_of(catalogue)
    files = [_file_of(image, folders) for image in images if image.digest not in staging.contents]
    encoder = Encoder(lambda: model, {}, "Rebuilding" if progress else None)
    with closing(encoder.chunks(files, {})) as chunks:
        for chunk in chunks:
            staging.keep(chunk)
    return encoder


def _file_of(image: Image, folders: dict[int, Path]) -> File:
    path = path_in(folders[image.folder], os.fsdecode(image.name))
    return File(path, image.folder, image.name, (image.size, image.modified, image.changed), image.other_disk)


def _swap(catalogue: Catalogue, fresh: State, staging: Staging, images: list[Image]) -> None:
    fresh.generation = catalogue.state().generation + 1
    contents = {x.id: staging.contents[x.digest] for x in images if x.digest in staging.contents}
    append_contents(catalogue.folder, fresh, contents)
    with catalogue.committing() as state:
        catalogue.put("images", (image._replace(present=0) for image in images if image.id not in contents))
        # An older release may have missed that a picture is turned.
        sized = (
            x._replace(width=new.width, height=new.height) for x in images if (new := contents.get(x.id))
        )
        catalogue.put("images", set(sized).difference(images))
        catalogue.put("contents", records_of(contents.values()))
        catalogue.drop_stale_contents()
        vars(state).update(
            vars(replace(fresh, revision=state.revision, inodes=state.inodes, forgotten=state.forgotten))
        )
    staging.clear()
    sweep(catalogue)
