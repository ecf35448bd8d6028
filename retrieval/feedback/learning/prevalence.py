"""How common the category is, judged from the answers, and all that the default strategy does by that.

A rare category is learned best against the rest of the collection, from questions near its positives. A
common one is a good part of that rest, has many looks, and lies along the collection's main axes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from retrieval.feedback.learning.chance import median

EVEN_DEPTH = 3.7  # standard deviations from the typical item up to the boundary, at a commonness of a half
UNKNOWN = 0.2  # the logit of the commonness while every answer is yes
LEAST_DEPTHS = 0.4, 1.0  # shares of the positives' own height: for answers, and for picked examples
PICKED_FROM = 9  # so many positives before the first no are as likely picked by the user as asked about
MOST_LABELS = 256
# For the rarest and the commonest category. Between them they change by a constant factor.
LANDMARK_WEIGHTS, SHORTLISTS, DIVERSITIES = (0.18, 0.005), (3.3, 30.0), (0.7, 1.3)
# The same in a large collection, where the boundary of a rare category has look-alikes enough to ask about.
LARGE, LARGE_WEIGHTS, LARGE_SHORTLISTS = 200_000, (0.08, 0.005), (7.0, 30.0)
UNOPPOSED_WEIGHT = 0.0033  # of a landmark while every answer is yes, so that the boundary can grow
TREND = 0.2  # the weight of the linear kernel on the main axes, for the commonest category
TOUR_SHARE, TOUR_FROM = 0.6, 0.6  # of the questions at most, and the commonness at which it is half of that
TOUR_YIELD, TOUR_PRIOR, TOUR_LENGTH = 0.3, 4, 10  # a share of yes, held as firmly as so many answers; answers
RECENT = 5  # answers
OUTWARD = -0.15, 0.15, 0.6  # of the way down to the typical item: after a run of no, usually, and after yes


@dataclass(frozen=True)
class Prevalence:
    commonness: float  # near 0 for one item in a thousand, and near 1 from one in five
    opposed: bool  # whether any answer is no
    toured: int  # landmarks that have a label, which are a fair sample of the collection
    found: int  # relevant ones among those
    recent: float  # the share of yes among the latest answers
    picked: float  # how far the positives are examples of all its looks, from 0 to 1
    least_depth: float  # of the typical item below the boundary, in standard deviations
    is_large: bool = False  # the collection

    @classmethod
    def judge(
        cls, gram: np.ndarray, relevant: np.ndarray, is_landmark: np.ndarray, items: int
    ) -> "Prevalence":
        """From the Gram matrix of the landmarks and then the labelled items, of which some are landmarks too.

        A model of the labels alone scores the landmarks. The deeper they lie below its boundary, the rarer.
        """
        first, logit, opposed = len(gram) - len(relevant), UNKNOWN, not relevant.all()
        leading = np.append(relevant, False).argmin()
        picked = float(expit((leading - PICKED_FROM) / 2) * np.sqrt(leading / relevant.sum()))
        height = _height_of_positives(gram, first, first + np.flatnonzero(relevant))
        least = height * float(np.interp(picked, (0, 1), LEAST_DEPTHS))
        if opposed:
            classes = np.flatnonzero(relevant), np.flatnonzero(~relevant)
            some = np.concatenate([x[:: 1 + 2 * len(x) // MOST_LABELS] for x in classes])
            columns = gram[:, first + some]
            scores = _ridge(columns[first + some], relevant[some] * 2.0 - 1, columns[:first])
            logit = 3 * (1 - max(least, _depth(0.0, scores)) / EVEN_DEPTH)
        found = int(relevant[is_landmark].sum())
        recent = relevant[-RECENT:].mean() if len(relevant) > RECENT else 0.5
        commonness, toured = float(expit(logit + found)), int(is_landmark.sum())
        return cls(commonness, opposed, toured, found, float(recent), picked, least, items >= LARGE)

    @property
    def landmark_weight(self) -> float:
        """That of each landmark as a negative, where an answer has 1."""
        weights = LARGE_WEIGHTS if self.is_large else LANDMARK_WEIGHTS
        return self._between(weights) if self.opposed else UNOPPOSED_WEIGHT

    @property
    def trend(self) -> float:
        return TREND * self.commonness

    @property
    def shortlist(self) -> float:
        """Candidates for each place in a batch of questions."""
        return self._between(LARGE_SHORTLISTS if self.is_large else SHORTLISTS)

    @property
    def diversity(self) -> float:
        """The uncertainty, in margins, given up to avoid a copy of an item already in the batch."""
        return self._between(DIVERSITIES)

    @property
    def tour_share(self) -> float:
        """Of the questions, those about landmarks. They find looks that no positive so far resembles."""
        rate = (self.found + TOUR_YIELD * TOUR_PRIOR) / (self.toured + TOUR_PRIOR)
        promise = expit(10 * (self.commonness - TOUR_FROM)) * min(1.0, rate / TOUR_YIELD) ** 2
        return TOUR_SHARE * float(promise) / (1 + (self.toured / TOUR_LENGTH) ** 4)

    @property
    def outward(self) -> float:
        """Where to ask, from 0 at the boundary to 1 at the typical item. A run of yes shows it too tight."""
        inward, usual, outward = OUTWARD
        if self.is_large:
            inward, usual = inward * self.commonness, usual * self.commonness
        return usual + (outward - usual) * self.recent**3 + (inward - usual) * (1 - self.recent) ** 3

    def move(self, outputs: np.ndarray, by_answers: float) -> float:
        """What to add to a model with these outputs for the landmarks: what the answers ask, if likely."""
        return min(by_answers, -float(median(outputs) + self.least_depth * outputs.std()))

    def _between(self, ends: tuple[float, float]) -> float:
        return ends[0] ** (1 - self.commonness) * ends[1] ** self.commonness


UNJUDGED = Prevalence(0.5, False, 0, 0, 0.5, 0.0, 0.0)  # with words alone to go by


def _depth(level: float, scores: np.ndarray) -> float:
    return float((level - median(scores)) / max(scores.std(), 1e-6))


def _height_of_positives(gram: np.ndarray, landmarks: int, positives: np.ndarray) -> float:
    """How far they stand out from the landmarks in likeness to the other positives.

    Examples that the user picked, and a few easy negatives, leave the boundary open. This bounds it.
    """
    if len(positives) < 2:
        return 0.0
    sums, usual = gram[positives].sum(0), gram[:landmarks].mean(0)
    held_out = (sums - gram.diagonal())[positives] / (len(positives) - 1) - usual[positives]
    return _depth(held_out.mean(), (sums / len(positives) - usual)[:landmarks])


def _ridge(gram: np.ndarray, targets: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Kernel ridge regression with a free bias, at items with these kernel values."""
    # In torch, as the threads of NumPy's BLAS would spin on through the scan that follows.
    ridged = torch.from_numpy(gram + np.eye(len(gram)) * (gram.diagonal().mean() or 1))
    sides = torch.from_numpy(np.stack([targets, np.ones_like(targets)], 1))
    solved, balance = torch.linalg.solve_ex(ridged, sides).result.numpy().T
    bias = solved.sum() / balance.sum()
    return np.vecdot(others, solved - bias * balance) + bias
