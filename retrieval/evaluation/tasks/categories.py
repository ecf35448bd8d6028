"""The category table for each class: who enters it, where the box is (CorLoc), and how a column ranks."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from retrieval.common.ranks import in_shares
from retrieval.data.dataset import Boxes, Dataset
from retrieval.evaluation.metrics import score_hamming
from retrieval.models.detection.instances import ious
from retrieval.models.encoding import Encoding, entered

BOX_IOU = 0.5


def score_categories(
    query: Encoding,
    database: Encoding,
    query_set: Dataset,
    database_set: Dataset,
    thresholds: np.ndarray,
    classes: Sequence[str],
) -> dict[str, Any]:
    """Figures for the model's `classes` that the data also has, over all of them and for each.

    Entry and boxes are measured on the queries. A figure with nothing to average over is None.
    """
    known = set(query_set.classes)
    columns = [column for column, name in enumerate(classes) if name in known]
    names = [classes[column] for column in columns]
    query_set, database_set = query_set.with_classes(names), database_set.with_classes(names)
    query_in, database_in = (
        entered(side.probabilities, thresholds)[:, columns] for side in (query, database)
    )

    boxed, clear, located = box_masks(query.boxes[:, columns], query_set.boxes)
    counted = clear | ~boxed  # a class whose every object is difficult is neither a hit nor a miss
    true, chosen = query_set.labels & counted, query_in & counted
    ratios = {
        "entry_recall": (chosen & true, true),
        "entry_precision": (chosen & true, chosen),
        "box_accuracy": (located & clear, clear),
        "box_accuracy_with_difficult": (located, boxed),
    }

    def figures(place: int) -> dict[str, Any]:
        column = columns[place]
        holds, codes = query_set.labels[:, place], query.category_codes[:, column]
        database_side = (
            database.category_codes[:, column],
            database_set.labels[:, place],
            database_in[:, place],
        )
        return {
            "queries": int(holds.sum()),
            "column_size": int(database_in[:, place].sum()),
            "seen": _column_map(codes[holds], *database_side),
            "unseen": _column_map(codes[holds], codes, holds, query_in[:, place], np.flatnonzero(holds)),
            **{key: _ratio(part[:, place], whole[:, place]) for key, (part, whole) in ratios.items()},
        }

    shares = in_shares(lambda places: list(map(figures, range(len(names))[places])), len(names))
    per_class = dict(zip(names, chain(*shares), strict=True))
    means = {
        protocol: {
            key: _mean([row[protocol][key] for row in per_class.values()]) for key in ("map", "map_in_column")
        }
        for protocol in ("seen", "unseen")
    }
    return {**means, **{key: _ratio(*masks) for key, masks in ratios.items()}, "per_class": per_class}


def _column_map(
    queries: np.ndarray,
    codes: np.ndarray,
    holds: np.ndarray,
    in_column: np.ndarray,
    themselves: np.ndarray | None = None,
) -> dict[str, float | None]:
    """The mAP of one column, for the queries that hold its class.

    `map` divides by every item that holds the class, so one that missed the column is never retrieved.
    `map_in_column` divides by those that entered it.
    """
    wanted = int(holds.sum()) - (themselves is not None)
    if not queries.size or wanted < 1:
        return {"map": None, "map_in_column": None}
    left_out = None if themselves is None else np.where(in_column, np.cumsum(in_column) - 1, -1)[themselves]
    labels = np.ones((len(queries), 1), bool), holds[in_column, None]
    scores = score_hamming(queries, codes[in_column], *labels, cutoffs=(), left_out=left_out)
    return {
        "map": float(np.nansum(scores.each() * scores.relevant) / wanted / len(queries)),
        "map_in_column": scores.map if scores.relevant.any() else None,
    }


def box_masks(predicted: np.ndarray, truth: Boxes | None) -> np.ndarray:
    """Three (images, classes) masks: has a true box; has one that is not difficult; `predicted` is on one."""
    masks = np.zeros((3, *predicted.shape[:2]), bool)
    if truth is not None:
        overlaps = ious(predicted[truth.image, truth.label], truth.corners)
        chosen = (np.ones(len(truth), bool), ~truth.difficult, overlaps >= BOX_IOU)
        for mask, objects in zip(masks, chosen, strict=True):
            mask[truth.image[objects], truth.label[objects]] = True
    return masks


def _ratio(part: np.ndarray, whole: np.ndarray) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
