"""What a name means: a class of the model, or else a taught search, or else any words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from retrieval.collection.query.spellings import closest, meaning_like, misspelt, spelt_like
from retrieval.collection.searchable import Searchable
from retrieval.data.files.finding import listing
from retrieval.errors import InputError
from retrieval.models.words.spelling import plain_text
from retrieval.search.classes import ImageClass, WordClass

if TYPE_CHECKING:
    from retrieval.models.trained import Model
    from retrieval.search.locating import Locator

TAUGHT = "taught:"  # before a name, it means the taught search even where the model has such a class


class Named(Protocol):
    """A class apart from any collection."""

    @property
    def name(self) -> str: ...

    @property
    def full_name(self) -> str:
        """For where a class of another source has the same name."""

    def as_class(self, snapshot: Searchable) -> ImageClass: ...


class Source(Protocol):
    """What a query needs of a collection."""

    @property
    def model(self) -> "Model": ...

    def snapshot(self) -> Searchable: ...

    def locator(self, detector: str | Path | None = None) -> "Locator": ...

    def taught_searches(self) -> list[str]: ...

    def taught_search(self, name: str) -> Named | None: ...


@dataclass(frozen=True)
class Trained:
    name: str
    label: int

    @property
    def full_name(self) -> str:
        return self.name

    def as_class(self, snapshot: Searchable) -> ImageClass:
        return snapshot.searcher.trained_class(self.label)


@dataclass(frozen=True)
class Words:
    name: str = field(compare=False)
    plain: str

    @property
    def full_name(self) -> str:
        return f"words:{self.name}"

    def as_class(self, snapshot: Searchable) -> WordClass:
        return snapshot.word_class(self.name)


class Vocabulary:
    """The names that mean something in a snapshot, with the searches taught in any of `sources`."""

    def __init__(self, snapshot: Searchable, sources: Sequence[Source]) -> None:
        self.snapshot, self._sources, self._known = snapshot, sources, snapshot.state.classes
        self.hints: list[str] = []  # about the names so far that may not mean what their user thinks

    def meaning(self, name: str | Named, in_text: bool = False) -> Named:
        """What a text rules out is never a taught search."""
        if not isinstance(name, str):
            if not hasattr(name, "as_class"):
                raise InputError(f"A class is a name or a taught search, not {name!r}.")
            return name
        if not (same := spelt_like(name, self._known)):
            if not in_text and (taught := self._taught(name)):
                return taught
            same = meaning_like(name, self._known)
        if len(same) == 1:
            return Trained(self._known[same[0]], same[0])
        offered = [*self._known, *(x for source in self._sources for x in source.taught_searches())]
        if same or not self.snapshot.has_words:
            close = closest(name, offered)
            guess, advice = (f" Did you mean {close}?", "") if close else ("", self.snapshot.why_no_words())
            told = f"There is no class {name!r}.{guess} The classes are: {listing(offered, 40)}."
            raise InputError(told if close or same else f"{told} {advice}")
        parts = re.split(r"\s*[,;]\s*|\s+(?:and|or)\s+", name.strip())
        if parts[1:] and ("," in name or all(meaning_like(part, offered) for part in parts)):
            self.hints.append(f"{name!r} was read as one phrase. For several classes, give each by itself.")
        return self.words(name, offered)

    def words(self, text: str, offered: Sequence[str] = ()) -> Words:
        plain, offered = plain_text(text), offered or self._known
        if not meaning_like(text, offered) and (close := misspelt(text, offered)):
            self.hints.append(f"{text!r} is no class, and was read as a word. Did you mean {close!r}?")
        return Words(text.strip(), plain)

    def _taught(self, name: str) -> Named | None:
        taught = next(filter(None, (source.taught_search(name) for source in self._sources)), None)
        if taught is None and name.startswith(TAUGHT):
            raise InputError(f"There is no taught search {name.removeprefix(TAUGHT)!r}.")
        return taught


def filter_name(taught: str, known: Sequence[str]) -> str:
    """The name by which a filter means this taught search."""
    return TAUGHT + taught if spelt_like(taught, known) else taught
