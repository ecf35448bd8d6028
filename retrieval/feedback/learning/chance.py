"""Where a model's outputs are cut so that about the right number pass, and the chance that each stands for.

Questions lie near the boundary, and so never reach the looks of a category that no answer has shown yet.
The true count therefore lies some way from the boundary toward the typical irrelevant item, and less far
as answers come. docs/feedback.md says how the constants were fitted.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from retrieval.models.words.codebook import FOUND

LOGITS_PER_MARGIN = 8.0
HALF_WAY = 25  # labels
# With very many labels, and with none: the share of that way, and the logit of the chance there.
DEPTHS, LOGITS = (0.08, 0.64), (-0.5, -2.7)
PICKED = 0.7  # the share of the doubt that picked examples remove
STRAINS, REACHES = (0.41, 0.505), (0.15, 1.15)  # in margins, and as factors of the depth
WORDS_DEPTH, WORDS_HALF_WAY = 0.28, 3


class Calibration(NamedTuple):
    """A score is an output less the `cut`, and a score of zero has the chance `threshold`."""

    cut: float = 0.0
    threshold: float = 0.5

    @classmethod
    def from_examples(cls, typical: np.ndarray, labels: int, picked: float, strain: float) -> "Calibration":
        """`typical` has the outputs for a fair sample of the items, and `strain` is the answers' mean loss.

        Few looks are left unseen where the examples were `picked`, or the answers are easily explained.
        """
        doubt = HALF_WAY / (HALF_WAY + labels) * (1 - PICKED * picked)
        depth, at_depth = (np.interp(doubt, (0, 1), ends) for ends in (DEPTHS, LOGITS))
        deepest = depth * _irrelevant(typical)
        cut = deepest * np.interp(strain, STRAINS, REACHES)
        return cls(float(cut), float(expit(at_depth + LOGITS_PER_MARGIN * (cut - deepest))))

    @classmethod
    def from_words(cls, typical: np.ndarray, labels: int) -> "Calibration":
        """With no labels, the chances and the threshold are the words' own."""
        ends = WORDS_DEPTH * _irrelevant(typical), logit(FOUND) / LOGITS_PER_MARGIN
        return cls(float(np.interp(WORDS_HALF_WAY / (WORDS_HALF_WAY + labels), (0, 1), ends)), FOUND)

    def chances(self, scores: np.ndarray) -> np.ndarray:
        return expit(LOGITS_PER_MARGIN * scores + float(logit(self.threshold)))


def median(values: np.ndarray) -> float:
    """Ten times as quick as NumPy's on the landmarks, which counts in a round."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _irrelevant(outputs: np.ndarray) -> float:
    """The typical output below the boundary, which is much the same however many lie above it."""
    below = outputs[outputs < 0]
    return median(below) if len(below) else 0.0
