"""From the classes, words, folders and dates that a user names to the filters of one snapshot."""

import datetime
import difflib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from retrieval.collection.reader import Lesson, Location, Reader
from retrieval.collection.view import View
from retrieval.data.finding import fold, listing
from retrieval.errors import InputError
from retrieval.models.words.spelling import plain_text
from retrieval.search.searcher import Filters

MOST_WORDS = 16  # Each is encoded, and scans the collection.
TAUGHT = "taught:"  # before a name, it means the taught search even where the model has such a class
_SYNONYMS = {"people": "person", "man": "person", "woman": "person", "tv": "tvmonitor", "plane": "aeroplane"}

Names = str | Lesson | Iterable[str | Lesson]
Folders = Location | Iterable[Location]
Date = str | datetime.date | None


class Conditions(NamedTuple):
    classes: tuple[str | Lesson, ...] = ()
    without: tuple[str | Lesson, ...] = ()
    folders: tuple[str, ...] = ()
    after: np.datetime64 | None = None
    before: np.datetime64 | None = None

    @classmethod
    def of(
        cls,
        classes: Names = (),
        without: Names = (),
        folder: Folders = (),
        after: Date = None,
        before: Date = None,
    ) -> "Conditions":
        start, end = _time(after), _time(before)
        if start is not None and end is not None and start >= end:
            raise InputError(f"No day is both from {after} on and before {before}.")
        return cls(_several(classes), _several(without), tuple(map(os.fspath, _several(folder))), start, end)

    def __bool__(self) -> bool:
        return self != Conditions()


class Named(NamedTuple):
    """What some names turned out to mean."""

    classes: list[int]
    words: dict[str, str]  # by their plain form
    lessons: list[Lesson]


class Filter:
    """Checks the names when made, before anything slow. `others` are searched along with this collection."""

    def __init__(
        self,
        collection: Reader,
        snapshot: View,
        conditions: Conditions,
        text: str | None = None,
        others: Sequence[Reader] = (),
    ) -> None:
        self.snapshot, self.conditions, self._readers = snapshot, conditions, [collection, *others]
        self.wanted, self.unwanted = wanted, unwanted = tuple(map(self._named, conditions[:2]))
        if text is not None:
            snapshot.require_words()
            self.wanted = wanted = wanted._replace(words={plain_text(text): text.strip()} | wanted.words)
        both = [snapshot.state.classes[number] for number in wanted.classes if number in unwanted.classes]
        both += [word for plain, word in wanted.words.items() if plain in unwanted.words]
        if both := both + [lesson.name for lesson in wanted.lessons if lesson in unwanted.lessons]:
            raise InputError(f"No image is both with and without {both[0]}.")
        if len(wanted.words) + len(unwanted.words) > MOST_WORDS:
            raise InputError(f"A search takes at most {MOST_WORDS} texts and words that are not classes.")
        for folder in conditions.folders:
            if not (snapshot.holds_folder(folder) or any(x.snapshot().holds_folder(folder) for x in others)):
                roots = listing(str(root) for x in self._readers for root in x.snapshot().folders.values())
                raise InputError(f"No indexed image lies in {folder}. The indexed folders are: {roots}.")

    @cached_property
    def filters(self) -> Filters:
        snapshot, both = self.snapshot, (self.wanted, self.unwanted)
        words, without_words = ([snapshot.codebook.term(x) for x in some.words.values()] for some in both)
        taught, without_taught = ([x.as_class(snapshot) for x in some.lessons] for some in both)
        within = snapshot.within(*self.conditions[2:])
        classes, without = self.wanted.classes, self.unwanted.classes
        return Filters(classes, without, words, without_words, taught, without_taught, within)

    def _named(self, names: Iterable[str | Lesson]) -> Named:
        """A name is a trained class, or else a taught search, or else any word."""
        found, known = Named([], {}, []), self.snapshot.state.classes
        for name in names:
            if isinstance(name, Lesson):
                found.lessons.append(name)
            elif _same_classes(name, known):
                found.classes.extend(set(class_numbers([name], known)) - set(found.classes))
            elif lesson := self._lesson(str(name)):
                found.lessons.append(lesson)
            elif self.snapshot.has_words:
                found.words[plain_text(name)] = name.strip()
            else:
                class_numbers([name], known, self.snapshot.why_no_words, self._readers[0].lessons())
        return found

    def _lesson(self, name: str) -> Lesson | None:
        lessons = (x.lesson_named(name) or x.lesson_named(name.removeprefix(TAUGHT)) for x in self._readers)
        if (lesson := next(filter(None, lessons), None)) is None and name.startswith(TAUGHT):
            raise InputError(f"There is no taught search {name.removeprefix(TAUGHT)!r}.")
        return lesson


def class_name(lesson: str, known: Sequence[str]) -> str:
    """The name by which a filter means this taught search."""
    return TAUGHT + lesson if _same_classes(lesson, known) else lesson


def class_numbers(
    names: str | Iterable[str],
    known: Sequence[str],
    advice: Callable[[], str] = str,
    taught: Sequence[str] = (),
) -> list[int]:
    numbers = []
    for name in [names] if isinstance(names, str) else names:
        if len(same := _same_classes(name, known)) != 1:
            plain, offered = fold(str(name)), [*known, *taught]
            close = difflib.get_close_matches(_SYNONYMS.get(plain, plain), offered, 1, 0.7)
            guess = f" Did you mean {close[0]}?" if close else ""
            told = f"There is no class {name!r}.{guess} The classes are: {listing(offered, 40)}."
            raise InputError(told if close else f"{told} {advice()}".strip())
        numbers += same
    return list(dict.fromkeys(numbers))


def _same_classes(name: str, known: Sequence[str]) -> list[int]:
    """Names are taken as written if they match so, and otherwise in any case and spacing."""
    same = [n for n, other in enumerate(known) if other == name]
    return same or [n for n, other in enumerate(known) if _plain(other) == _plain(name)]


def _plain(name: object) -> str:
    return fold(str(name)).replace(" ", "").replace("_", "")


def _several(given: Any) -> tuple:
    return (
        () if given is None else (given,) if isinstance(given, str | os.PathLike | Lesson) else tuple(given)
    )


def _time(given: Date) -> np.datetime64 | None:
    """The first second of a year, month or day. Cameras keep no time zone, so none is taken."""
    if given is None:
        return None
    text = str(given.replace(tzinfo=None) if isinstance(given, datetime.datetime) else given).strip()
    if re.fullmatch(r"\d{4}(-\d\d(-\d\d([ T][\d:.]+)?)?)?", text):
        with suppress(ValueError):
            return np.datetime64(text).astype("datetime64[s]")
    raise InputError(f"A date is written as 2024, 2024-07 or 2024-07-31, not {given!r}.")
