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
PICKED = 0.7
WORDS_DEPTH, WORDS_HALF_WAY = 0.28, 3


class Calibration(NamedTuple):
    """A score is an output less the `cut`, and a score of zero has the chance `threshold`."""

    cut: float = 0.0
    threshold: float = 0.5

    @classmethod
    def from_examples(cls, typical: np.ndarray, labels: int, picked: float) -> "Calibration":
        """`typical` has the outputs for a fair sample of the items. `picked` examples show more looks."""
        doubt = HALF_WAY / (HALF_WAY + labels) * (1 - PICKED * picked)
        depth, at_cut = (np.interp(doubt, (0, 1), ends) for ends in (DEPTHS, LOGITS))
        return cls(float(depth * _irrelevant(typical)), float(expit(at_cut)))

    @classmethod
    def from_words(cls, typical: np.ndarray, labels: int) -> "Calibration":
        """With no labels, the chances and the threshold are the words' own."""
        ends = WORDS_DEPTH * _irrelevant(typical), logit(FOUND) / LOGITS_PER_MARGIN
        return cls(float(np.interp(WORDS_HALF_WAY / (WORDS_HALF_WAY + labels), (0, 1), ends)), FOUND)

    def chances(self, scores: np.ndarray) -> np.ndarray:
        return expit(LOGITS_PER_MARGIN * scores + float(logit(self.threshold)))


def _irrelevant(outputs: np.ndarray) -> float:
    """The typical output below the boundary, which is much the same however many lie above it."""
    below = outputs[outputs < 0]
    return float(np.median(below)) if len(below) else 0.0
