"""Ranking by the chance that an image holds all of some classes, which is the product of their chances."""

from typing import Any

import numpy as np

from retrieval.index.topk import highest_first
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher


def by_classes(searcher: Searcher, asked: Request) -> list[Matches]:
    """The images that pass the filters: surest first, or with no class to go by in the order of indexing."""
    if not asked.wanted:
        among = searcher.rows_in(asked.allowed)
        rows = np.arange(min(asked.k, len(searcher.encoding))) if among is None else among[: asked.k]
        return [Matches(rows, np.ones(len(rows)))]
    rows, scores = asked.wanted[0].members
    if asked.allowed is not None and not (kept := asked.allowed[rows]).all():
        rows, scores = rows[places := np.flatnonzero(kept)], scores[places]
    for other in asked.wanted[1:]:
        scores = scores * other.chances(rows)
    best = highest_first(scores, asked.k)
    return [Matches(rows[best], scores[best])]


def by_texts(searcher: Searcher, asked: Request) -> list[Matches]:
    """Texts shut nothing out. The images that hold them all come first, and then the closest of the rest."""

    def estimate() -> Any:
        first, *others = estimates = [searcher.words.estimates(text.term) for text in asked.texts]
        return sum(x.clip(max=1) for x in estimates) if others else first  # Nearly the logs of the chances.

    rows = searcher.words.shortlist(estimate, asked.k, searcher.rows_in(asked.allowed))
    scores, held = np.ones(len(rows)), np.ones(len(rows), bool)
    for some in (*asked.texts, *asked.wanted):
        scores *= (chances := some.chances(rows))
        held &= some.holds(rows, chances)
    best = highest_first(np.where(held, 1 + scores, scores), asked.k)
    return [Matches(rows[best], scores[best], held=held[best])]
