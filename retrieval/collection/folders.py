"""Where a collection's folders of photographs are. They may have moved along with it."""

import os
from collections.abc import Iterator
from pathlib import Path

from retrieval.collection.store.catalogue import Catalogue


def path_in(root: str | os.PathLike | None, name: str) -> str:
    return name if root is None else os.path.join(root, name.replace("/", os.sep))  # noqa: PTH118


def folders_of(catalogue: Catalogue) -> dict[int, Path]:
    """Where each indexed folder is now, by its number."""
    return {number: path for number, path, _ in _located(catalogue)}


def settle_folders(catalogue: Catalogue) -> None:
    """Note where the folders are, if they or the collection have moved since it was last noted."""
    for number, path, moved in _located(catalogue):
        if moved:
            record_folder(catalogue, number, path)


def record_folder(catalogue: Catalogue, number: int | None, path: Path) -> int:
    """Note where a folder is, or with no number enter a new one."""
    real, home = path.resolve(), catalogue.folder
    relative = os.path.relpath(real, home.resolve()) if real.drive == home.drive else real
    if number is None:  # Images that have gone still carry the numbers of folders that have too.
        number = 1 + (
            catalogue.select("SELECT max(seq) FROM sqlite_sequence WHERE name = 'folders'")[0][0] or 0
        )
    catalogue.put("folders", [(number, os.fsencode(path), os.fsencode(relative))])
    return number


def holds_its_images(catalogue: Catalogue, number: int, path: Path) -> bool:
    sample = catalogue.images("folder = ? AND present LIMIT 16", number)
    files = ((path / os.fsdecode(image.name), image.size) for image in sample)
    held = sum(os.path.isfile(file) and size in (None, file.stat().st_size) for file, size in files)  # noqa: PTH113
    return 2 * held >= len(sample) > 0


def _located(catalogue: Catalogue) -> Iterator[tuple[int, Path, bool]]:
    home = str(catalogue.folder.resolve())
    for number, path, relative in catalogue.rows("folders"):
        recorded, beside = os.fsdecode(path), os.path.normpath(os.path.join(home, os.fsdecode(relative)))  # noqa: PTH118
        moved = beside != recorded and beside != os.path.realpath(recorded)
        came_along = moved and holds_its_images(catalogue, number, Path(beside))
        yield number, Path(beside if came_along else recorded), moved
