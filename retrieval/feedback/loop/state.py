"""A search after some steps: what it would ask next and how it ranks. Items are rows here."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from retrieval.feedback.learning.chance import median
from retrieval.feedback.learning.learner import Learner, Scored
from retrieval.feedback.learning.prevalence import UNJUDGED
from retrieval.feedback.loop.journal import Step, latest_text, replay
from retrieval.feedback.loop.selection import diverse, highest
from retrieval.feedback.vectors import absent

MOST_DIVERSE, MOST_CANDIDATES = 64, 512  # questions in a batch, and candidates for them
RUNS_IN_STRATUM = 2048
ROUGH_FROM = 50_000  # items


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
        with self.learner.in_round():
            return self.learner.learn(self.labelled, self.relevant, self.text)

    @cached_property
    def complete(self) -> Scored:
        return self.quick if self.quick.rows is None else self.learner.score_all(self.quick.fitted)

    def suggest(self, k: int) -> np.ndarray:
        learner = self.learner
        if not self.has_a_lead:
            return self._tour(k) if learner.default else self._random(k, self.asked)
        if learner.settings.strategy == "random" or not (learner.default or len(self.negatives)):
            return self._random(k, self.asked)
        fitted = self.quick.fitted
        if not learner.default:
            return self._nearest(0.0, k, k, self.asked)[0]
        prevalence, aim, toured = fitted.prevalence or UNJUDGED, -fitted.calibration.cut, self.asked[:0]
        if fitted.typical is not None:
            aim += prevalence.outward * min(0.0, median(fitted.typical) - aim)
            # Rounding at random gives even single questions their share. Words know the other looks already.
            dither = np.random.default_rng([learner.settings.seed, 4, len(self.asked)]).random()
            toured = self._tour(0 if self.text else int(k * prevalence.tour_share + dither))
        k -= len(toured)
        most = MOST_CANDIDATES
        if self.quick.rows is not None:  # In a small pool, a long shortlist would reach far from the aim.
            most = min(most, max(2 * k, len(self.quick.rows) // 12))
        wanted = k if k > MOST_DIVERSE else min(most, round((k + len(toured)) * prevalence.shortlist))
        rows, merits = self._nearest(aim, k, wanted, np.append(self.asked, toured))
        if len(rows) > k:
            with learner.in_round():
                points = learner.view.take(rows)
                rows = rows[diverse(merits, learner.kernel(points, points), k, prevalence.diversity)]
        return np.append(rows, toured)

    def _nearest(
        self, aim: float, least: int, most: int, excluded: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that score nearest to the aim, and their distances from it, negated."""
        rows, merits = highest(self.quick, -(self.quick.scores - aim).abs(), most, excluded)
        if len(rows) < least:  # the pool is used up
            return highest(self.complete, -(self.complete.scores - aim).abs(), most, excluded)
        return rows, merits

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
        """What an audit draws from. Any order is fair, so a large collection's need only be roughly right."""
        if (
            self.has_a_lead
            and self.learner.default
            and self.quick.rows is not None
            and self.count > ROUGH_FROM
        ):
            rows = (-self.learner.estimate_all(self.quick)).argsort()
            return rows[np.isin(rows, self.labelled, invert=True, kind="table")]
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

    def _tour(self, k: int) -> np.ndarray:
        """Show each part of the collection in turn."""
        if not k:
            return self.asked[:0]
        landmarks = self._generator().permutation(self.learner.view.landmarks)
        rows = landmarks[absent(landmarks, self.asked)][:k]
        return np.append(rows, self._random(k - len(rows), np.append(self.asked, rows)))

    def _random(self, k: int, excluded: np.ndarray) -> np.ndarray:
        rows = self._generator().choice(self.count, min(self.count, k + len(excluded)), replace=False)
        return rows[absent(rows, excluded)][:k]

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng([self.learner.settings.seed, 1])
