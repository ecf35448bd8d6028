"""Every figure of an evaluation, as a pure function of encodings and labels. No torch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from retrieval.data.dataset import Dataset
from retrieval.evaluation.metrics import CUTOFFS, Scores
from retrieval.evaluation.protocols import Protocols
from retrieval.evaluation.tasks.categories import score_categories
from retrieval.models.encoding import Encoding

Similarity = Callable[[Encoding, np.ndarray], np.ndarray]
"""From some queries and the items' ranking codes to (queries, items) scores, as `Model.similarity`."""


def score_encodings(
    query: Encoding,
    database: Encoding,
    query_set: Dataset,
    database_set: Dataset,
    thresholds: np.ndarray,
    similarity: Similarity,
    classes: Sequence[str] | None = None,
    cutoffs: Sequence[int] = CUTOFFS,
) -> dict[str, Any]:
    """The figures of metrics.json. `classes` are the model's, where they differ from the datasets'."""
    protocols = Protocols(query_set.labels, database_set.labels, cutoffs)
    by_default = protocols.similarity(
        lambda rows, items: similarity(query[rows], items), query.ranking_codes, database.ranking_codes
    )
    classes = query_set.classes if classes is None else classes
    return {
        **score_codes(protocols, query.codes_by_bits, database.codes_by_bits),
        "default_ranking": _summaries(by_default),
        "categories": score_categories(query, database, query_set, database_set, thresholds, classes),
    }


def score_codes(
    protocols: Protocols, query_codes: Mapping[int, np.ndarray], database_codes: Mapping[int, np.ndarray]
) -> dict[str, Any]:
    """The Hamming figures of packed codes, which are keyed by their length."""
    hamming = {
        str(bits): _summaries(protocols.hamming(query_codes[bits], database_codes[bits]))
        for bits in sorted(query_codes)
    }
    bits = max(query_codes)
    return {
        "hamming_map": hamming[str(bits)]["seen"]["map"],
        "bits": bits,
        "queries": len(protocols.query_labels),
        "database": len(protocols.database_labels),
        "hamming": hamming,
    }


def _summaries(by_protocol: dict[str, Scores]) -> dict[str, Any]:
    return {protocol: scores.summary() for protocol, scores in by_protocol.items()}
