"""Labelled vectors in place of pictures."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.common.files import absolute
from retrieval.data.dataset import Dataset
from retrieval.data.splits import Splits
from retrieval.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSet(Dataset):
    """Its paths are only names."""

    features: np.ndarray = field(kw_only=True)  # (items, width) float32

    @classmethod
    def of(cls, side: str, features: Any, labels: np.ndarray, classes: list[str]) -> "FeatureSet":
        values = np.asarray(features)
        if (
            values.ndim != 2
            or values.dtype.kind not in "fiub"
            or len(values) != len(labels)
            or not values.size
        ):
            raise InputError(
                f"The {side} features must be numbers, with a row for each of {len(labels):,} labels, "
                f"not {values.dtype} of shape {values.shape}."
            )
        if not np.isfinite(values := values.astype(np.float32, order="C")).all():
            raise InputError(f"The {side} features hold NaN or infinity.")
        names = [f"{side} {row}" for row in range(len(values))]
        return cls(names, names, classes, labels, format="features", features=values)

    def subset(self, indices: Sequence[int] | np.ndarray | slice) -> "FeatureSet":
        chosen = np.arange(len(self))[list(indices) if isinstance(indices, tuple) else indices]
        return replace(super().subset(chosen), features=self.features[chosen])  # type: ignore[call-arg,return-value]

    def digests(self) -> list[str]:
        return [hashlib.sha256(row).hexdigest()[:16] for row in self.features]


def label_matrices(
    sides: Sequence[Any], classes: Sequence[Any] | None = None
) -> tuple[list[np.ndarray], list[str]]:
    """From matrices of 0 and 1, or vectors of class numbers. Classes with no names are named by number."""
    arrays = [np.asarray(side) for side in sides]
    if all(
        x.ndim == 1 and x.dtype.kind in "iu" and 0 <= x.min(initial=0) <= x.max(initial=0) < 10**5
        for x in arrays
    ):
        count = max(len(classes or ()), *(int(x.max(initial=0)) + 1 for x in arrays))
        arrays = [x[:, None] == np.arange(count) for x in arrays]
    width = arrays[0].shape[-1]
    if any(x.shape[1:] != (width,) or not np.isin(x, (0, 1)).all() for x in arrays):
        raise InputError(
            "Labels must be class numbers from 0, or rows of 0 and 1 that are all of one length."
        )
    names = [str(name) for name in classes or range(width)]
    if len(set(names)) != width or len(names) != width:
        raise InputError(f"The labels have {width} classes, which need as many different names.")
    return [x > 0 for x in arrays], names


def load_features(root: str | Path) -> Splits:
    """An .npz file with SIDE_features and SIDE_labels for train, query and perhaps database."""
    path = absolute(str(root))
    try:
        with np.load(path) as file:
            sides = ["train", "query", *["database"] * ("database_features" in file)]
            features, labels = ([file[f"{side}_{kind}"] for side in sides] for kind in ("features", "labels"))
            classes = file["classes"].tolist() if "classes" in file else None
    except Exception as error:  # A damaged archive raises nearly every type.
        wanted = "train_features, train_labels, query_features and query_labels"
        raise InputError(f"{path} must be an .npz file with {wanted}: {error}") from None
    labels, names = label_matrices(labels, classes)
    train, query, *database = (
        FeatureSet.of(*side, names) for side in zip(sides, features, labels, strict=True)
    )
    if len({side.features.shape[1] for side in (train, query, *database)}) > 1:
        raise InputError(f"The features in {path} are not all of one length.")
    return Splits(train, query, database[0] if database else train)
