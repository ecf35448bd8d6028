"""The splits that a run's config names, and the standard sets of hashing papers."""

from typing import Any

from retrieval.data.loading import load_splits
from retrieval.data.splits import Splits, hold_out
from retrieval.errors import InputError


def load_preset(name: str, classes: int, top: int | None, **options: Any) -> Splits:
    """From train.txt, test.txt and database.txt. `top` is the k of its mAP@k, which evaluation reads."""
    splits = load_splits(
        format="lists", train="train.txt", query="test.txt", database="database.txt", **options
    )
    if len(splits.train.classes) != classes:
        raise InputError(
            f"{name} has {classes} classes, and the lists in {options['root']} have "
            f"{len(splits.train.classes)}. For other lists, use data=lists with task.top=K."
        )
    return splits


def configured_splits(cfg: Any) -> Splits:
    """With `tune`, the queries are a quarter of the training images, so the reported ones are never seen."""
    from hydra.utils import instantiate

    splits = instantiate(cfg.data)
    if not cfg.get("tune"):
        return splits
    kept, held = (splits.train.subset(rows) for rows in hold_out(splits.train.labels, 0.25, seed=0))
    return Splits(kept, held, kept)
