"""The top k of values that are all at hand, in NumPy or on a device. It needs no compiler."""

from typing import Any

import numpy as np

SAMPLED = 32  # one value in so many is looked at to bound the k-th


def lowest(values: np.ndarray, k: int) -> np.ndarray:
    """The ascending places of the k lowest values, and of all that tie with the last of them."""
    if k >= len(values) or not k:
        return np.arange(len(values) if k else 0)
    if len(values) < 4 * SAMPLED * k:
        return np.flatnonzero(values <= np.partition(values, k - 1)[k - 1])
    # A sample's k-th value is a sure bound. A far lower one nearly always lets k through as well.
    for place in (min(k - 1, 2 * k // SAMPLED + 8), k - 1):
        near = np.flatnonzero(values <= np.partition(values[::SAMPLED], place)[place])
        if len(near) >= k:
            break
    return near[values[near] <= np.partition(values[near], k - 1)[k - 1]]


def least(values: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`lowest` of an array or a tensor, and the values there. Little of a large tensor is copied back."""
    places = None
    if not isinstance(values, np.ndarray):
        if len(values) > 8 * k + 2**14 and k:
            # At least k values lie within the k-th of any part, which is cheap to find.
            bound = values[: int((k * len(values)) ** 0.5)].topk(k, largest=False, sorted=False).values.max()
            kept = (values <= bound).nonzero()[:, 0]
            places, values = kept.cpu().numpy(), values[kept]
        values = values.cpu().numpy()
    near = lowest(values, k)
    return near if places is None else places[near], values[near]


def highest_first(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest scores, best first and ties by place."""
    places = lowest(-scores, k)
    return places[np.argsort(-scores[places], kind="stable")[:k]]
