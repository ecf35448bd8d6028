"""From labels to scores: fit the SVM, choose the items worth scoring, and score them.

A result depends on the labels alone. What is kept between calls only saves time, so undoing and
resuming need no history of the model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from retrieval.common.devices import use_threads
from retrieval.common.transfers import moved
from retrieval.feedback.concept import Concept
from retrieval.feedback.learning.chance import Calibration
from retrieval.feedback.learning.guide import Guidance, Guide
from retrieval.feedback.learning.prevalence import UNJUDGED, Prevalence
from retrieval.feedback.learning.regions import fit_regions
from retrieval.feedback.settings import Settings
from retrieval.feedback.space import Space
from retrieval.feedback.svm.machine import fit_gram
from retrieval.feedback.svm.tables import ROOM, Exact, Pool, Training, budget
from retrieval.feedback.vectors import absent
from retrieval.index.topk import highest_first

COSTS = {"default": 1.0, "paper": 10.0, "exhaustive": 10.0, "random": 10.0}
BALANCE = 0.5  # the power of the classes' ratio by which the rarer one is weighted up
MOST_LABELS = 1024  # beyond this many, the SVM learns from the most telling
# The values that an exact round reads in about the time of a round with a pool: 10 ms on a CPU. On an H100
# the pool takes 6.5 ms at any size, and the exact round 4.2 ms for a million vectors.
QUICK = {"cpu": 3.2e7, "cuda": 1.05e9}
ANCHORS = 24  # positives whose neighbours join the bounded pool
REFINED = 20_000  # items that are scored exactly where the rest are estimated
MISSED, SEEDS = 0.15, 8


class Fitted(NamedTuple):
    concept: Concept
    prevalence: Prevalence | None = None  # Only the default strategy judges it.
    typical: np.ndarray | None = None  # its scores of the landmarks
    calibration: Calibration = Calibration()
    strain: float = 0.5  # the mean margin by which the answers fall short


@dataclass(frozen=True)
class Scored:
    fitted: Fitted
    rows: np.ndarray | None  # the pool, rising; None for every item
    scores: Tensor  # a pool's are on the host, and every item's on the device

    @property
    def concept(self) -> Concept:
        return self.fitted.concept


class Learner:
    def __init__(self, space: Space, settings: Settings) -> None:
        self.space, self.settings, self.view = space, settings, space.view(settings)
        self.default = settings.strategy == "default"
        self.regions = space.regions if self.default else None
        self.kernel = replace(self.view.kernel, gamma=settings.gamma or self.view.kernel.gamma)
        self.training = Training(self.view, self.kernel)
        self.start = self.training.gram.new_zeros(0)
        self.neighbours: dict[int, np.ndarray] = {}
        self.surroundings: dict[int, np.ndarray] = {}  # longer lists of neighbours
        self.table = Pool(self.view) if self._uses_pool() else Exact(self.view)

    @contextmanager
    def in_round(self) -> Iterator[None]:
        """With a pool, torch gets one thread. Its products are small, and idle threads slow the scan."""
        threads = torch.get_num_threads()
        if threads == 1 or not (self.default and isinstance(self.table, Pool) and self.view.is_indexed):
            yield
            return
        try:
            use_threads(1)
            yield
        finally:
            use_threads(threads)

    def learn(self, rows: np.ndarray, relevant: np.ndarray, text: str | None = None) -> Scored:
        """Score after these labels. There is at least one, or else a text and a guide that reads it."""
        fitted = self.fit(rows, relevant)
        if self.space.guide and (text is not None or relevant.any()):
            fitted = self._guided(fitted, self.space.guide, text, rows, relevant)
        concept = fitted.concept
        if concept.guidance and not relevant.any() and isinstance(self.table, Pool):
            pool = self._guides_pool(concept.guidance, len(rows))
            outputs = torch.zeros(len(pool))
        elif isinstance(self.table, Exact):
            pool, outputs = None, self.table.outputs(self.training, concept)
        elif self.default:
            pool, outputs = self._score_bounded_pool(self.table, fitted, rows)
        else:
            pool = self._papers_pool(rows[relevant])
            outputs = self.table.outputs(pool, self.training, concept)
        return Scored(fitted, pool, self._scores(concept, outputs, pool))

    def score_all(self, fitted: Fitted) -> Scored:
        return Scored(
            fitted, None, self._scores(fitted.concept, self.space.vectors.map(fitted.concept.outputs))
        )

    def estimate_all(self, pooled: Scored) -> np.ndarray:
        """Every item's score, roughly, from the codes. That of the pool and of the best items is exact."""
        concept, sample = pooled.concept, self.view.sample_rows
        hints = [self.view.sign_hash.sums(self._direction(concept))]
        hints += [concept.guidance.guide.estimates(concept.guidance.model)] if concept.guidance else []
        known = np.column_stack([np.ones(len(sample)), *(x[sample] for x in hints)])
        bias, *weights = np.linalg.lstsq(known, self.score_some(concept, sample).cpu().numpy())[0].tolist()
        scores = np.sum([x * weight for x, weight in zip(hints, weights, strict=True)], 0) + bias
        best = highest_first(scores, REFINED)
        best.sort()
        scores[best], scores[pooled.rows] = (
            self.score_some(concept, best).cpu().numpy(),
            pooled.scores.numpy(),
        )
        return scores

    def score_some(self, concept: Concept, rows: np.ndarray) -> Tensor:
        vectors = self.space.vectors
        blocks = np.split(rows, range(vectors.block, len(rows), vectors.block))
        return self._scores(concept, torch.cat([concept.outputs(vectors.take(x)) for x in blocks]), rows)

    def fit(self, rows: np.ndarray, relevant: np.ndarray) -> Fitted:
        landmarks = self.view.landmarks if self.default else rows[:0]
        unlabelled, first = absent(landmarks, rows), len(landmarks)
        if len(rows) > MOST_LABELS:
            kept = self._most_telling(rows, relevant)
            rows, relevant = rows[kept], relevant[kept]
        kept_start = self.training.become(np.append(landmarks, rows))
        gram, points, main = self.training.gram, self.training.points, self.training.main
        prevalence, weights = None, np.append(np.zeros(first), np.ones(len(rows)))
        if self.default and relevant.any():
            prevalence = Prevalence.judge(gram.numpy(), relevant, ~absent(rows, landmarks), len(self.space))
            weights[:first] = prevalence.landmark_weight * unlabelled
        positive = np.append(np.zeros(first, bool), relevant)
        device, start = points.device, self.start[:kept_start]
        signs, costs = gram.new_tensor(positive * 2 - 1), gram.new_tensor(weights)
        for_, against = weights[positive].sum(), weights[~positive].sum()
        if not for_ or not against:  # with one class, likeness to it is all there is to rank by
            self.start = torch.zeros_like(signs)
            coefficients = signs * costs / (costs.sum() or 1)
            bias = -(gram @ coefficients)[costs > 0].min().item() / 2 if for_ else -1.0
            return Fitted(
                Concept(self.view.frame, self.kernel, points, moved(coefficients.float(), device), bias)
            )
        costs *= self.settings.cost or COSTS[self.settings.strategy]
        if prevalence:
            costs *= (against / for_) ** (BALANCE * signs)
            slope = prevalence.trend / self.view.main_axes[1]
            gram = torch.addmm(gram, main, main.T, alpha=slope)
        start = torch.nn.functional.pad(start, (0, len(signs) - len(start)))
        self.start, bias = fit_gram(gram, signs, costs, start, squared=self.default)
        by_regions = None
        if self.regions:
            regions = self.regions.take(self.training.rows)
            by_regions = fit_regions(regions, moved(signs, device), moved(costs, device))
        concept = Concept(
            self.view.frame, self.kernel, points, moved(self.start.float(), device), bias, by_regions
        )
        if not prevalence:
            return Fitted(concept)
        outputs = gram @ self.start + bias
        # The landmarks help to order the items, but only answers place the boundary: by their mean residual.
        residual = (self.start[first:].sum() / costs[first:].sum()).item() if prevalence.opposed else 0.0
        move = prevalence.move(outputs[:first].numpy(), residual)
        strain = 1 - (signs * (outputs + move))[first:].mean().item()
        calibration = Calibration.from_examples(
            outputs[:first].numpy() + move, len(rows), prevalence.picked, strain
        )
        if self.kernel.name == "linear":  # Its outputs do not fade with the distance from the answers.
            calibration = Calibration()
        move -= calibration.cut
        trend = moved((slope * self.start @ main).float(), device) if main.shape[1] else None
        concept = replace(concept, bias=bias + move, trend=trend)
        return Fitted(concept, prevalence, outputs[:first].numpy() + move, calibration, strain)

    def _most_telling(self, rows: np.ndarray, relevant: np.ndarray) -> np.ndarray:
        """An even spread of each class, and the labels that an SVM fitted to those explains worst."""
        classes = np.flatnonzero(relevant), np.flatnonzero(~relevant)
        spread = np.sort(np.concatenate([x[:: 1 + len(x) * 4 // MOST_LABELS] for x in classes]))
        concept = self.fit(rows[spread], relevant[spread]).concept
        margins = concept.outputs(self.space.vectors.take(rows)).cpu().numpy() * (relevant * 2 - 1)
        margins[spread] = -np.inf
        return np.sort(margins.argsort(kind="stable")[:MOST_LABELS])

    def _guided(
        self, fitted: Fitted, guide: Guide, text: str | None, rows: np.ndarray, relevant: np.ndarray
    ) -> Fitted:
        guidance, landmarks = Guidance.fit(guide, text, rows, relevant), self.view.landmarks
        own_cut = fitted.calibration.cut
        outputs = np.zeros(len(landmarks)) if fitted.typical is None else fitted.typical + own_cut
        typical = guidance.blend(torch.from_numpy(outputs), landmarks).numpy()
        prevalence, move = fitted.prevalence or UNJUDGED, 0.0
        if text is None:
            move = prevalence.move(typical, 0.0)
            calibration = Calibration.from_examples(
                typical + move, len(rows), prevalence.picked, fitted.strain
            )
        else:
            calibration = Calibration.from_words(typical, len(rows))
        move -= calibration.cut
        guidance = guidance._replace(offset=guidance.svm_share * own_cut + move)
        concept = replace(fitted.concept, guidance=guidance)
        return Fitted(concept, fitted.prevalence, typical + move, calibration)

    def _scores(self, concept: Concept, scores: Tensor, rows: np.ndarray | None = None) -> Tensor:
        """Of these rows or of all, from the SVM's."""
        if concept.regions is not None and self.regions is not None:
            scores = concept.regions.blend(
                scores, self.regions, np.arange(len(scores)) if rows is None else rows
            )
        return concept.guidance.blend(scores, rows) if concept.guidance else scores

    def _uses_pool(self) -> bool:
        if not self.default:
            return self.settings.strategy == "paper"
        if self.settings.pool is not None:
            return self.settings.pool
        vectors = self.space.vectors
        if len(vectors) <= 4 * self.settings.pool_size:
            return False
        on_device = len(vectors) * (vectors.dimensions + ROOM)
        # Regions are often on the host, and a guide's codes nearly always, where no GPU speeds them up.
        on_host = len(vectors) * self.regions.vectors.dimensions if self.regions else 0
        on_host += self.space.guide.saved_by_pool if self.space.guide else 0
        is_quick = on_device / QUICK[vectors.device.type] + on_host / QUICK["cpu"] <= 1
        return not is_quick or 4 * on_device > budget(vectors.device)

    def _guides_pool(self, guidance: Guidance, labels: int) -> np.ndarray:
        return guidance.guide.best(guidance.model, self.settings.pool_size // 2 + labels)

    def _direction(self, concept: Concept) -> Tensor:
        """The SVM's linear part, as weights of the hash's projections."""
        linear = concept.coefficients @ concept.points
        if concept.trend is not None:
            linear[-len(concept.trend) :].add_(concept.trend, alpha=1 / self.view.slope)
        return self.view.decoder @ linear

    def _papers_pool(self, positives: np.ndarray) -> np.ndarray:
        """The union of the positives' E2LSH neighbours."""
        if new := [row for row in positives.tolist() if row not in self.neighbours]:
            index = self.view.e2lsh(self.settings)
            found = index.search(self.view.points[new], self.settings.neighbours + 1)  # and itself
            self.neighbours |= {row: near.ids.cpu().numpy() for row, near in zip(new, found, strict=True)}
        return _union([positives, *(self.neighbours[row] for row in positives.tolist())])

    def _score_bounded_pool(
        self, table: Pool, fitted: Fitted, labelled: np.ndarray
    ) -> tuple[np.ndarray, Tensor]:
        """Three sources, so that neither distant positives nor the boundary of a common class is missed.

        The codes that best fit the SVM's linear part; the neighbours of the latest positives, where
        the kernel adds most to that part; and a sample of the whole collection.
        """
        concept, view, size, rows = fitted.concept, self.view, self.settings.pool_size, self.training.rows
        anchors = rows[(concept.coefficients > 0).cpu().numpy()][-ANCHORS:].tolist()
        new = [row for row in anchors if row not in self.neighbours]
        queries = view.sign_hash.project(view.vectors.take(np.array(new, np.int64)))
        taken = max(0, len(labelled) - size // 4)  # labelled items must not crowd out the others
        counts = [size * 5 // 8 + taken] + [max(1, size // 4 // ANCHORS)] * len(new)
        best, *near = view.sign_hash.best(
            torch.cat([self._direction(concept)[None], queries]), counts, graded=1
        )
        self.neighbours |= zip(new, near, strict=True)
        if concept.guidance:
            best = np.append(best, self._guides_pool(concept.guidance, len(labelled)))
        is_common = fitted.prevalence and fitted.prevalence.commonness > 0.5
        sample = view.sample_rows[: size // 2 if is_common else size // 8]
        pool = _union([best, sample, *(self.neighbours[row] for row in anchors)])
        outputs = table.outputs(pool, self.training, concept)
        top = pool[outputs.topk(min(size // 8, len(pool))).indices.numpy()]
        missed = top[absent(top, best) & absent(top, rows)]
        if len(missed) < MISSED * len(top):
            return pool, outputs
        # The linear part is a poor guide to this category, so look around the best items that it missed.
        # Chosen by a hash, most are those of the last round, whose neighbours and kernel values are at hand.
        seeds = missed[(missed * 2654435761 % 2**32).argsort()[:SEEDS]].tolist()
        if new := [row for row in seeds if row not in self.surroundings]:
            queries = view.sign_hash.project(view.vectors.take(np.array(new)))
            self.surroundings |= zip(
                new, view.sign_hash.best(queries, [size // SEEDS] * len(new)), strict=True
            )
        pool = _union([pool, *(self.surroundings[row] for row in seeds)])
        return pool, table.outputs(pool, self.training, concept)


def _union(parts: list[np.ndarray]) -> np.ndarray:
    rows = np.sort(np.concatenate(parts))  # several times quicker than np.unique
    return rows[np.diff(rows, prepend=-1) > 0]
