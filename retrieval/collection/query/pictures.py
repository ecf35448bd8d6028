"""A query's pictures as encodings. One that is indexed needs no model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retrieval.collection.query.query import Location
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Box, Found, found_in, photos_at
from retrieval.collection.searchable import Searchable
from retrieval.common.files import absolute, expanded
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding


class Picture(NamedTuple):
    encoding: Encoding
    objects: list[Found]  # in it, or in its box
    box: np.ndarray | None = None  # as fractions of it, where its word codes serve in place of a crop


def query_pictures(parts: Sequence[Selection]) -> list[Picture]:
    """For the one query that these collections share."""
    parts, query = [part for part in parts if part.snapshot.count] or parts, parts[0].query
    pictures = [_read(*_holder(parts, image), image) for image in query.images]
    pictures += [_read(parts[0], number, None) for number in query.ids]
    return pictures + [Picture(_of_vector(parts[0], vector), []) for vector in query.vectors]


def id_of(snapshot: Searchable, path: Location) -> int | None:
    """Of the image indexed at a path, or under a name within its folder."""
    whole, is_outside = absolute(path), snapshot.state.model is not None
    for inner, resolved in ((whole, False), (Path(os.path.realpath(whole.parent), whole.name), True)):
        for number, root in snapshot.folders.items():
            outer = os.path.realpath(root) if resolved else root
            if inner.is_relative_to(outer) and (
                found := _named(snapshot, number, inner.relative_to(outer).as_posix())
            ):
                return found[0]
            is_outside &= not inner.is_relative_to(outer)
    # A file that lies at `path` from here is not its namesake in an indexed folder.
    folders = () if os.path.isfile(expanded(path)) else snapshot.folders  # noqa: PTH113
    found = [n for folder in (0, *folders) for n in _named(snapshot, folder, os.fspath(path))]
    if len(found) > 1:
        raise InputError(f"{len(found)} indexed folders hold a {path}. Give its whole path.")
    if not found and (folders or not is_outside):
        snapshot.catalogue.check_names()
    return found[0] if found else None


def _holder(parts: Sequence[Selection], image: Any) -> tuple[Selection, int | None]:
    """If possible a collection that has indexed it, and its id there."""
    if not isinstance(image, str | os.PathLike):
        return parts[0], None
    holders = ((part, number) for part in parts if (number := _indexed(part.snapshot, image)))
    first, path = next(holders, None), expanded(image)
    if first is None and parts[0].snapshot.state.model and not (path.suffix or os.path.lexists(path)):
        raise InputError(f'There is no such file as {path}. To search by words, give --text "{path}".')
    if first and not (path.is_absolute() or path.exists()) and (second := next(holders, None)):
        folders = " and ".join(str(part.snapshot.folder) for part, _ in (first, second))
        raise InputError(f"{folders} both hold a {image}. Give its whole path.")
    return first or (parts[0], None)


def _indexed(snapshot: Searchable, path: Location) -> int | None:
    """An id whose encoding in this snapshot is that of the file as it is now."""
    if snapshot.state.model is None or not os.path.lexists(expanded(path)):
        return id_of(snapshot, path)
    from retrieval.data.images import content_digest

    digest, catalogue = bytes.fromhex(content_digest(expanded(path))), snapshot.catalogue
    with catalogue.transaction():  # After a later commit, the digest need not be that of the snapshot's row.
        twins = catalogue.images("digest = ? AND present LIMIT 1", digest)
        return twins[0].id if twins and catalogue.revision() == snapshot.revision else None


def _read(part: Selection, number: int | None, image: Any) -> Picture:
    snapshot, box = part.snapshot, part.query.box
    by_words = box is not None and part.query.by == "default" and snapshot.has_words
    image, size = expanded(image) if isinstance(image, str | os.PathLike) else image, None
    if number is not None and box is not None:
        (photo,) = photos_at(snapshot, np.array([snapshot.checked_row(number)]))
        image, size = image if image is not None and image.exists() else Path(photo.path), photo.size
    if number is not None and (box is None or by_words):
        encoding = snapshot.encoding[[snapshot.checked_row(number)]]
    else:
        from retrieval.data.images import read_header

        # A wrong path is refused before the model is loaded.
        size = read_header(image)[0] if isinstance(image, Path) else np.shape(image)[1::-1]
        model, boxes = part.source.model, None if box is None or by_words else [box]
        encoding = model.encode([image], boxes=boxes, regions=True).searchable(model.thresholds)
    objects, fractions = np.arange(len(encoding.region_table)), None
    if box is not None and size is not None and by_words:
        objects, fractions = _in_box(encoding, box, size)
    return Picture(encoding, found_in(encoding, objects, snapshot.state.classes), fractions)


def _in_box(encoding: Encoding, box: Box, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The regions that lie mostly in a box, and the box as fractions of its picture."""
    from retrieval.models.pipeline.inputs import inside

    corners, own = np.array(inside(np.array(box), size)), encoding.region_table.boxes
    shared = (np.minimum(own[:, 2:], corners[2:]) - np.maximum(own[:, :2], corners[:2])).clip(0).prod(1)
    return np.flatnonzero(2 * shared > (own[:, 2:] - own[:, :2]).prod(1)), corners / np.tile(size, 2)


def _of_vector(part: Selection, vector: np.ndarray) -> Encoding:
    from retrieval.collection.sync.vectors import checked_vectors

    if part.snapshot.state.model is not None and part.query.by != "appearance":
        raise InputError('A vector has no classes or codes. Search by "appearance", or give the image.')
    rows = part.snapshot.encoding
    width = rows.column("embeddings").shape[1] if len(rows) else None
    return Encoding.of_vectors(checked_vectors(vector[None], width))


def _named(snapshot: Searchable, folder: int, name: str) -> list[int]:
    return [image.id for image in snapshot.catalogue.images_named(folder, os.fsencode(name))]
