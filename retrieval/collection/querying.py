"""From what a user asks to the rows of a query, and from the matches to hits."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.filtering import Conditions, Filter
from retrieval.collection.reader import Reader
from retrieval.collection.results import Box, Hit, Photo, Results, found_in, hits_of, photos_at
from retrieval.collection.store.catalogue import Catalogue
from retrieval.collection.view import View
from retrieval.common.files import absolute, expanded
from retrieval.errors import InputError
from retrieval.models.encoding import Encoding
from retrieval.search.matches import Matches
from retrieval.search.searcher import Filters
from retrieval.search.ways import SEARCHES, search

Run = Callable[["Query"], list[Matches]]  # on one collection's part of a query


class Query:
    """Checks its options when made, before anything slow."""

    def __init__(
        self,
        collection: Reader,
        by: str,
        k: int,
        conditions: Conditions,
        min_score: float | None = None,
        text: str | None = None,
        others: Sequence[Reader] = (),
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
        self.filter, self.text = Filter(collection, self.snapshot, conditions, text, others), text
        if text is not None and by != "default":
            raise InputError(f"A search by {by} needs an image. Words have only the default search.")

    @cached_property
    def filters(self) -> Filters:
        self.filter.snapshot = self.snapshot  # Looking up the query may have taken a later one.
        return self.filter.filters

    @property
    def reaching(self) -> Filters:
        """For scores that are the classes' probabilities: `min_score` then takes the thresholds' place."""
        return self.filters._replace(floor=self.min_score)

    def answer(
        self, image: Any, number: int | None, vector: Any, box: Any, clusters: int, reach: float
    ) -> Results:
        given = sum(value is not None for value in (image, number, vector))
        if given + (self.text is not None) > 1:
            raise InputError(
                "Give one query: a text, an image, an id or a vector. Words can filter one as classes."
            )
        if box is not None and image is None and number is None:
            raise InputError("A box needs an image to lie in.")
        if not _count("clusters", clusters) or not reach > 0:
            raise InputError(f"clusters and reach must be above 0, not {clusters} and {reach}.")
        if box is not None and self.by == "default" and self.snapshot.has_words:
            return self._by_box(image, number, checked_box(box))
        if given:
            return self.results(self._rows(image, number, vector, box), clusters, reach)
        if not self.filter.conditions and self.text is None:
            raise InputError("There is nothing to search for. Give a text, an image, a class or a filter.")
        results = self.page(0)
        if self.filter.wanted.words:
            enough = math.prod(term.enough for term in self.filters.words) if results else 1
            results.matches_well = bool(results) and results[0].score > enough
        return results

    def page(self, start: int) -> Results:
        start, confirmed = _count("start", start), list[Photo]()

        def run(part: Query) -> list[Matches]:
            filters, snapshot = part.reaching, part.snapshot
            found = snapshot.searcher.holding(filters, start + self.k)
            found = Matches._make(x[start:] if isinstance(x, np.ndarray) else x for x in found)
            if filters.taught and not filters.words:  # The first of them then labels the hits.
                rows = found.rows[filters.taught[0].chances[found.rows] == 1]
                confirmed.extend(photos_at(part.collection.catalogue, snapshot, rows))
            return [found]

        hits = self._found(self.snapshot.encoding[[]], run)
        return Results(hits, answers={photo.path: True for photo in confirmed})

    def count(self) -> int:
        """How many images pass the filters. Words that rank shut none out."""
        allowed = (
            self.snapshot.searcher.allowed(self.reaching._replace(words=())) if self.snapshot.count else None
        )
        return self.snapshot.count if allowed is None else int(np.count_nonzero(allowed))

    def results(self, query: Encoding, clusters: int = 1, reach: float = 1.0) -> Results:
        classes, headings = self.snapshot.state.classes, {}

        def run(part: Query) -> list[Matches]:
            filters = part.reaching if self.by == "labels" else part.filters
            lists = search(part.snapshot.searcher, query, self.by, self.k, filters, clusters, reach)
            headings.update({classes[x.label or 0]: [classes[n] for n in x.asked] for x in lists if x.asked})
            return lists

        objects = found_in(query, np.arange(len(query.region_table.labels)), classes)
        results = Results(self._found(query, run), objects, SEARCHES[self.by].grouped)
        results.headings = {label: " and ".join(names) for label, names in headings.items()}
        return results

    def _by_box(self, image: Any, number: int | None, box: Box) -> Results:
        from retrieval.models.inputs import inside

        query, size = self._rows(image, number, None, None), self._size(image, number)
        corners, picture = np.array(inside(np.array(box), size)), query.words
        assert picture is not None

        def run(part: Query) -> list[Matches]:
            searcher = part.snapshot.searcher
            among = searcher.rows_in(searcher.allowed(part.filters))
            return [searcher.words.by_box(picture, corners / np.tile(size, 2), self.k, among)]

        own = query.region_table.boxes
        shared = (np.minimum(own[:, 2:], corners[2:]) - np.maximum(own[:, :2], corners[:2])).clip(0).prod(1)
        mostly_inside = np.flatnonzero(2 * shared > (own[:, 2:] - own[:, :2]).prod(1))
        return Results(self._found(query, run), found_in(query, mostly_inside, self.snapshot.state.classes))

    def _size(self, image: Any, number: int | None) -> tuple[int, int]:
        from retrieval.data.images import read_header

        is_named = isinstance(image, str | os.PathLike)
        if (number := self._indexed(image) if is_named else number) is not None:
            (stored,) = self.collection.catalogue.images_by_id([int(number)])
            return stored.width, stored.height
        return read_header(expanded(image))[0] if is_named else np.shape(image)[1::-1]

    def _found(self, query: Encoding, run: Run) -> list[Hit]:
        lists = run(self) if self.snapshot.count else []
        return [hit for matches in lists for hit in self._hits(query, matches)]

    def _hits(self, query: Encoding, matches: Matches) -> list[Hit]:
        if matches.objects is None and matches.boxes is None:
            matches = matches._replace(
                objects=self.snapshot.searcher.telling_objects(
                    query, matches.rows, self.filter.wanted.classes
                )
            )
        hits = hits_of(self.collection.catalogue, self.snapshot, matches)
        return [hit for hit in hits if self.min_score is None or hit.score >= self.min_score]

    def _rows(self, image: Any, number: int | None, vector: Any, box: Any) -> Encoding:
        if vector is not None:
            return self._vector_rows(vector)
        if isinstance(image, str | os.PathLike):
            number = self._indexed(image)
            image = expanded(image)
            if number is None and self.snapshot.state.model and not (image.suffix or os.path.lexists(image)):
                raise InputError(
                    f'There is no such file as {image}. To search by words, give --text "{image}".'
                )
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
