"""A simulated user, who answers a feedback search from known labels."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retrieval.common.checks import whole_number
from retrieval.common.precision import top_average_precision
from retrieval.errors import InputError
from retrieval.feedback.search import FeedbackSearch

CHECKPOINTS = (5, 10)  # rounds after which, as after the last, the whole collection is judged
JUDGED = ("whole_ap", "f1", "count")


@dataclass(frozen=True)
class Protocol:
    """The defaults are those of Gorisse, Cord and Precioso."""

    positives: int = 15
    negatives: int = 5
    rounds: int = 25
    batch: int = 5
    top: int = 500
    wrong: float = 0.0  # the chance that a click after the start is mistaken
    over_all: bool = (
        False  # AP is divided by all the relevant items, and not by as many as the top could hold
    )
    judged: bool = True  # whether the whole collection is scored at the checkpoints

    def __post_init__(self) -> None:
        for name, least in {"positives": 0, "negatives": 0, "rounds": 0, "batch": 1, "top": 1}.items():
            whole_number(name, getattr(self, name), least)
        if not isinstance(self.wrong, int | float) or not 0 <= self.wrong <= 1:
            raise InputError(f"wrong is a chance from 0 to 1, not {self.wrong!r}.")

    @property
    def checkpoints(self) -> list[int]:
        return sorted({min(x, self.rounds) for x in (*CHECKPOINTS, self.rounds) if self.judged})


def simulate(
    search: FeedbackSearch,
    truth: np.ndarray,
    protocol: Protocol,
    random: np.random.Generator,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, np.ndarray]:
    """Teach a new search whose ids are rows. Gives ap, unlabelled_ap and seconds, each (1 + rounds,).

    A round is: label, fit, suggest, rank the top. `ap` is that of the list shown, labelled
    positives first; `unlabelled_ap` leaves out all that was clicked, so clicks alone earn nothing.
    It also gives the figures of `judge`, with a value for each of the protocol's checkpoints.
    """
    asked = np.append(
        random.choice(np.flatnonzero(truth), protocol.positives, replace=False),
        random.choice(np.flatnonzero(~truth), protocol.negatives, replace=False),
    )
    answers, relevant, rounds = truth[asked], int(truth.sum()), []
    span = len(truth) if protocol.over_all else protocol.top
    judged = []
    for done in range(1 + protocol.rounds):
        start = clock()
        search.label(dict(zip(asked.tolist(), answers.tolist(), strict=True)))
        asked, shown = search.suggest(protocol.batch), search.rank(protocol.top, within_pool=True)
        seconds = clock() - start
        clicked = np.array([*search.labels], np.int64)
        longer = search.rank(protocol.top + len(clicked), within_pool=True)
        unlabelled, left = (
            longer[~np.isin(longer, clicked)][: protocol.top],
            relevant - int(truth[clicked].sum()),
        )
        ap = top_average_precision(truth[shown], relevant, span)
        rounds.append((ap, top_average_precision(truth[unlabelled], left, span), seconds))
        if done in protocol.checkpoints:
            judged.append(judge(search, truth))
        answers = truth[asked] ^ (random.random(len(asked)) < protocol.wrong)
    curves = [*np.array(rounds).T, *np.reshape(judged, (-1, len(JUDGED))).T]
    return dict(zip(("ap", "unlabelled_ap", "seconds", *JUDGED), curves, strict=True))


def judge(search: FeedbackSearch, truth: np.ndarray) -> tuple[float, float, float]:
    """The AP of the whole ranking; and the F1 of the taught class, and its size over the true size.

    The class is what an export labels: the items confirmed, and those predicted.
    """
    members = np.append([item for item, answer in search.labels.items() if answer], search.predicted())
    relevant, found = int(truth.sum()), truth[members.astype(np.int64)].sum()
    ap = top_average_precision(truth[search.rank()], relevant, len(truth))
    return ap, 2 * found / (len(members) + relevant), len(members) / relevant
