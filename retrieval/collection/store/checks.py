"""Reading all that the store holds, to find what is damaged."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from retrieval.collection.store.arrays import StoredArray, sums_path
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.store.snapshot import Snapshot
from retrieval.errors import DamageError


def failures(*checks: Callable[[], object]) -> Iterator[str]:
    for check in checks:
        try:
            check()
        except DamageError as error:
            yield str(error)


def store_problems(catalogue: Catalogue) -> list[str]:
    from retrieval.collection.store.models import kept_model

    with catalogue.transaction():
        state = catalogue.state()
        place, tables, arrays = state.arrays_folder(catalogue.folder), ("folders", "skipped"), []

        def map_array(name: str) -> None:
            arrays.append(StoredArray(place / name, state.extents[name], state.damage))

        problems = list(failures(catalogue.check_structure, *(partial(catalogue.rows, x) for x in tables)))
        if state.model is not None:
            problems += failures(partial(kept_model, catalogue.folder, state))
        problems += failures(*(partial(map_array, name) for name in state.extents))
    problems += failures(*(partial(_check_array, array) for array in arrays))
    return problems or list(failures(partial(_check_images, catalogue)))


def _check_array(array: StoredArray) -> None:
    array.check_crc()
    if array.extent.tail is not None and not array.matches_sums():
        raise DamageError(
            f"{sums_path(array.path)} is missing or damaged, which only slows searches. "
            "Delete it; the next `retrieval index` makes it again."
        )


def _check_images(catalogue: Catalogue) -> None:
    with catalogue.transaction():
        snapshot = Snapshot(catalogue)
        listed = np.fromiter((image.id for image in catalogue.all_images() if image.present), np.int64)
        digests = [x for (x,) in catalogue.select("SELECT digest FROM images WHERE digest NOT NULL")]
        deque(catalogue.contents(digests), 0)
    if not np.array_equal(listed, np.sort(snapshot.ids[snapshot.live])):
        raise snapshot.state.damage(catalogue.path, "damaged: it and the arrays do not hold the same images")
