"""The two protocols: queries against the database (seen), and against each other (unseen)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from retrieval.evaluation.metrics import CUTOFFS, Scores, score_hamming, score_similarity


@dataclass(frozen=True)
class Protocols:
    """Scores rankings on both protocols, given (n, classes) labels. Results are keyed "seen" and "unseen"."""

    query_labels: np.ndarray
    database_labels: np.ndarray
    cutoffs: Sequence[int] = CUTOFFS

    def hamming(self, query_codes: np.ndarray, database_codes: np.ndarray) -> dict[str, Scores]:
        """Rank packed codes by Hamming distance."""
        labels, themselves = self.query_labels, np.arange(len(self.query_labels))
        return {
            "seen": score_hamming(query_codes, database_codes, labels, self.database_labels, self.cutoffs),
            "unseen": score_hamming(query_codes, query_codes, labels, labels, self.cutoffs, themselves),
        }

    def similarity(
        self,
        scorer: Callable[[slice, np.ndarray], np.ndarray],
        query_items: np.ndarray,
        database_items: np.ndarray,
    ) -> dict[str, Scores]:
        """Rank by `scorer(slice of queries, items)`, where items are what is stored of each side's images."""
        labels, themselves = self.query_labels, np.arange(len(self.query_labels))
        return {
            "seen": score_similarity(
                lambda rows: scorer(rows, database_items), labels, self.database_labels, self.cutoffs
            ),
            "unseen": score_similarity(
                lambda rows: scorer(rows, query_items), labels, labels, self.cutoffs, themselves
            ),
        }
