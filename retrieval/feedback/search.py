"""Find any category in a collection of vectors from a few relevant and irrelevant examples."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retrieval.common.checks import positive_number, whole_number
from retrieval.common.files import expanded
from retrieval.errors import InputError
from retrieval.feedback.concept import Concept
from retrieval.feedback.learning.chance import Calibration
from retrieval.feedback.learning.learner import Learner
from retrieval.feedback.loop.audit import Estimate, draw_audit, estimate_count, strata_edges, with_rows_at
from retrieval.feedback.loop.journal import (
    Audit,
    Id,
    Journal,
    Label,
    Leads,
    Skip,
    Step,
    Stop,
    Words,
    latest_text,
    newest_first,
    read_journal,
    replay,
    revision_of,
    write_journal,
)
from retrieval.feedback.loop.state import State
from retrieval.feedback.loop.within import Within
from retrieval.feedback.settings import Settings
from retrieval.feedback.space import Space

Device = str | torch.device | None


class FeedbackSearch:
    """Relevance feedback on any (n, d) vectors, or on a `Space` shared with other searches.

    `options` are the fields of `Settings`. The model is fitted when a result is next asked for, so
    labelling and saving cost nothing. One search serves one thread at a time.

    >>> search = FeedbackSearch([[0.0, 0.1], [5.0, 5.0], [0.2, 0.0], [5.1, 4.8]], ids=[10, 20, 30, 40])
    >>> search.label({20: True, 10: False})
    >>> search.rank().tolist()
    [20, 40, 30, 10]
    """

    def __init__(
        self,
        vectors: Any,
        seed: int = 0,
        strategy: str = "default",
        *,
        ids: Any = None,
        regions: Any = None,
        device: Device = None,
        **options: Any,
    ) -> None:
        self.settings = Settings.of(seed=seed, strategy=strategy, **options)
        if isinstance(vectors, Space) and any(x is not None for x in (ids, regions, device)):
            raise InputError("A Space has its own ids, regions and device: pass them to it.")
        self.space = vectors if isinstance(vectors, Space) else Space(vectors, ids, regions, device)
        self._steps: list[Step] = []
        self._learner: Learner | None = None
        self._state: State | None = None
        self._audited: tuple[Audit, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.space)

    @property
    def labels(self) -> dict[Id, bool]:
        """Every answer by id, oldest first, with those for items that have since left the collection."""
        return replay(self._steps)[0]

    @property
    def skipped(self) -> set[Id]:
        return replay(self._steps)[1]

    @property
    def answered(self) -> list[Id]:
        """The ids that were ever labelled or skipped, the last to change first."""
        return newest_first(self._steps)

    @property
    def revision(self) -> str:
        """Changes with every step, and changes back when that is undone."""
        return revision_of(self._steps)

    @property
    def text(self) -> str | None:
        """The words that it started from, if any."""
        return latest_text(self._steps)

    @property
    def has_a_lead(self) -> bool:
        """Whether it has words or a relevant item to go by."""
        return self._now().has_a_lead

    @property
    def calibration(self) -> Calibration:
        """It has the `threshold`, which is the chance at a score of zero, and gives any scores' `chances`."""
        state = self._now()
        return state.quick.fitted.calibration if state.has_learned else Calibration()

    def describe(self, text: str) -> None:
        """Rank by these words as well as the labels, in place of earlier words. It is one step to undo."""
        if self.space.guide is None:
            raise InputError("These vectors cannot be searched by words. Teach in a collection that can.")
        self.space.guide.fit(
            text, np.empty(0, np.int64), np.empty(0, bool)
        )  # It refuses what it cannot read.
        if text != self.text:
            self._record(Words(text))

    def label(self, answers: Mapping[Any, Any]) -> None:
        """True for relevant, False for not, None to take a label away. One call is one step to undo."""
        if not isinstance(answers, Mapping):
            raise InputError("Labels map ids to True or False, as in label({17: True, 4: False}).")
        ids = self._ids(self.space.ids.rows(answers.keys())).tolist()
        if ids:
            self._record(
                Label([(item, _answer(item, x)) for item, x in zip(ids, answers.values(), strict=True)])
            )

    def skip(self, ids: Any, unlabel: bool = False) -> None:
        """Never suggest these items again. They are still ranked, and can still be labelled."""
        if len(rows := self.space.ids.rows(ids)):
            self._record(Skip(self._ids(rows).tolist(), unlabel))

    def start_from(self, ids: Any) -> None:
        """Suggest these items, in this order, until one is relevant."""
        self._record(Leads(self._ids(self.space.ids.rows(ids)).tolist()))

    def undo(self) -> bool:
        """Take back the last step, such as a call of `label`, `skip` or `audit`. False if there was none."""
        if not self._steps:
            return False
        self._steps.pop()
        self._state = None
        return True

    def add(self, vectors: Any, ids: Any = None, regions: Any = None) -> np.ndarray:
        """Take more items, and return their ids."""
        return self.space.add(vectors, ids, regions)

    def suggest(self, k: int = 5, among: np.ndarray | None = None) -> np.ndarray:
        """The ids whose labels would teach most: fewer than k only when no more are left.

        Here and below, `among` is a mask of the items, in their order, outside which none is given.
        """
        k, state = whole_number("k", k, least=0), self._now(among)
        leads = next((step.ids for step in reversed(self._steps) if isinstance(step, Leads)), None)
        if leads is None or state.has_a_lead:
            return self._ids(state.suggest(k))
        rows = self.space.ids.present(leads)
        rows = rows[(rows >= 0) & ~np.isin(rows, state.asked) & (among is None or among[rows])]
        return self._ids(np.array(list(dict.fromkeys([*rows[:k], *state.suggest(k)]))[:k], np.int64))

    def rank(
        self, k: int | None = None, within_pool: bool = False, among: np.ndarray | None = None
    ) -> np.ndarray:
        """The first k ids, or all: labelled positives, the unlabelled by score, then labelled negatives.

        `within_pool` stops at the end of the pool, as the paper does, and so may give fewer.
        """
        k = len(self) if k is None else whole_number("k", k, 0)
        return self._ids(self._now(among).rank(k, within_pool))

    def scores(self, ids: Any = None) -> np.ndarray:
        """The model's score for these ids, or for every item in order. Above zero is judged relevant."""
        state = self._taught()
        if ids is None:
            return state.complete.scores.cpu().numpy().copy()
        return state.learner.score_some(state.quick.concept, self.space.ids.rows(ids)).cpu().numpy()

    def chances(self, ids: Any = None) -> np.ndarray:
        """The model's chance that each of these ids is relevant, or each item, whatever its label."""
        return self.calibration.chances(self.scores(ids))

    def predicted(self, among: np.ndarray | None = None) -> np.ndarray:
        """The unlabelled ids that the model judges relevant, best first."""
        state = self._now()
        if not state.has_a_lead:
            return self._ids(state.positives)
        scores = self.scores()
        rows = np.setdiff1d(np.flatnonzero((scores > 0) & (among is None or among)), state.labelled)
        return self._ids(rows[(-scores[rows]).argsort(kind="stable")])

    def concept(self) -> Concept:
        """What has been learned, to save or to apply to other vectors."""
        return self._taught().quick.concept

    def audit(self, clicks: int = 200) -> np.ndarray:
        """Draw unlabelled ids at random for `estimate`. Label them in this order, as far as you care to."""
        clicks = whole_number("clicks", clicks, least=1)
        ranking = self._now().unlabelled_ranking()
        ranks = self._draw(len(ranking), clicks, len(self._steps))
        ids = self._ids(ranking[ranks])
        step = Audit(ids.tolist(), self.space.digest(), clicks, ranks.tolist())
        self._record(step)
        self._audited = step, ranking
        return ids

    def audit_left(self) -> list[Id] | None:
        """The latest audit's ids still to be answered; None if there is no audit of these items."""
        if not (audits := self._audits()):
            return None
        place, step = audits[-1]
        if any(isinstance(later, Stop) for later in self._steps[place:]):
            return []
        labels, skipped = replay(self._steps)
        return [item for item in step.ids if item not in labels and item not in skipped]

    def stop_audit(self) -> None:
        """Ask no more of the latest audit. Its answers stay, and are still a random sample."""
        if self.audit_left():
            self._record(Stop())

    def estimate(self, recall: float = 0.9, confidence: float = 0.9) -> Estimate:
        """How many items are relevant, and how far down the ranking a share `recall` of them lies."""
        if positive_number("recall", recall) > 1 or positive_number("confidence", confidence) >= 1:
            raise InputError(f"recall and confidence lie between 0 and 1, unlike {recall} and {confidence}.")
        state, latest = self._now(), self._best_audit()
        found = len(state.positives)
        if len(state.labelled) == len(self):
            return Estimate(found, found, found, found, found, 0, found)
        if latest is None:
            raise InputError(
                "These items have not been audited. Call audit() and label the ids that it gives."
            )
        place, step = latest
        if self._audited is None or self._audited[0] is not step:
            ranking = State(state.learner, self._steps[:place]).unlabelled_ranking()
            ranks = step.ranks or self._draw(len(ranking), step.clicks, place)
            self._audited = step, with_rows_at(ranking, self.space.ids.rows(step.ids), np.array(ranks))
        drawn_from = self._audited[1]
        edges = strata_edges(len(drawn_from), step.clicks)
        strata, answers, audited = np.full(len(self), -1), np.full(len(self), -1), np.zeros(len(self), bool)
        strata[drawn_from] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        answers[state.labelled], audited[self.space.ids.rows(step.ids)] = state.relevant, True
        if not (answers[audited] >= 0).any():
            raise InputError("No item of the audit has a label yet. Label the ids that audit() gave.")
        rows = state.reordered(drawn_from, edges)
        random = np.random.default_rng([self.settings.seed, 3])
        return estimate_count(
            edges, strata[rows], audited[rows], answers[rows], found, recall, confidence, random
        )

    def save(self, path: str | Path) -> None:
        """Write the settings and every step, but no vectors, as JSON: whole or not at all."""
        write_journal(
            expanded(path), Journal(self.space.vectors.dimensions, asdict(self.settings), self._steps)
        )

    @classmethod
    def load(
        cls, path: str | Path, vectors: Any, *, ids: Any = None, regions: Any = None, device: Device = None
    ) -> "FeedbackSearch":
        """Resume a search. With `ids`, the collection may have gained, lost or reordered items since."""
        journal = read_journal(expanded(path))
        dimensions, settings = journal.dimensions, Settings.of(**journal.settings)
        search = cls(vectors, ids=ids, regions=regions, device=device, **asdict(settings))
        search._steps = journal.steps
        # The ids of a Space are deliberate: its items may have been encoded anew, or all have left.
        if isinstance(vectors, Space):
            return search
        if dimensions != search.space.vectors.dimensions:
            raise InputError(f"{path} was taught on vectors of {dimensions} dimensions, unlike these.")
        if search.labels and (search.space.ids.present(search.labels) < 0).all():
            raise InputError(
                f"None of the items labelled in {path} is here. Pass the ids that it was taught with."
            )
        return search

    def _record(self, step: Step) -> None:
        self._steps.append(step)
        self._state = None

    def _now(self, among: np.ndarray | None = None) -> State:
        if self._learner is None or self._learner.view is not self.space.view(self.settings):
            self._learner, self._state = Learner(self.space, self.settings), None
        self._state = self._state or State(self._learner, self._steps)
        if among is None:
            return self._state
        if np.shape(among) != (len(self),) or np.asarray(among).dtype != bool:
            raise InputError(f"among must hold True or False for each of the {len(self):,} items.")
        return Within(self._state, self._steps, np.asarray(among))

    def _taught(self) -> State:
        if not self._now().has_learned:
            raise InputError("Nothing has been learned yet. Label an item first.")
        return self._now()

    def _draw(self, count: int, clicks: int, place: int) -> np.ndarray:
        """The ranks of an audit at this place among the steps, also of one that was saved without them."""
        return draw_audit(count, clicks, np.random.default_rng([self.settings.seed, 2, place]))

    def _audits(self) -> list[tuple[int, Audit]]:
        """Those of the present items, with their places among the steps."""
        audits = [(place, step) for place, step in enumerate(self._steps) if isinstance(step, Audit)]
        return [(place, step) for place, step in audits if step.collection == self.space.digest()]

    def _best_audit(self) -> tuple[int, Audit] | None:
        """An audit takes an earlier one's place once it has as many answers, or is finished."""
        (labels, skipped), best, most = replay(self._steps), None, 0
        for place, step in self._audits():
            answers = sum(item in labels for item in step.ids)
            if answers >= most or (answers and all(x in labels or x in skipped for x in step.ids)):
                best, most = (place, step), answers
        return best

    def _ids(self, rows: np.ndarray) -> np.ndarray:
        return self.space.ids.values[rows]


def _answer(item: Id, value: Any) -> bool | None:
    if value is not None and (np.ndim(value) or value not in (1, 0, -1)):
        raise InputError(f"The label of {item!r} must be True, False or None, not {value!r}.")
    return None if value is None else bool(value > 0)
