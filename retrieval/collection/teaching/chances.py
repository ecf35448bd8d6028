"""A taught search as a class: its chance in every image of a collection."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from retrieval.collection.searchable import Searchable
from retrieval.errors import InputError
from retrieval.feedback.learning.chance import Calibration
from retrieval.feedback.learning.word_guide import WordGuide
from retrieval.search.classes import CONFIRMED, REJECTED, UNANSWERED, TaughtClass, WordClass

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

SUREST = 0.999  # of a prediction, so that the user's own answers come first
MOST_NAMING, LEAST_NEGATIVES = 64, 8  # of the latest answers of each kind, from which a name is chosen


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
    named = cache(partial(_detector_names, name, search.text, search.labels, own))
    threshold, located = search.calibration.threshold, locator(name, search, target)
    return TaughtClass(name, threshold, target.live, chances, answers, located, named)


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


def _detector_names(name: str, text: str | None, labels: dict[Any, bool], own: Searchable) -> list[str]:
    """The words that it started from, or else the name that best explains its answers."""
    from retrieval.models.detection.names import names_of_answers, names_of_text

    if not own.has_words:
        return []
    if text is not None:
        return names_of_text(text, own.codebook)
    rows, answers = own.rows_of(list(labels)), np.array(list(labels.values()), bool)
    yes, no = (rows[(rows >= 0) & (answers == x)][-MOST_NAMING:] for x in (True, False))
    if not len(yes):
        return []
    if (lacking := LEAST_NEGATIVES - len(no)) > 0:  # Most images are not relevant.
        others = np.setdiff1d(np.flatnonzero(own.live), rows)
        no = np.append(no, np.random.default_rng(0).choice(others, min(lacking, len(others)), replace=False))
    rows = np.concatenate([yes, no])
    logits = partial(own.searcher.words.logits, rows=rows)
    return names_of_answers(logits, np.arange(len(rows)) < len(yes), name, own.codebook)


def _chances(scores: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Rounding moves none across the threshold, so the class holds just the images that score above zero."""
    cut = calibration.threshold
    chances = np.interp(calibration.chances(scores.astype(float)), (0, cut, 1), (0, cut, SUREST))
    below, above = np.nextafter(np.float32(cut), np.array([0, 1], np.float32))
    return np.where(scores > 0, chances.clip(min=above), chances.clip(max=below)).astype(np.float32)
