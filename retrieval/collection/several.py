"""Several collections that were built with one model, searched as one."""

import os
from collections.abc import Iterable
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np

from retrieval.collection.filtering import Conditions, Date, Folders, Names
from retrieval.collection.photos import Collection
from retrieval.collection.querying import Query, Run
from retrieval.collection.reader import Location
from retrieval.collection.results import Hit, Results
from retrieval.collection.view import View
from retrieval.common.files import absolute, expanded
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding


class PlacedHit(Hit):
    """A hit and its collection, within which its id counts."""

    collection: Path

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"collection": str(self.collection)}


class Collections:
    """Gives the hits of one collection that had indexed all their images, in the order of `folders`."""

    def __init__(
        self, folders: Location | Iterable[Location], device: str | None = None, compiled: bool = True
    ) -> None:
        distinct: dict[Path, Location] = {}
        for folder in [folders] if isinstance(folders, str | os.PathLike) else folders:
            distinct.setdefault(absolute(folder).resolve(), folder)
        if not distinct:
            raise InputError("There is no collection to search. Give the folder of one or more.")
        self.parts = [Collection(folder, device, compiled) for folder in distinct.values()]
        _require_alike([part.snapshot() for part in self.parts])

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def search(
        self,
        image: Location | np.ndarray | None = None,
        k: int = 20,
        *,
        text: str | None = None,
        by: str = "default",
        id: int | None = None,
        vector: Any = None,
        box: Any = None,
        classes: Names = (),
        without: Names = (),
        min_score: float | None = None,
        folder: Folders = (),
        after: Date = None,
        before: Date = None,
    ) -> Results:
        """As Collection.search, but neither by clusters nor by an id. A search taught in one serves all."""
        if id is not None:
            raise InputError("Each collection has its own ids. To search several, give the image's path.")
        if by == "clusters":
            raise InputError("Each collection has its own clusters. Search one at a time, or in another way.")
        asked = by, k, Conditions.of(classes, without, folder, after, before), min_score, text, self.parts
        parts = [Query(part, *asked) for part in self.parts]
        _require_alike([part.snapshot for part in parts])  # One may have been rebuilt since it was opened.
        query = _Across(_reader(parts, image).collection, *asked)
        query.parts = parts
        return query.answer(image, id, vector, box, clusters=1, reach=1)


def _reader(parts: list[Query], image: Any) -> Query:
    """The part that reads the query: if possible one that has indexed it, which spares loading the model."""
    parts = [part for part in parts if part.snapshot.count] or parts
    if not isinstance(image, str | os.PathLike):
        return parts[0]
    holders = (part for part in parts if part._indexed(image))
    first = next(holders, parts[0])
    is_name = not (expanded(image).is_absolute() or expanded(image).exists())
    if is_name and (second := next(holders, None)):
        raise InputError(
            f"{first.snapshot.folder} and {second.snapshot.folder} both hold a {image}. Give its whole path."
        )
    return first


class _Across(Query):
    """Searches each part, and merges their lists by the keys that the searcher sorts by."""

    parts: list[Query]

    def _found(self, query: Encoding, run: Run) -> list[Hit]:
        lists: dict[int | None, list[tuple[float, int, Hit]]] = {}
        for part in (part for part in self.parts if part.snapshot.count):
            for matches in run(part):
                hits = [PlacedHit(*hit) for hit in part._hits(query, matches)]
                for hit in hits:
                    hit.collection = part.collection.folder
                looks = repeat(0) if matches.looks is None else matches.looks
                lists.setdefault(matches.label, []).extend(zip(-matches.scores, looks, hits, strict=False))
        return [hit for found in lists.values() for *_, hit in sorted(found, key=itemgetter(0, 1))[: self.k]]


def _require_alike(snapshots: list[View]) -> None:
    """Scores from different models cannot be compared."""
    first = snapshots[0]
    for other in snapshots[1:]:
        if first.state.model_identity != other.state.model_identity:
            raise InputError(
                f"{first.folder} and {other.folder} were built with different models, or thresholds: "
                f"{_maker(first)} and {_maker(other)}. Run `index --rebuild --model` on one of them."
            )
    widths = {
        snapshot.encoding.embeddings.shape[1]: snapshot.folder for snapshot in snapshots if snapshot.count
    }
    if len(widths) > 1:
        told = ", ".join(f"{width} in {folder}" for width, folder in widths.items())
        raise InputError(f"The collections' vectors differ in length: {told}. Search them one at a time.")


def _maker(snapshot: View) -> str:
    state = snapshot.state
    return "your own vectors" if state.model is None else f"{state.model} ({state.fingerprint[:6]})"
