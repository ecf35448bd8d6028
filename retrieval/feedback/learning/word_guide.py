"""Teaching on word codes: a term that starts at some words, or at nothing, and moves as labels come.

It is Bayesian logistic regression whose prior is the words' own term, so it moves little while the words
explain the labels. An image stands for its best regions, which are chosen again as the term moves.
"""

import numpy as np

from retrieval.index.topk import lowest
from retrieval.models.words.codebook import Term
from retrieval.search.words import SHORTLIST, WordIndex

# The prior's variances, of the weights of regions and whole images, and of the bias.
FROM_WORDS, FROM_NOTHING = (8.0, 8.0, 6.0), (20.0, 30.0, 2.0)
RARE = -3.0  # the logit of an image of which nothing is known
WITNESSES, WITNESS_STEPS, NEWTON_STEPS = 3, 2, 8
MOST_LABELS = 256  # of each answer, the latest
VALUES_PER_IMAGE = 1650  # that a CPU's kernel rows read in the time of an image's logit


class WordGuide:
    """A feedback search's `Guide`. Its rows are places in `rows`, which are rising rows of the index."""

    def __init__(self, index: WordIndex, rows: np.ndarray) -> None:
        self.index, self.rows = index, rows

    @property
    def saved_by_pool(self) -> int:
        return VALUES_PER_IMAGE * max(0, len(self.rows) - SHORTLIST)

    def fit(self, text: str | None, rows: np.ndarray, relevant: np.ndarray) -> Term:
        index, codebook = self.index, self.index.codebook
        nothing = np.zeros_like(codebook.text_mean)
        term = prior = Term(nothing, nothing, RARE) if text is None else codebook.term(text)
        if not len(rows):
            return term
        kept = np.concatenate([np.flatnonzero(relevant == answer)[-MOST_LABELS:] for answer in (True, False)])
        rows, relevant = self.rows[rows[kept]], relevant[kept]
        codes, (of_regions, of_whole, of_bias) = (
            index.codes[rows],
            FROM_NOTHING if text is None else FROM_WORDS,
        )
        whole, offsets = codebook.whole.decode(codes.whole), index.logits(prior, rows)
        if text is None:  # The first guess is that the regions most like the relevant images matter.
            term = term._replace(regions=relevant @ whole)
        for _ in range(WITNESS_STEPS):
            best = np.arange(len(rows))[:, None], index.region_logits(term, rows).argsort()[:, -WITNESSES:]
            witnesses = codebook.regions.weighted_sum(
                codes.residuals[best], codes.cells[best], np.array(1 / WITNESSES)
            )
            gram = (
                of_regions * np.vecdot(witnesses[:, None], witnesses)
                + of_whole * np.vecdot(whole[:, None], whole)
                + of_bias
            )
            weights = _logistic(gram.astype(float), offsets, relevant).astype(np.float32)
            moves = of_regions * weights @ witnesses, of_whole * weights @ whole
            shift = (
                of_bias * weights.sum() - moves[0] @ codebook.regions.mean - moves[1] @ codebook.whole.mean
            )
            term = Term(prior.regions + moves[0], prior.whole + moves[1], prior.bias + float(shift), text)
        return term

    def logits(self, term: Term, rows: np.ndarray | None) -> np.ndarray:
        return self.index.logits(term, self.rows if rows is None else self.rows[rows])

    def estimates(self, term: Term) -> np.ndarray:
        estimates = self.index.estimates(term)
        return (estimates if isinstance(estimates, np.ndarray) else estimates.cpu().numpy())[self.rows]

    def best(self, term: Term, k: int) -> np.ndarray:
        among = None if len(self.rows) == len(self.index) else self.rows
        rows = self.index.shortlist(lambda: self.index.estimates(term), k // 10, among)
        return self.rows.searchsorted(rows[lowest(-self.index.logits(term, rows), k)])


def _logistic(gram: np.ndarray, offsets: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """The weights a for which offsets + gram @ a are the likeliest logits, by damped Newton steps."""
    weights = np.zeros(len(gram))
    for _ in range(NEWTON_STEPS):
        chances = 1 / (1 + np.exp(-(offsets + gram @ weights).clip(-30, 30)))
        curvatures = np.maximum(chances * (1 - chances), 0.1)
        weights += np.linalg.solve(
            curvatures[:, None] * gram + np.eye(len(gram)), relevant - chances - weights
        )
    return weights
