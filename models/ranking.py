"""The default ranking: product quantisation (PQ) of probabilities, with asymmetric distances (ADC).

A query stays real-valued, and gives a table of 256 scores for each byte of a code. An item's score is their
sum. Only fitting imports torch.
"""

from collections.abc import Mapping

import numpy as np

from retrieval.errors import InputError
from retrieval.models.encoding import Encoding

CENTROIDS = 256
QUERY_BLOCK = 64


class Ranking:
    """Minus the Hamming distance between semantic codes, for models that have nothing better."""

    def encode(self, probabilities: np.ndarray, semantic_codes: np.ndarray) -> np.ndarray:
        return semantic_codes

    def tables(self, queries: Encoding) -> np.ndarray:
        """(queries, bytes, 256) float32."""
        differing = queries.ranking_codes[..., None] ^ np.arange(CENTROIDS, dtype=np.uint8)
        return -np.bitwise_count(differing).astype(np.float32)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `load_ranking` needs."""
        return {}

    def similarity(self, queries: Encoding, codes: np.ndarray) -> np.ndarray:
        """(queries, items) float32; higher is closer."""
        from retrieval.models.adc import score_tables

        codes, width = np.ascontiguousarray(codes), queries.ranking_codes.shape[1]
        if codes.dtype != np.uint8 or codes.ndim != 2 or codes.shape[1] != width:
            raise InputError(
                f"Ranking codes must be (items, {width}) uint8, not {codes.shape} {codes.dtype}."
            )
        scores = np.empty((len(queries), len(codes)), np.float32)
        for start in range(0, len(queries), QUERY_BLOCK):
            block = slice(start, start + QUERY_BLOCK)
            score_tables(self.tables(queries[block]), codes, scores[block])
        return scores


class SharedLabelRanking(Ranking):
    """-log of the chance that query and item share no label: -sum(log(1 - p_query p_item)).

    The classes are dealt into one group for each byte, and the byte names the nearest of 256 typical
    probability vectors of its group. Most probabilities are near 0, so this holds hundreds of classes.
    """

    def __init__(self, groups: np.ndarray, centroids: np.ndarray) -> None:
        self.groups = groups  # (classes,): the byte that holds each class
        self.centroids = centroids  # (256, classes)
        self._members = [np.flatnonzero(groups == byte) for byte in range(groups.max() + 1)]

    @classmethod
    def fit(cls, probabilities: np.ndarray, bits: int, seed: int) -> "SharedLabelRanking":
        rng = np.random.default_rng(seed)
        classes = probabilities.shape[1]
        # Dealt in order of frequency, so that each byte has about as much to say.
        groups = np.argsort(np.argsort(-probabilities.mean(0))) % min(bits // 8, classes)
        ranking = cls(groups, np.empty((CENTROIDS, classes), np.float32))
        for members in ranking._members:
            ranking.centroids[:, members] = _codebook(probabilities[:, members], rng)
        return ranking

    def encode(self, probabilities: np.ndarray, semantic_codes: np.ndarray) -> np.ndarray:
        nearest = [
            _nearest(probabilities[:, members], self.centroids[:, members]) for members in self._members
        ]
        return np.stack(nearest, 1).astype(np.uint8)

    def tables(self, queries: Encoding) -> np.ndarray:
        return self.tables_for(queries.probabilities)

    def tables_for(self, probabilities: np.ndarray) -> np.ndarray:
        """The tables of queries given as (queries, classes) probabilities."""
        capped = np.minimum(probabilities, 1 - 1e-4, dtype=np.float32)
        terms = -np.log1p(-capped[:, :, None] * self.centroids.T)
        return np.stack([terms[:, members].sum(1) for members in self._members], 1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"groups": self.groups, "centroids": self.centroids}


def load_ranking(arrays: Mapping[str, np.ndarray]) -> Ranking:
    return SharedLabelRanking(arrays["groups"], arrays["centroids"]) if arrays else Ranking()


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.square(centres).sum(1) - 2 * points @ centres.T).argmin(1)


def _codebook(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Seeded as k-means++, which gives rare classes centroids of their own."""
    import torch

    from retrieval.common.linalg import k_means

    centres = np.empty((CENTROIDS, points.shape[1]), np.float32)
    norms, gaps = np.square(points).sum(1), np.ones(len(points))
    for index in range(CENTROIDS):
        chosen = np.searchsorted(gaps.cumsum(), rng.random() * gaps.sum())
        centres[index] = centre = points[min(int(chosen), len(points) - 1)]
        distances = np.maximum(norms - 2 * points @ centre + centre @ centre, 0, dtype=np.float64)
        gaps = np.minimum(gaps, distances) if index else distances
    return k_means(torch.from_numpy(points), torch.from_numpy(centres), rounds=8).numpy()
