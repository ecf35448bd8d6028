"""From what a user asks to the rows of a query, and from the matches to hits."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.reader import Reader
from retrieval.collection.results import Box, Hit, Results, found_in, hits_of, photos_at
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.view import View
from retrieval.common.files import absolute, expanded
from retrieval.data.finding import fold, listing
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding
from retrieval.search.searcher import Matches, Searcher
from retrieval.search.ways import SEARCHES, search


class Query:
    """Checks its options when made, before anything slow."""

    def __init__(
        self,
        collection: Reader,
        by: str,
        k: int,
        classes: str | Iterable[str],
        without: str | Iterable[str] = (),
        min_score: float | None = None,
    ) -> None:
        self.collection, self.snapshot = collection, collection.snapshot()
        known = self.snapshot.state.classes
        if by not in SEARCHES:
            raise InputError(f"There is no search by {by!r}. The searches are {', '.join(SEARCHES)}.")
        if SEARCHES[by].grouped and not known:
            raise InputError(f"A collection of vectors has no classes, so it has no search by {by}.")
        if min_score is not None and math.isnan(min_score):
            raise InputError("The score cut-off must be a number, not NaN.")
        self.by, self.k, self.min_score = by, _count("k", k), min_score
        self.classes, self.without = class_numbers(classes, known), class_numbers(without, known)
        if both := set(self.classes) & set(self.without):
            raise InputError(f"No image is both with and without {known[min(both)]}.")

    def answer(
        self, image: Any, number: int | None, vector: Any, box: Any, clusters: int, reach: float
    ) -> Results:
        given = sum(value is not None for value in (image, number, vector))
        if given > 1:
            raise InputError("Give one query: an image, an id or a vector.")
        if box is not None and image is None and number is None:
            raise InputError("A box needs an image to lie in.")
        if not _count("clusters", clusters) or not reach > 0:
            raise InputError(f"clusters and reach must be above 0, not {clusters} and {reach}.")
        if given:
            return self.results(self._rows(image, number, vector, box), clusters, reach)
        if not (self.classes or self.without):
            raise InputError("There is nothing to search for. Give an image, or a class.")
        return Results(self.page(0))

    def page(self, start: int) -> list[Hit]:
        start = _count("start", start)

        def run(searcher: Searcher) -> list[Matches]:
            rows, scores, objects, *_ = searcher.holding(self.classes, self.without, start + self.k)
            return [Matches(rows[start:], scores[start:], None if objects is None else objects[start:])]

        return self._found(self.snapshot.encoding[[]], run)

    def results(self, query: Encoding, clusters: int = 1, reach: float = 1.0) -> Results:
        asked = query, self.by, self.k, self.classes, self.without, clusters, reach
        hits = self._found(query, lambda searcher: search(searcher, *asked))
        objects = found_in(query, np.arange(len(query.region_table.labels)), self.snapshot.state.classes)
        return Results(hits, objects, SEARCHES[self.by].grouped)

    def _found(self, query: Encoding, run: Callable[[Searcher], list[Matches]]) -> list[Hit]:
        return [hit for matches in run(self.snapshot.searcher) for hit in self._hits(query, matches)]

    def _hits(self, query: Encoding, matches: Matches) -> list[Hit]:
        if matches.objects is None:
            matches = matches._replace(
                objects=self.snapshot.searcher.telling_objects(query, matches.rows, self.classes)
            )
        hits = hits_of(self.collection.catalogue, self.snapshot, matches)
        return [hit for hit in hits if self.min_score is None or hit.score >= self.min_score]

    def _rows(self, image: Any, number: int | None, vector: Any, box: Any) -> Encoding:
        if vector is not None:
            return self._vector_rows(vector)
        if isinstance(image, str | os.PathLike):
            number = self._indexed(image)
            image = expanded(image)
        if number is not None and box is None:
            return self.snapshot.encoding[[self.snapshot.checked_row(number)]]
        from retrieval.data.images import read_header

        if number is not None and (image is None or not image.exists()):
            image = Path(
                photos_at(
                    self.collection.catalogue, self.snapshot, np.array([self.snapshot.checked_row(number)])
                )[0].path
            )
        boxes = None if box is None else [checked_box(box)]
        if isinstance(image, Path):
            read_header(image)  # A wrong path is refused before the model is loaded.
        return self.collection.model.encode([image], boxes=boxes, regions=True).searchable(
            self.collection.model.thresholds
        )

    def _vector_rows(self, vector: Any) -> Encoding:
        from retrieval.collection.sync.vectors import checked_vectors

        if self.snapshot.state.model is not None and self.by != "appearance":
            raise InputError('A vector has no classes or codes. Search by "appearance", or give the image.')
        rows = self.snapshot.encoding
        vectors = checked_vectors(np.atleast_2d(vector), rows.embeddings.shape[1] if len(rows) else None)
        if len(vectors) != 1:
            raise InputError(f"Give one vector to search by, not {len(vectors)}.")
        return Encoding.of_vectors(vectors)

    def _indexed(self, path: str | os.PathLike[str]) -> int | None:
        """An id whose stored encoding is that of this file as it is now."""
        catalogue, snapshot = self.collection.catalogue, self.snapshot
        if snapshot.state.model is None or not os.path.lexists(expanded(path)):
            return id_at(catalogue, snapshot, path) or id_named(catalogue, snapshot, path)
        from retrieval.data.images import content_digest

        digest = bytes.fromhex(content_digest(expanded(path)))
        with catalogue.transaction():  # The digest must be that of the snapshot's row.
            self.snapshot = self.collection.snapshot()
            twins = catalogue.images("digest = ? AND present LIMIT 1", digest)
        return twins[0].id if twins else None


def id_at(catalogue: Catalogue, snapshot: View, path: str | os.PathLike[str]) -> int | None:
    whole = absolute(path)
    for inner, resolved in ((whole, False), (whole.parent.resolve() / whole.name, True)):
        for number, root in snapshot.folders.items():
            outer = root.resolve() if resolved else root
            if inner.is_relative_to(outer) and (
                found := _named(catalogue, number, inner.relative_to(outer).as_posix())
            ):
                return found[0]
    return None


def id_named(catalogue: Catalogue, snapshot: View, name: str | os.PathLike[str]) -> int | None:
    """A file that lies at `name` from here is not its namesake in an indexed folder."""
    folders = () if os.path.isfile(expanded(name)) else snapshot.folders  # noqa: PTH113
    found = [n for folder in (0, *folders) for n in _named(catalogue, folder, os.fspath(name))]
    if len(found) > 1:
        raise InputError(f"{len(found)} indexed folders hold a {name}. Give its whole path.")
    return found[0] if found else None


def class_numbers(names: str | Iterable[str], known: Sequence[str]) -> list[int]:
    """Names are taken as written if they match so, and otherwise in any case and spacing."""
    numbers = []
    for name in [names] if isinstance(names, str) else names:
        same = [n for n, other in enumerate(known) if other == name]
        same = same or [n for n, other in enumerate(known) if _plain(other) == _plain(name)]
        if len(same) != 1:
            close = difflib.get_close_matches(fold(str(name)), known, 1)
            guess = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"There is no class {name!r}.{guess} The classes are: {listing(known, 40)}.")
        numbers += same
    return list(dict.fromkeys(numbers))


def _plain(name: object) -> str:
    return fold(str(name)).replace(" ", "").replace("_", "")


def _named(catalogue: Catalogue, folder: int, name: str) -> list[int]:
    return [x.id for x in catalogue.images("folder = ? AND name = ? AND present", folder, os.fsencode(name))]


def _count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def checked_box(box: Any) -> Box:
    """Four numbers, or text such as "10,20,200,150"."""
    try:
        x0, y0, x1, y1 = map(
            float, box.strip("[]() ").replace(",", " ").split() if isinstance(box, str) else box
        )
    except (TypeError, ValueError):
        raise InputError(f"A box is four numbers X0,Y0,X1,Y1, in pixels, not {box!r}.") from None
    if not (x1 - x0 >= 1 and y1 - y0 >= 1) or max(x0, y0, x1, y1) <= 1:
        raise InputError(f"The box {box} is empty. Give X0,Y0,X1,Y1 in pixels, with X0 < X1 and Y0 < Y1.")
    return x0, y0, x1, y1
