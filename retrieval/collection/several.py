"""Several collections that were built with one model, searched as one."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from retrieval.collection.collection import Collection
from retrieval.collection.query.plan import Plan
from retrieval.collection.query.query import Location, Query
from retrieval.collection.query.results import Results
from retrieval.collection.searchable import Searchable
from retrieval.common.files import absolute
from retrieval.errors import InputError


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

    def search(self, image: Any = None, k: int = 20, **options: Any) -> Results:
        """As Collection.search, but neither by clusters nor by an id. A search taught in one serves all."""
        _require_alike([part.snapshot() for part in self.parts])  # One may have been rebuilt meanwhile.
        plan = Plan(Query.of_search(image, **options), self.parts, k)
        return plan.results([search() for search in plan.searches], placed=True)


def _require_alike(snapshots: list[Searchable]) -> None:
    """Scores from different models cannot be compared."""
    first = snapshots[0]
    for other in snapshots[1:]:
        if first.state.model_identity != other.state.model_identity:
            raise InputError(
                f"{first.folder} and {other.folder} were built with different models, or thresholds: "
                f"{_maker(first)} and {_maker(other)}. Run `index --rebuild --model` on one of them."
            )
    widths = {
        snapshot.encoding.column("embeddings").shape[1]: snapshot.folder
        for snapshot in snapshots
        if snapshot.count
    }
    if len(widths) > 1:
        told = ", ".join(f"{width} in {folder}" for width, folder in widths.items())
        raise InputError(f"The collections' vectors differ in length: {told}. Search them one at a time.")


def _maker(snapshot: Searchable) -> str:
    state = snapshot.state
    return "your own vectors" if state.model is None else f"{state.model} ({state.fingerprint[:6]})"
