"""What a user asks, as one value."""

import datetime
import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from retrieval.collection.query.names import Named
from retrieval.collection.query.negation import split_text
from retrieval.collection.records import Box
from retrieval.common.checks import whole_number
from retrieval.errors import InputError
from retrieval.search.ways import SEARCHES

Location = str | os.PathLike[str]
Names = str | Named | Iterable[str | Named]
Date = str | datetime.date | None


class Query:
    """Pictures and texts rank the images, and the filters choose them. It belongs to no one collection."""

    def __init__(
        self,
        image: Any = None,
        *,
        text: str | Iterable[str] | None = None,
        id: int | Iterable[int] | None = None,
        vector: Any = None,
        box: Any = None,
        by: str = "default",
        clusters: int = 1,
        reach: float = 1.0,
        classes: Names | None = (),
        without: Names | None = (),
        folder: Location | Iterable[Location] | None = (),
        after: Date = None,
        before: Date = None,
        min_score: float | None = None,
    ) -> None:
        """`image` (a path or an array), `text`, `id` and `vector` each take one or a list, and they combine.

        `box` takes that part of the one picture. Hits hold all of `classes` and none of `without`, lie under
        a `folder`, and were taken from `after` on and before `before`. `min_score` is the threshold of every
        class and text or, beside a picture, the least score of a hit. In a search `by` clusters, each region
        is answered by its nearest `clusters` clusters within `reach` times their threshold.
        """
        self.images = tuple(image) if isinstance(image, list | tuple) else () if image is None else (image,)
        self.ids, self.vectors = _several(id), () if vector is None else tuple(np.atleast_2d(vector))
        self.by, self.box = by, None if box is None else _box(box)
        self.clusters, self.reach = whole_number("clusters", clusters, least=1), reach
        readings = [split_text(some) for some in _several(text)]
        self.texts = tuple(wanted for wanted, _ in readings if wanted)  # less what they rule out
        self.ruled_out = tuple(name for _, unwanted in readings for name in unwanted)
        self.classes, self.without, self.min_score = _several(classes), _several(without), min_score
        self.folders = tuple(map(os.fspath, _several(folder)))
        self.after, self.before = _time(after), _time(before)
        if by not in SEARCHES:
            raise InputError(f"There is no search by {by!r}. The searches are {', '.join(SEARCHES)}.")
        if self.texts and by != "default" and not self.pictures:
            raise InputError(f"A search by {by} needs an image. Words have only the default search.")
        if box is not None and (self.vectors or self.pictures != 1):
            raise InputError("A box needs an image to lie in, and only one.")
        if not reach > 0:
            raise InputError(f"reach must be above 0, not {reach}.")
        if min_score is not None and math.isnan(min_score):
            raise InputError("The score cut-off must be a number, not NaN.")
        if self.after is not None and self.before is not None and self.after >= self.before:
            raise InputError(f"No day is both from {after} on and before {before}.")
        if any("\0" in name for name in self.folders):
            raise InputError("A folder's name cannot hold the character NUL.")

    @classmethod
    def of_search(cls, image: Any, **options: Any) -> "Query":
        """`image` may be a whole query already."""
        query = image if isinstance(image, Query) and not options else cls(image, **options)
        if not (query.pictures or query.texts or query.is_filtered):
            raise InputError("There is nothing to search for. Give a text, an image, a class or a filter.")
        return query

    @classmethod
    def of_filters(cls, classes: Any, **filters: Any) -> "Query":
        """For counts, lists and exports, in which nothing ranks. `classes` may be a whole query already."""
        query = classes if isinstance(classes, Query) and not filters else cls(classes=classes, **filters)
        if query.pictures or query.texts:
            raise InputError("A text or a picture only ranks. Search by it, or give the words as a class.")
        return query

    @property
    def pictures(self) -> int:
        """How many it has, however they were given."""
        return len(self.images) + len(self.ids) + len(self.vectors)

    @property
    def is_dated(self) -> bool:
        return self.after is not None or self.before is not None

    @property
    def is_filtered(self) -> bool:
        return bool(self.classes or self.without or self.ruled_out or self.folders or self.is_dated)

    @property
    def threshold(self) -> float | None:
        """`min_score`, where the scores are chances."""
        return self.min_score if not self.pictures or SEARCHES[self.by].scores_chances else None


def _box(box: Any) -> Box:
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


def _several(given: Any) -> tuple:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    return () if given is None else (given,) if is_one else tuple(given)


def _time(given: Date) -> np.datetime64 | None:
    """The first second of a year, month or day. Cameras keep no time zone, so none is taken."""
    if given is None:
        return None
    text = str(given.replace(tzinfo=None) if isinstance(given, datetime.datetime) else given).strip()
    if re.fullmatch(r"\d{4}(-\d\d(-\d\d([ T][\d:.]+)?)?)?", text):
        with suppress(ValueError):
            return np.datetime64(text).astype("datetime64[s]")
    raise InputError(f"A date is written as 2024, 2024-07 or 2024-07-31, not {given!r}.")
