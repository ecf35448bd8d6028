"""A taught search as a class: its chance in every image of a collection."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from retrieval.collection.searchable import Searchable
from retrieval.errors import InputError
from retrieval.feedback.chance import Calibration
from retrieval.feedback.word_guide import WordGuide
from retrieval.search.classes import CONFIRMED, REJECTED, UNANSWERED, TaughtClass, WordClass

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

SUREST = 0.999  # of a prediction, so that the user's own answers come first


def taught_class(name: str, search: "FeedbackSearch", own: Searchable, target: Searchable) -> TaughtClass:
    """`own` is the snapshot that it was taught in. Its labels hold there alone, as ids differ elsewhere."""
    if own.state.model_identity != target.state.model_identity:
        raise InputError(
            f"The search {name!r} was taught in {own.folder}, whose model is not that of {target.folder}. "
            "Run `index --rebuild --model` on one of them."
        )
    scores = np.full(len(target.ids), -np.inf, np.float32)
    if search.has_a_lead and own.holds_the_same(target) and own.folder == target.folder:
        scores[target.live] = search.scores()
    elif search.has_a_lead:
        scores = (concept := search.concept()).score(target.encoding.embeddings)
        if concept.guidance:
            guide = WordGuide(target.searcher.words, np.arange(len(scores)))
            scores = concept.guidance._replace(guide=guide).blend(torch.from_numpy(scores), None).numpy()
    answers = np.full(len(scores), UNANSWERED, np.int8)
    if own.folder.samefile(target.folder):
        rows = target.rows_of(list(labels := search.labels))
        answers[rows[rows >= 0]] = np.where(list(labels.values()), CONFIRMED, REJECTED)[rows >= 0]
    chances = np.where(answers == UNANSWERED, _chances(scores, search.calibration), answers)
    return TaughtClass(
        name, search.calibration.threshold, target.live, chances, answers, locator(name, search, target)
    )


def chances_of(search: "FeedbackSearch", ids: list[int]) -> np.ndarray:
    """The same for a few of its own images, without scoring the rest."""
    scores, labels = (
        search.scores(ids) if ids and search.has_a_lead else np.full(len(ids), -np.inf),
        search.labels,
    )
    chances = _chances(scores, search.calibration).tolist()
    return np.array([labels.get(n, chance) for n, chance in zip(ids, chances, strict=True)], float)


def locator(name: str, search: "FeedbackSearch", target: Searchable) -> WordClass | None:
    """Only word codes can say where the thing taught is. A trained class's box would show another."""
    guidance = search.concept().guidance if search.has_a_lead else None
    return target.searcher.word_class(name, guidance.model) if guidance else None


def _chances(scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Rounding moves none across the threshold, so the class holds just the images that score above zero."""
    cut = calibration.threshold
    chances = np.interp(calibration.chances(scores.astype(float)), (0, cut, 1), (0, cut, SUREST))
    below, above = np.nextafter(np.float32(cut), np.array([0, 1], np.float32))
    return np.where(scores > 0, chances.clip(min=above), chances.clip(max=below)).astype(np.float32)
