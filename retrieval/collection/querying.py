"""From what a user asks to the rows of a query, and from the matches to hits."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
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
from retrieval.models.words.spelling import plain_text
from retrieval.search.searcher import Filters, Matches, Searcher
from retrieval.search.ways import SEARCHES, search

MOST_WORDS = 16  # Each is encoded, and scans the collection.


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
        text: str | None = None,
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
        (numbers, self.words), (unwanted, self.without_words) = map(
            self._classes_and_words, (classes, without)
        )
        self.classes, self.without = numbers, unwanted
        if text is not None:
            self.snapshot.require_words()
            if by != "default":
                raise InputError(f"A search by {by} needs an image. Words have only the default search.")
            self.words = {plain_text(text): text.strip()} | self.words
        both = [known[number] for number in numbers if number in unwanted]
        if both := both + [word for plain, word in self.words.items() if plain in self.without_words]:
            raise InputError(f"No image is both with and without {both[0]}.")
        if len(self.words) + len(self.without_words) > MOST_WORDS:
            raise InputError(f"A search takes at most {MOST_WORDS} texts and words that are not classes.")
        self.text = text

    def _classes_and_words(self, names: str | Iterable[str]) -> tuple[list[int], dict[str, str]]:
        """The trained classes among these names, and the other words by their plain form."""
        numbers, words, known = [], {}, self.snapshot.state.classes
        for name in [names] if isinstance(names, str) else names:
            if not _same_classes(name, known) and self.snapshot.has_words:
                words[plain_text(name)] = name.strip()
            else:
                numbers += class_numbers([name], known, self.snapshot.why_no_words)
        return list(dict.fromkeys(numbers)), words

    @cached_property
    def filters(self) -> Filters:
        words = self.words, self.without_words
        terms = ([self.snapshot.codebook.term(text) for text in some.values()] for some in words)
        return Filters(self.classes, self.without, *terms)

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
        if not (self.classes or self.without or self.words or self.without_words):
            raise InputError("There is nothing to search for. Give a text, an image, or a class.")
        results = Results(self.page(0))
        if self.words:
            enough = math.prod(term.enough for term in self.filters.words) if results else 1
            results.matches_well = bool(results) and results[0].score > enough
        return results

    def page(self, start: int) -> list[Hit]:
        start = _count("start", start)

        def run(searcher: Searcher) -> list[Matches]:
            found = searcher.holding(self.filters, start + self.k)
            return [Matches._make(x[start:] if isinstance(x, np.ndarray) else x for x in found)]

        return self._found(self.snapshot.encoding[[]], run)

    def results(self, query: Encoding, clusters: int = 1, reach: float = 1.0) -> Results:
        hits = self._found(query, lambda x: search(x, query, self.by, self.k, self.filters, clusters, reach))
        objects = found_in(query, np.arange(len(query.region_table.labels)), self.snapshot.state.classes)
        return Results(hits, objects, SEARCHES[self.by].grouped)

    def _by_box(self, image: Any, number: int | None, box: Box) -> Results:
        from retrieval.models.inputs import inside

        query, size = self._rows(image, number, None, None), self._size(image, number)
        corners, picture = np.array(inside(np.array(box), size)), query.words
        assert picture is not None

        def run(searcher: Searcher) -> list[Matches]:
            among = searcher.rows_in(searcher.allowed(self.filters))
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

    def _found(self, query: Encoding, run: Callable[[Searcher], list[Matches]]) -> list[Hit]:
        lists = run(self.snapshot.searcher) if self.snapshot.count else []
        return [hit for matches in lists for hit in self._hits(query, matches)]

    def _hits(self, query: Encoding, matches: Matches) -> list[Hit]:
        if matches.objects is None and matches.boxes is None:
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


def class_numbers(
    names: str | Iterable[str], known: Sequence[str], advice: Callable[[], str] = str
) -> list[int]:
    numbers = []
    for name in [names] if isinstance(names, str) else names:
        if len(same := _same_classes(name, known)) != 1:
            close = difflib.get_close_matches(fold(str(name)), known, 1)
            guess = f" Did you mean {close[0]}?" if close else ""
            told = f"There is no class {name!r}.{guess} The classes are: {listing(known, 40)}."
            raise InputError(told if close else f"{told} {advice()}".strip())
        numbers += same
    return list(dict.fromkeys(numbers))


def _same_classes(name: str, known: Sequence[str]) -> list[int]:
    """Names are taken as written if they match so, and otherwise in any case and spacing."""
    same = [n for n, other in enumerate(known) if other == name]
    return same or [n for n, other in enumerate(known) if _plain(other) == _plain(name)]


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
