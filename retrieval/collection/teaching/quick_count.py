"""The model's own count, quickly enough to show after every round.

Scoring every image of a large collection takes many times as long as the round, and holds up the next.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

TOP = 500  # ranks that a round has scored already
SAMPLE = 8000


def count_predicted(search: "FeedbackSearch", among: np.ndarray | None) -> tuple[int, bool]:
    """How many unlabelled images score above zero, and whether that figure comes from a sample."""
    labels = search.labels
    found, rest = sum(labels.values()), search.space.ids.values
    if not search.has_a_lead or len(search) <= len(labels) + SAMPLE:
        return len(search.predicted(among)), False
    top = np.setdiff1d(search.rank(found + TOP, among=among), list(labels))
    above = int((search.scores(top) > 0).sum()) if len(top) else 0
    if above < max(len(top), TOP):
        return above, False
    rest = rest[~np.isin(rest, [*labels, *top]) & (among is None or among)]
    if not len(rest):
        return above, False
    sample = np.random.default_rng(0).choice(rest, min(SAMPLE, len(rest)), replace=False)
    return above + round(len(rest) * float((search.scores(sample) > 0).mean())), True
