"""Training, query and database images, and a stratified split for data that has none."""

from dataclasses import dataclass

import numpy as np

from retrieval.data.dataset import Dataset
from retrieval.errors import InputError


@dataclass(frozen=True)
class Splits:
    """Three datasets with the same classes. `database` is `train` itself unless the data names one."""

    train: Dataset
    query: Dataset
    database: Dataset

    def __post_init__(self) -> None:
        if not self.train.classes == self.query.classes == self.database.classes:
            raise ValueError("The splits must have the same classes, in the same order.")


def hold_out(
    labels: np.ndarray, fraction: float, seed: int, spared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split the rows of (n, classes) labels into sorted (kept, held), holding `fraction` of every class.

    Classes take their share rarest first, while there is most freedom to give it. A class of one image
    stays whole among the kept, and no class loses its last kept image. Neither side is empty if that allows.
    Rows of the (n,) bool `spared` are held only where a class has too few others.
    """
    if not isinstance(fraction, int | float) or not 0 <= fraction < 1:
        raise InputError(f"The fraction to hold out must be at least 0 and below 1, not {fraction!r}.")
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    if spared is not None:
        order = order[np.argsort(spared[order], kind="stable")]
    labels = np.asarray(labels, dtype=bool)[order]
    sizes = labels.sum(axis=0)
    kept_sizes = sizes.copy()
    held, undecided = np.zeros(len(labels), dtype=bool), np.ones(len(labels), dtype=bool)

    def hold(candidates: np.ndarray, count: int) -> None:
        for row in candidates.tolist():
            if count <= 0:
                return
            if not (labels[row] & (kept_sizes == 1)).any():
                held[row] = True
                kept_sizes[labels[row]] -= 1
                count -= 1

    total = min(max(round(fraction * len(labels)), int(fraction > 0)), len(labels) - 1)
    for label in np.argsort(sizes, kind="stable"):
        candidates = np.flatnonzero(labels[:, label] & undecided)
        # Rounding at random keeps many rare classes from all erring the same way.
        share = int(fraction * sizes[label] + rng.random())
        hold(candidates, min(share - (sizes[label] - kept_sizes[label]), total - held.sum()))
        undecided[candidates] = False
    unlabelled = np.flatnonzero(undecided)
    hold(unlabelled, min(round(fraction * len(unlabelled)), total - held.sum()))
    hold(np.flatnonzero(~held), total - held.sum())
    return np.sort(order[~held]), np.sort(order[held])
