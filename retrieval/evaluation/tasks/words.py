"""The words task: class names and captions as queries, beside whole-image search on the same network.

We search the codes that a collection stores. The baseline keeps its vectors in full precision, and has the
same centred texts. For two objects it adds their standardised cosines.
"""

from typing import Any

import numpy as np
from omegaconf import DictConfig

from retrieval.common.checks import whole_number
from retrieval.data.captions import read_captions
from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.images import read_header
from retrieval.data.splits import Splits
from retrieval.errors import InputError
from retrieval.evaluation.metrics import score_similarity
from retrieval.evaluation.report.page import print_table
from retrieval.evaluation.tasks.categories import box_masks
from retrieval.evaluation.tasks.chances import chance_figures, false_alarms, print_chances
from retrieval.evaluation.tasks.feedback_data import chosen
from retrieval.evaluation.tasks.hashing import load_model
from retrieval.models.stored import WORDS_MODEL
from retrieval.models.vectors import unit
from retrieval.models.words.codebook import Term
from retrieval.search.words import WordIndex

SMALL = 0.02  # of the frame
METHODS = "regions", "whole_image"
_TITLES = {
    "map": "mean AP",
    "small_map": "on small objects",
    "pairs_map": "on two objects",
    "box_accuracy": "boxes right",
    **{f"recall_at_{k}": f"Recall@{k}" for k in (1, 5, 10)},
}


def evaluate_words(cfg: DictConfig, splits: Splits | None) -> dict[str, Any]:
    from retrieval.models.pipeline.pooled_features import pooled_by

    task = cfg.task
    if splits is None:
        captions = list(read_captions(str(task.captions)).items())[whole_number("task.skip", task.skip, 0) :]
        paths, texts = [path for path, _ in captions], [text for _, some in captions for text in some]
    else:
        dataset = chosen_images(splits, task)
        paths, texts = list(dataset.paths), dataset.classes
    if not texts:
        raise InputError("There is nothing to search for. See task.least, task.classes and task.skip.")
    model = load_model(cfg, WORDS_MODEL)
    if model.codebook is None:
        raise InputError(
            f"Model {model.name} cannot be searched by words. Train with model/backbone=siglip2."
        )
    terms = model.codebook.terms(texts)
    codes = model.encode(paths, cache=cfg.cache, progress=True, regions=True).words
    assert codes is not None
    index, whole = WordIndex(codes, model.codebook), unit(pooled_by(model.network.backbone, paths))
    scores = (
        np.array([index.logits(term) for term in terms]),
        unit(np.array([x.whole for x in terms])) @ whole.T,
    )
    if splits is None:
        owners = np.repeat(np.arange(len(paths)), [len(some) for _, some in captions])
        figures = {name: _recalls(values, owners) for name, values in zip(METHODS, scores, strict=True)}
    else:
        figures = _class_figures(
            dataset, scores, index, terms, whole_number("task.least_pair", task.least_pair, 1), task.least
        )
        figures["chances"] |= false_alarms(index, dataset.classes)
    print(f"{model.name}: {len(texts):,} texts on {len(paths):,} images")
    shown = [key for key in _TITLES if figures[METHODS[0]].get(key) is not None]
    rows = {name.replace("_", " "): [figures[name][key] for key in shown] for name in METHODS}
    print_table(["Search", *(_TITLES[key] for key in shown)], rows)
    if "chances" in figures:
        print_chances(figures["chances"])
    counts = {"images": len(paths), "texts": len(texts)}
    return {"source": model.name, "fingerprint": model.fingerprint, **counts, **figures}


def chosen_images(splits: Splits, task: DictConfig) -> Dataset:
    if task.images not in ("query", "all"):
        raise InputError(f"task.images must be query or all, not {task.images!r}.")
    dataset = (
        splits.query if task.images == "query" else concatenate([splits.query, splits.train, splits.database])
    )
    names = dataset.classes if task.classes is None else chosen("classes", task.classes, dataset.classes)
    least = whole_number("task.least", task.least, 1)
    counts = dict(zip(dataset.classes, dataset.labels.sum(0), strict=True))
    return dataset.with_classes([name for name in names if counts[name] >= least])


def _recalls(scores: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
    """An image that ties with a caption's own counts as ahead of it."""
    ranks = (scores >= scores[np.arange(len(owners)), owners, None]).sum(1)
    return {f"recall_at_{k}": float((ranks <= k).mean()) for k in (1, 5, 10)}


def _average_precisions(scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Of (queries, images) scores, where the same shape says which images are relevant."""
    labels = np.eye(len(scores), dtype=bool), relevant.T
    return score_similarity(lambda rows: scores[rows], *labels, cutoffs=()).each()


def _mean_ap(scores: np.ndarray, relevant: np.ndarray) -> float | None:
    return float(_average_precisions(scores, relevant).mean()) if len(scores) else None


def _class_figures(
    dataset: Dataset,
    scores: tuple[np.ndarray, ...],
    index: WordIndex,
    terms: list[Term],
    least_pair: int,
    least: int,
) -> dict[str, Any]:
    (logits, cosines), held = scores, dataset.labels.T
    first, second = np.nonzero(np.triu(held.astype(np.float32) @ held.T >= least_pair, 1))
    addends = (
        -np.logaddexp(0, -logits),
        (cosines - cosines.mean(1)[:, None]) / (cosines.std(1)[:, None] + 1e-9),
    )
    figures: dict[str, Any] = {"pairs": len(first), "chances": chance_figures(logits, held, terms)}
    for name, values, added in zip(METHODS, scores, addends, strict=True):
        each = _average_precisions(values, held)
        figures[name] = {
            "map": float(each.mean()),
            "pairs_map": _mean_ap(added[first] + added[second], held[first] & held[second]),
            "per_class": dict(zip(dataset.classes, each.tolist(), strict=True)),
        }
    if (truth := dataset.boxes) is None or not len(truth):
        return figures

    sizes, largest = np.array([read_header(path)[0] for path in dataset.paths]), np.zeros(held.shape)
    areas = (truth.corners[:, 2:] - truth.corners[:, :2]).prod(1) / sizes[truth.image].prod(1)
    np.maximum.at(largest, (truth.label, truth.image), areas)
    small = (largest > 0) & (largest < SMALL)
    scored, frames = small.sum(1) >= least, np.tile([0.0, 0, 1, 1], (*dataset.labels.shape, 1))
    found = frames.copy()
    for label, term in enumerate(terms):
        found[held[label], label] = index.boxes(term, np.flatnonzero(held[label]))
    for name, values, boxes in zip(METHODS, scores, (found, frames), strict=True):
        # An image with a larger one comes last and is not relevant, which is the same as leaving it out.
        among_small = np.where(held & ~small, -np.inf, values)
        boxed, _, located = box_masks(boxes * np.tile(sizes, 2)[:, None], truth)
        figures[name] |= {
            "small_map": _mean_ap(among_small[scored], small[scored]),
            "box_accuracy": float(located.sum() / boxed.sum()),
        }
    return figures
