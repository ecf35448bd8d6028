"""The two protocols: queries against the database (seen), and against each other (unseen)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retrieval.common.ranks import in_shares
from retrieval.evaluation.metrics import CUTOFFS, Scores, score_hamming, score_similarity


@dataclass(frozen=True)
class Protocols:
    """Scores rankings on both protocols, given (n, classes) labels. Results are keyed "seen" and "unseen".

    Where there are several ranks, each scores a share of the queries.
    """

    query_labels: np.ndarray
    database_labels: np.ndarray
    cutoffs: Sequence[int] = CUTOFFS

    def hamming(self, query_codes: np.ndarray, database_codes: np.ndarray) -> dict[str, Scores]:
        """Rank packed codes by Hamming distance."""
        return self._both(
            lambda rows, items, *rest: score_hamming(query_codes[rows], items, *rest),
            query_codes,
            database_codes,
        )

    def similarity(
        self,
        scorer: Callable[[slice, np.ndarray], np.ndarray],
        query_items: np.ndarray,
        database_items: np.ndarray,
    ) -> dict[str, Scores]:
        """Rank by `scorer(slice of queries, items)`, where items are what is stored of each side's images."""

        def score(rows: slice, items: np.ndarray, *rest: Any) -> Scores:
            first = rows.start
            return score_similarity(
                lambda part: scorer(slice(first + part.start, first + part.stop), items), *rest
            )

        return self._both(score, query_items, database_items)

    def _both(
        self, score: Callable[..., Scores], query_items: np.ndarray, database_items: np.ndarray
    ) -> dict[str, Scores]:
        labels = self.query_labels

        def share(rows: slice) -> tuple[Scores, Scores]:
            themselves = np.arange(len(labels))[rows]
            return (
                score(rows, database_items, labels[rows], self.database_labels, self.cutoffs),
                score(rows, query_items, labels[rows], labels, self.cutoffs, themselves),
            )

        seen, unseen = map(Scores.concatenate, zip(*in_shares(share, len(labels)), strict=True))
        return {"seen": seen, "unseen": unseen}
