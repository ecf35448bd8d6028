"""The images, classes and features on which relevance feedback is scored."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig

from retrieval.data.dataset import Dataset, concatenate
from retrieval.data.images import content_digest
from retrieval.data.splits import Splits
from retrieval.errors import InputError

if TYPE_CHECKING:
    from retrieval.models.trained import Model

FEATURES = ("backbone", "descriptor", "model")
IMAGES = ("unseen", "all", "train", "query", "database")


def chosen(key: str, value: object, choices: Collection[str]) -> list[str]:
    """One name or a list of them, each among the choices."""
    names = [
        str(x) for x in (value if isinstance(value, Collection) and not isinstance(value, str) else [value])
    ]
    if not names or not set(names) <= set(choices):
        unknown = [name for name in names if name not in choices]
        raise InputError(f"task.{key} must be among {', '.join(choices)}, not {unknown}.")
    return list(dict.fromkeys(names))


def choose_images(splits: Splits, task: DictConfig, model: "Model | None", start: tuple[int, int]) -> Dataset:
    """The images with the classes to search for, each with more than the `start` positives and negatives.

    Classes that the model was trained on are used only if named, or if there are no others, and never
    on its training images.
    """
    (which,) = chosen("images", str(task.images), IMAGES)
    parts = (
        [getattr(splits, which)] if hasattr(splits, which) else [splits.train, splits.query, splits.database]
    )
    images = concatenate(list(dict.fromkeys(parts)))
    images, groups = with_groups(images, task.groups or {})
    known = {name.casefold() for name in model.classes} if model else set()
    known |= {name.casefold() for name, members in groups.items() if known & set(map(str.casefold, members))}
    if task.classes is None:
        classes = [name for name in images.classes if name.casefold() not in known] or images.classes
    else:
        classes = chosen("classes", task.classes, images.classes)
    if model:
        seen = np.array([content_digest(path) in model.trained_on for path in images.paths])
        taught = [name for name in classes if name.casefold() in known]
        if which == "unseen":
            images = images.subset(~seen)
        elif taught and seen.any():
            raise InputError(
                f"Model {model.name} was trained on {seen.sum():,} of these images and on the class "
                f"{taught[0]!r}, so its score would measure memory. Use task.images=unseen, or other classes."
            )
    images, least = images.with_classes(classes), max(task.least_relevant, start[0] + 1)
    counts = images.labels.sum(0)
    enough = (counts >= least) & (len(images) - counts > start[1])
    if not enough.any() or (task.classes is not None and not enough.all()):
        worst = int(counts.argmax() if task.classes is None else enough.argmin())
        raise InputError(
            f"A class needs at least {least} relevant images and {start[1] + 1} others, but "
            f"{classes[worst]!r} has {counts[worst]} among the {len(images)} chosen. Choose more images, "
            "or lower task.least_relevant and task.starts."
        )
    return images.with_classes([name for name, kept in zip(classes, enough, strict=True) if kept])


def with_groups(images: Dataset, groups: Mapping[str, Any]) -> tuple[Dataset, dict[str, list[str]]]:
    """With a class for each group whose members are all classes here. An image has it if it has any."""
    added = {}
    for name, members in groups.items():
        if isinstance(members, str) or not isinstance(members, Collection) or not members:
            raise InputError(f"task.groups.{name} must be a list of classes, as in [cat,dog].")
        if set(map(str, members)) <= set(images.classes) and name not in images.classes:
            added[str(name)] = list(map(str, members))
    columns = [images.labels[:, np.isin(images.classes, x)].any(1) for x in added.values()]
    labels = np.column_stack([images.labels, *columns])
    return replace(images, classes=[*images.classes, *added], labels=labels), added


def compute_features(kind: str, images: Dataset, cfg: DictConfig, model: "Model | None") -> np.ndarray:
    if kind == "descriptor":
        from retrieval.feedback.descriptor import describe

        return describe(images.paths)
    if kind == "model" and model:
        return model.encode(list(images.paths), cache=cfg.cache).embeddings
    from retrieval.models.pipeline.pooled_features import pooled_features

    return pooled_features(images.paths, cfg.task.backbone, cfg.device)
