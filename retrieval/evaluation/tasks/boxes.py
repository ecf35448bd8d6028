"""The boxes task: how well every instance is located, by words and by the model's own classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from omegaconf import DictConfig

from retrieval.data.dataset import Boxes, Dataset
from retrieval.data.images import content_digest, read_header
from retrieval.data.splits import Splits
from retrieval.errors import InputError
from retrieval.evaluation.report.page import print_table
from retrieval.evaluation.tasks.categories import BOX_IOU
from retrieval.evaluation.tasks.hashing import held_out, load_model
from retrieval.evaluation.tasks.words import chosen_images
from retrieval.models.detection.detector import Detector
from retrieval.models.detection.head_boxes import HeadBoxes
from retrieval.models.detection.instances import NOTHING, Instances, areas, intersections, ious
from retrieval.models.detection.passes import File
from retrieval.models.stored import WORDS_MODEL
from retrieval.search.classes import ImageClass
from retrieval.search.locating import Locator
from retrieval.search.searcher import Searcher

RECALLS = np.linspace(0, 1, 101)
_TITLES = {"ap50": "AP50", "corloc": "CorLoc", "precision": "Precision", "recall": "Recall"}


def evaluate_boxes(cfg: DictConfig, splits: Splits) -> dict[str, Any]:
    dataset, model = chosen_images(splits, cfg.task), load_model(cfg, WORDS_MODEL)
    dataset, _ = held_out(dataset, model.trained_on, model.name)
    if dataset.boxes is None or dataset.boxes.difficult.all():
        raise InputError(
            "These images have no boxes to score against. See data=, task.least and task.classes."
        )
    stored = model.encode(dataset.paths, cache=cfg.cache, progress=True, regions=True).searchable(
        model.thresholds
    )
    searcher = Searcher(
        stored,
        model.category_bits,
        lambda: model.ranking,
        lambda: NotImplemented,
        codebook=(lambda: codebook) if (codebook := model.codebook) else None,
        classes=list(zip(model.classes, model.thresholds.tolist(), strict=True)),
    )
    head = HeadBoxes(lambda: model, model.fingerprint, cfg.device) if model.category_bits else None
    locator, figures = Locator(head, Detector(cfg.task.detector, cfg.device)), {}
    if head and (own := [x for x in dataset.classes if x in model.classes]):
        trained = [searcher.trained_class(model.classes.index(name)) for name in own]
        figures["trained"] = score_classes(locator, trained, dataset.with_classes(own))
    if codebook and cfg.task.words:
        words = list(map(searcher.word_class, dataset.classes, codebook.terms(dataset.classes)))
        figures["words"] = score_classes(locator, words, dataset)
    if not figures:
        raise InputError(f"Model {model.name} can locate none of these classes, by its head or by words.")
    print(f"{model.name}: {len(dataset.boxes):,} objects in {len(dataset):,} images")
    rows = {
        f"{source}: {method}": [values.get(key) for key in _TITLES]
        for source, methods in figures.items()
        for method, values in methods.items()
    }
    print_table(["Boxes", *_TITLES.values()], rows)
    return {"source": model.name, "fingerprint": model.fingerprint, "images": len(dataset), **figures}


def score_classes(
    locator: Locator, classes: Sequence[ImageClass], dataset: Dataset, rows: np.ndarray | None = None
) -> dict[str, Any]:
    """The located boxes, the network's own scores alone, and the stored rough boxes.

    There is a class for each of the dataset's, and `rows` says where those have its images.
    """
    assert dataset.boxes is not None
    rows, sizes = (
        np.arange(len(dataset)) if rows is None else rows,
        [read_header(x)[0] for x in dataset.paths],
    )
    frames, truth = np.tile(sizes, 2), dataset.boxes
    truth = Boxes(truth.image, truth.label, truth.corners / frames[truth.image], truth.difficult)
    files = {row: File(x, content_digest(x)) for row, x in zip(rows.tolist(), dataset.paths, strict=True)}
    held = np.array([some.holds(rows, some.chances(rows)) for some in classes])

    def listed(**options: Any) -> list[list[Instances]]:
        found = locator.locate([(some, rows) for some in classes], files, **options)
        return [[(some or {}).get(row, NOTHING) for row in files] for some in found]

    every, written = listed(least=0), held * [[len(x.scores) for x in some] for some in listed()]
    figures = {
        "located": box_figures(every, truth, dataset.classes, written),
        "alone": box_figures(listed(least=0, fuses=False), truth, dataset.classes),
    }
    rough = [
        [
            NOTHING if np.isnan(box[0]) else Instances(box[None], chance[None])
            for box, chance in zip(
                x.rough_boxes(rows, np.array(sizes)) / frames, x.chances(rows), strict=True
            )
        ]
        for x in classes
    ]
    return figures | {"rough": box_figures(rough, truth, dataset.classes, held)}


def box_figures(
    found: Sequence[Sequence[Instances]],
    truth: Boxes,
    classes: Sequence[str],
    written: np.ndarray | None = None,
) -> dict[str, Any]:
    """Of each class in each image. An export has the first few, which (classes, images) `written` counts."""
    per_class: dict[str, Mapping[str, Any]] = {}
    for label, name in enumerate(classes):
        own = truth[truth.label == label]
        if not (objects := int((~own.difficult).sum())):
            continue
        outcomes = [matched(some.boxes, own.of(image)) for image, some in enumerate(found[label])]
        scores, right = np.concatenate([x.scores for x in found[label]]), np.concatenate(outcomes)
        present = np.unique(own.image[~own.difficult]).tolist()
        counts = [0] * len(outcomes) if written is None else written[label].astype(int).tolist()
        exported = np.concatenate([x[:count] for x, count in zip(outcomes, counts, strict=True)])
        per_class[name] = {
            "ap50": average_precision(scores[right >= 0], right[right >= 0] > 0, objects),
            "objects": objects,
            "labels": len(present),
            "best_right": sum(_best_is_right(found[label][x], own.of(x)) for x in present),
            "written": int((exported >= 0).sum()),
            "written_right": int((exported > 0).sum()),
        }

    def ratio(part: str, whole: str) -> float | None:
        total = sum(x[whole] for x in per_class.values())
        return sum(x[part] for x in per_class.values()) / total if total else None

    of_export = {"precision": ratio("written_right", "written"), "recall": ratio("written_right", "objects")}
    return {
        "ap50": float(np.mean([x["ap50"] for x in per_class.values()])) if per_class else None,
        "corloc": ratio("best_right", "labels"),
        **({} if written is None else of_export),
        "per_class": per_class,
    }


def matched(boxes: np.ndarray, truth: Boxes) -> np.ndarray:
    """For one class's boxes in one image, best first: 1 if right, 0 if wrong, and -1 if ignored.

    As in COCO, each takes the free object that it overlaps most, and one that lies in a crowd is ignored.
    """
    outcomes = np.zeros(len(boxes), np.int8)
    if not len(truth):
        return outcomes
    covered = intersections(boxes[:, None], truth.corners[truth.difficult]) >= BOX_IOU * areas(boxes)[:, None]
    outcomes[covered.any(1)] = -1
    overlaps = ious(boxes[:, None], truth.corners[~truth.difficult])
    for place in np.flatnonzero((overlaps >= BOX_IOU).any(1)):
        if overlaps[place, best := overlaps[place].argmax()] >= BOX_IOU:
            outcomes[place], overlaps[:, best] = 1, 0
    return outcomes


def average_precision(scores: np.ndarray, right: np.ndarray, objects: int) -> float:
    """COCO's: the mean, over 101 recalls, of the best precision at that recall or beyond."""
    found = np.cumsum(right[np.argsort(-scores, kind="stable")])
    best = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return float(np.append(best, 0)[np.searchsorted(found / objects, RECALLS)].mean())


def _best_is_right(found: Instances, truth: Boxes) -> bool:
    return bool((ious(found.boxes[:1, None], truth.corners) >= BOX_IOU).any())
