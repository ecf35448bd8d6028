"""A search after some steps: what it would ask next and how it ranks. Items are rows here."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from retrieval.feedback.journal import Step, latest_text, replay
from retrieval.feedback.learner import Learner, Scored
from retrieval.feedback.selection import diverse, highest
from retrieval.feedback.vectors import absent

SHORTLIST = 8  # candidates for each place in a diverse batch
MOST_DIVERSE = 512
RUN = 5
FURTHER_OUT = -0.4  # in margins
RUNS_IN_STRATUM = 2048


class State:
    def __init__(self, learner: Learner, steps: list[Step]) -> None:
        self.learner, self.count = learner, len(learner.space)
        labels, skipped = replay(steps)
        # A label outlives its item, which may come back, but plays no part meanwhile.
        rows, passed = learner.space.ids.present(labels), learner.space.ids.present(skipped)
        self.labelled, self.relevant = rows[rows >= 0], np.array([*labels.values()], bool)[rows >= 0]
        self.positives, self.negatives = self.labelled[self.relevant], self.labelled[~self.relevant]
        self.asked = np.append(self.labelled, passed[passed >= 0])
        self.text = latest_text(steps) if learner.space.guide else None
        self.has_learned = bool(len(self.labelled) or self.text)
        self.has_a_lead = bool(len(self.positives) or self.text)  # on what is relevant

    @cached_property
    def quick(self) -> Scored:
        """The scores of a round: of the pool, where there is one."""
        return self.learner.learn(self.labelled, self.relevant, self.text)

    @cached_property
    def complete(self) -> Scored:
        return self.quick if self.quick.rows is None else self.learner.score_all(self.quick.concept)

    def suggest(self, k: int) -> np.ndarray:
        learner = self.learner
        if not self.has_a_lead:
            return self._explore(k) if learner.default else self._random(k, self.asked)
        if learner.settings.strategy == "random" or not (learner.default or len(self.negatives)):
            return self._random(k, self.asked)
        # After a run of acceptances the boundary is too tight, so ask further out.
        easy = learner.default and len(self.relevant) > RUN and self.relevant[-RUN:].all()
        aim = FURTHER_OUT if easy else 0.0
        wanted = k * SHORTLIST if learner.default and k * SHORTLIST <= MOST_DIVERSE else k
        rows, merits = highest(self.quick, -(self.quick.scores - aim).abs(), wanted, self.asked)
        if len(rows) < k:  # the pool is used up
            rows, merits = highest(self.complete, -(self.complete.scores - aim).abs(), wanted, self.asked)
        if len(rows) <= k:
            return rows
        points = learner.view.take(rows)
        return rows[diverse(merits, learner.kernel(points, points), k)]

    def rank(self, k: int, within_pool: bool = False) -> np.ndarray:
        """Labelled positives, then unlabelled items by score, then labelled negatives."""
        if not self.has_learned:
            return np.arange(min(k, self.count))
        wanted, settings = max(0, k - len(self.positives)), self.learner.settings
        # Only the top of a bounded pool can be trusted to be the top of the collection.
        deep = self.learner.default and wanted > settings.pool_size * 3 // 8
        scored = self.complete if deep and not within_pool else self.quick
        rows = highest(scored, scored.scores, wanted, self.labelled)[0]
        if within_pool and scored.rows is not None:
            return np.append(self.positives, rows)[:k]
        if len(rows) < wanted and scored.rows is not None:
            placed = np.append(self.labelled, rows)
            rows = np.append(
                rows, highest(self.complete, self.complete.scores, wanted - len(rows), placed)[0]
            )
        return np.concatenate([self.positives, rows, self.negatives])[:k]

    def unlabelled_ranking(self) -> np.ndarray:
        return self.rank(self.count)[len(self.positives) : self.count - len(self.negatives)]

    def reordered(self, ranking: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The rows of an earlier ranking, cut into strata at `edges`, in their present order.

        Where scoring everything is slow, each short run of a large stratum moves with its first item.
        That keeps the mix of strata at each depth, which is all that an audit needs.
        """
        if not self.learner.default or self.quick.rows is None:
            rows = self.rank(self.count)
            return rows[np.isin(rows, ranking, kind="table")]
        starts = np.concatenate([np.arange(a, b, -((a - b) // RUNS_IN_STRATUM)) for a, b in pairwise(edges)])
        scores = self.learner.score_some(self.quick.concept, ranking[starts]).cpu().numpy()
        order = (-scores).argsort(kind="stable")
        sizes = np.diff(starts, append=len(ranking))[order]
        return ranking[np.repeat(starts[order] + sizes - sizes.cumsum(), sizes) + np.arange(len(ranking))]

    def _explore(self, k: int) -> np.ndarray:
        """Show each part of the collection in turn."""
        landmarks = self._generator().permutation(self.learner.view.landmarks)
        rows = landmarks[absent(landmarks, self.asked)][:k]
        return np.append(rows, self._random(k - len(rows), np.append(self.asked, rows)))

    def _random(self, k: int, excluded: np.ndarray) -> np.ndarray:
        rows = self._generator().choice(self.count, min(self.count, k + len(excluded)), replace=False)
        return rows[absent(rows, excluded)][:k]

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng([self.learner.settings.seed, 1])
