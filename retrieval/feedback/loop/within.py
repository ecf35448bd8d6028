"""A search that asks about and ranks only some items. It still learns from every label."""

from functools import cached_property

import numpy as np
import torch

from retrieval.feedback.learning.learner import Scored
from retrieval.feedback.loop.journal import Step
from retrieval.feedback.loop.state import State
from retrieval.feedback.vectors import absent

TRUSTED = 3 / 8  # of a pool, the top share that is also the top of the collection


class Within(State):
    def __init__(self, whole: State, steps: list[Step], among: np.ndarray) -> None:
        super().__init__(whole.learner, steps)
        self.whole, self.among, self.rows = whole, among, np.flatnonzero(among)
        self.positives, self.negatives = (x[among[x]] for x in (self.positives, self.negatives))

    @cached_property
    def quick(self) -> Scored:
        scored, size = self.whole.quick, self.learner.settings.pool_size
        if scored.rows is None or len(self.rows) <= size:
            return self.complete
        kept = np.flatnonzero(self.among[scored.rows])
        if len(kept) < size // 32:
            return self.complete
        return Scored(scored.fitted, scored.rows[kept], scored.scores[kept])

    @cached_property
    def complete(self) -> Scored:
        scored = self.whole.quick
        if scored.rows is None or not len(self.rows):
            scores = scored.scores.cpu()[torch.from_numpy(self.rows)]
        else:
            scores = self.learner.score_some(scored.concept, self.rows).cpu()
        return Scored(scored.fitted, self.rows, scores)

    def rank(self, k: int, within_pool: bool = False) -> np.ndarray:
        if not self.has_learned:
            return self.rows[:k]
        if k - len(self.positives) > TRUSTED * len(self.quick.scores):
            self.quick = self.complete
        return super().rank(k, within_pool)

    def _tour(self, k: int) -> np.ndarray:
        return self._random(k, self.asked)

    def _random(self, k: int, excluded: np.ndarray) -> np.ndarray:
        rows = self._generator().choice(self.rows, min(len(self.rows), k + len(excluded)), replace=False)
        return rows[absent(rows, excluded)][:k]
