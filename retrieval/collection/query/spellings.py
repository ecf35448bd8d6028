"""Which of some names a user means: in any case and number, by a synonym, or misspelt."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches

from retrieval.data.files.finding import fold

# Only words for the very same things: a woman is a person, but "without women" does not mean nobody.
_SYNONYMS = (
    "person people human humanbeing anyone anybody someone somebody",
    "aeroplane airplane plane aircraft",
    "bicycle bike",
    "motorbike motorcycle",
    "car automobile",
    "sofa couch settee",
    "tvmonitor tv television monitor",
    "pottedplant potplant houseplant",
    "diningtable dinnertable",
    "cellphone mobilephone",
    "refrigerator fridge",
    "truck lorry",
    "donut doughnut",
    "man men",
    "woman women",
    "child children",
    "mouse mice",
)
_FIRST_SYNONYM = {word: group.split()[0] for group in _SYNONYMS for word in group.split()}
_PLURALS = ("s$", ""), ("(?<=[sxzho])es$", ""), ("ies$", "y"), ("ves$", "f"), ("ves$", "fe")
# Things in their own right that lie one letter from a class of the shipped models.
_NO_SLIPS = frozenset({"bush", "bust", "card", "cart", "coat", "crow", "battle", "hose", "soda", "bard"})


def without_article(name: str) -> str:
    return re.sub(r"(?i)^(an?|the|any)\s+", "", name)


def spelt_like(name: str, known: Sequence[str]) -> list[int]:
    """The places of those that match as written, or else in any case and spacing."""
    same = [place for place, other in enumerate(known) if other == name]
    return same or [place for place, other in enumerate(known) if _joined(other) == _joined(name)]


def meaning_like(name: str, known: Sequence[str]) -> list[int]:
    """The places of those of which it is a plural, a singular or a synonym."""
    stems = _stems(name)
    return [place for place, other in enumerate(known) if stems & _stems(other)]


def misspelt(name: str, known: Sequence[str]) -> str | None:
    """The one that it misses by a slip of the keys. Any word is a class, so it must be very near."""
    typed = _joined(name)
    for other in () if _stems(name) & _NO_SLIPS else known:
        for word in (x for x in _words_for(other) if x[:1] == typed[:1] and x != typed):
            if sorted(word) == sorted(typed) or SequenceMatcher(None, word, typed).ratio() > 0.82:
                return other
    return None


def closest(name: str, known: Sequence[str]) -> str | None:
    """A guess for a name that can only be one of these."""
    return misspelt(name, known) or next(iter(get_close_matches(fold(name), known, 1, 0.7)), None)


def _words_for(name: str) -> list[str]:
    stems = _stems(name)
    return [_joined(name), *(word for word, first in _FIRST_SYNONYM.items() if first in stems)]


def _stems(name: str) -> set[str]:
    word = _joined(without_article(fold(name)))
    singulars = {word, *(re.sub(*rule, word) for rule in _PLURALS)}
    return {_FIRST_SYNONYM.get(x, x) for x in singulars if x}


def _joined(name: str) -> str:
    return re.sub("[ _-]", "", fold(name))
