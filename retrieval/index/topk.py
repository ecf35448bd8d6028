"""The head of a ranking in plain NumPy, which needs no index and no compiler and takes any filter."""

import math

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


def highest_first(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest scores, best first and ties by place."""
    places = lowest(-scores, k)
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def hamming(codes: np.ndarray, query: np.ndarray) -> np.ndarray:
    """The (n,) uint16 distances from contiguous (n, bytes) codes to a (bytes,) code."""
    word = f"u{math.gcd(8, len(query))}"
    counts = np.bitwise_count(codes.view(word) ^ query.view(word))
    distances = counts[:, 0].astype(np.uint16)
    for column in counts.T[1:]:
        distances += column
    return distances
