"""The writer's whole jobs: update, rebuild and forget."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.indexing import Update, survey
from retrieval.collection.results import IndexReport
from retrieval.collection.scanning import Scan, Scope, enter_scope, entries, find_scope, mark_forgotten
from retrieval.collection.snapshot import model_folder
from retrieval.collection.writer import start_again, tidy, writing
from retrieval.data.finding import existing
from retrieval.errors import InputError
from retrieval.files import absolute

if TYPE_CHECKING:
    from retrieval.collection.photos import Collection, Location
    from retrieval.models.trained import Model

log = logging.getLogger(__name__)


def photo_folders(folders: "Sequence[Location]") -> list[Path]:
    paths = [existing(absolute(folder)) for folder in folders]
    if file := next((path for path in paths if not path.is_dir()), None):
        raise InputError(f"{file} is a file. Give the folder that holds the photographs.")
    return paths


def update(collection: "Collection", folders: "Sequence[Location]", progress: bool) -> IndexReport:
    paths = photo_folders(folders)
    with writing(collection.folder) as catalogue:
        return update_locked(catalogue, lambda: collection.model, paths, progress)


def update_locked(
    catalogue: Catalogue, model: Callable[[], "Model"], paths: list[Path], progress: bool
) -> IndexReport:
    """Update from these folders, or with none from all that are known."""
    require_model(catalogue)
    catalogue.settle_folders()
    report, known = IndexReport(), _scopes(catalogue)
    for path in filter(Path.is_dir, dict.fromkeys(paths or known)):
        scope = known.get(path) or enter_scope(catalogue, path)
        found = survey(catalogue, scope)
        # A pass reads every id and commits, which would make many unchanged folders slow.
        if path in known and _is_as_entered(catalogue, scope, found):
            report.unchanged += found.unchanged
        else:
            Update(catalogue, scope, model, report).run(progress, found)
            known = _scopes(catalogue)
    for number, root in catalogue.folders().items():
        if not os.path.isdir(root):  # noqa: PTH112
            count = catalogue.select("SELECT count(*) FROM images WHERE folder = ? AND present", number)[0][0]
            report.out_of_reach += count
            log.warning("%s cannot be found. Its images are kept: index its new place, or --forget it.", root)
    report.total = tidy(catalogue)
    return report


def _scopes(catalogue: Catalogue) -> dict[Path, Scope]:
    return {root: Scope(number, root, b"") for number, root in catalogue.folders().items()}


def _is_as_entered(catalogue: Catalogue, scope: Scope, found: Scan) -> bool:
    return (
        found == Scan(found.unchanged)
        and catalogue.state().inodes.get(str(scope.number)) == scope.root.stat().st_ino
        and not catalogue.select("SELECT 1 FROM skipped WHERE folder = ? LIMIT 1", scope.number)
        and not (catalogue.folder / "shards").exists()
    )


def rebuild(
    collection: "Collection", folders: "Sequence[Location]", model: "Model | Path | None", progress: bool
) -> IndexReport:
    paths = photo_folders(folders)
    with writing(collection.folder) as catalogue:
        require_model(catalogue)
        known = _scopes(catalogue)
        scans = {scope: _within_reach(catalogue, scope) for scope in known.values()}
        from retrieval.models.trained import Model

        model = model or model_folder(collection.folder, catalogue.state())
        # Loaded first, so that a model which cannot be costs no encodings.
        loaded = Model.load(model, collection.device) if isinstance(model, Path) else model
        # Only the old encodings can tell a picture that was saved again from another of the same name.
        with suppress(InputError):  # They may be the damage that is being repaired.
            for scope, found in scans.items():
                if found.touched:
                    edits = Update(catalogue, scope, lambda: collection.model, IndexReport())
                    edits.follow_edits(found, progress)
        start_again(catalogue, model)
        return update_locked(catalogue, lambda: loaded, [*known, *paths], progress)


def _within_reach(catalogue: Catalogue, scope: Scope) -> Scan:
    there = scope.root.is_dir()
    found = survey(catalogue, scope) if there else Scan(out_of_reach=len(list(entries(catalogue, scope))))
    if found.out_of_reach:
        raise InputError(
            f"{scope.root}, or a disk or link within it, is missing or empty, so a rebuild would lose its "
            f"images ({found.out_of_reach:,}). Mount it, index its new place first, or --forget that part."
        )
    return found


def forget(folder: Path, paths: list[Path]) -> IndexReport:
    if not paths:
        raise InputError("Name the folder whose images are to be forgotten.")
    report = IndexReport()
    with writing(folder) as catalogue:
        with catalogue.committing() as (db, state):
            for path in paths:
                if (scope := find_scope(catalogue, path)) is None:
                    known = ", ".join(map(str, catalogue.folders().values())) or "none"
                    raise InputError(f"{path} is not in the collection. Its folders are: {known}.")
                within, values = scope.condition()
                report.removed += db.execute(
                    f"UPDATE images SET present = 0 WHERE {within} AND present", values
                ).rowcount
                db.execute(f"DELETE FROM skipped WHERE {within}", values)
                if scope.prefix:
                    mark_forgotten(state, scope)
                else:
                    db.execute("DELETE FROM folders WHERE id = ?", [scope.number])
        report.total = tidy(catalogue)
    return report


def require_model(catalogue: Catalogue) -> None:
    if catalogue.state().model is None:
        raise InputError(
            f"{catalogue.folder} was made from vectors. Index photographs into a new collection."
        )
