"""A taught search as a class: its chance in every image of a collection."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import expit

from retrieval.collection.view import View
from retrieval.errors import InputError
from retrieval.feedback.guide import LOGITS_PER_MARGIN
from retrieval.feedback.word_guide import WordGuide
from retrieval.search.searcher import Taught

if TYPE_CHECKING:
    from retrieval.feedback.search import FeedbackSearch

SUREST = 0.999  # of a prediction, so that it is never taken for the user's own answer


def taught_class(name: str, search: "FeedbackSearch", own: View, target: View) -> Taught:
    """`own` is the snapshot that it was taught in. Its labels hold there alone, as ids differ elsewhere."""
    if not search.has_a_lead:
        raise InputError(f"The search {name!r} has no relevant image yet, so it cannot serve as a class.")
    if own.state.model_identity != target.state.model_identity:
        raise InputError(
            f"The search {name!r} was taught in {own.folder}, whose model is not that of {target.folder}. "
            "Run `index --rebuild --model` on one of them."
        )
    concept, scores = search.concept(), np.zeros(len(target.ids), np.float32)
    if own.holds_the_same(target) and own.folder == target.folder:
        scores[target.live] = search.scores()
    elif target.count:
        scores = concept.score(target.encoding.embeddings)
        if concept.guidance:
            guide = WordGuide(target.searcher.words, np.arange(len(scores)))
            scores = concept.guidance._replace(guide=guide).blend(torch.from_numpy(scores), None).numpy()
    chances = expit(LOGITS_PER_MARGIN * scores).clip(1e-30, SUREST).astype(np.float32)
    chances[(scores > 0) & (chances <= 0.5)] = np.nextafter(np.float32(0.5), np.float32(1))
    if own.folder.samefile(target.folder):
        rows = target.rows_of(list(labels := search.labels))
        chances[rows[rows >= 0]] = np.array(list(labels.values()), bool)[rows >= 0]
    return Taught(name, chances, concept.guidance.model if concept.guidance and target.count else None)
