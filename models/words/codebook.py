"""What gives word codes their meaning: the quantisers, and the calibration of texts. No torch.

All of it is fitted to one backbone, and not to a trained head. docs/words.md has the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retrieval.models.vectors import unit
from retrieval.models.words.calibration import WordCalibration

FOUND = 0.3  # the chance above which a word counts as found in an image
REMEMBERED = 64


class Term(NamedTuple):
    """A linear query. An image's logit is its best region times `regions`, plus itself times `whole`."""

    regions: np.ndarray  # (width,)
    whole: np.ndarray  # (width,)
    bias: float = 0.0
    text: str | None = None
    enough: float = 0.5  # the chance above which a search's best hit matches well


@dataclass(frozen=True)
class Quantiser:
    """Product quantisation (PQ) of projected vectors, or of their residuals from the nearest of `cells`."""

    mean: np.ndarray  # (width,)
    centroids: np.ndarray  # (bytes, 256, projected / bytes)
    encoder: np.ndarray | None = None  # (width, projected); with none, vectors are coded as they are
    decoder: np.ndarray | None = None  # (projected, width)
    cells: np.ndarray | None = None  # (cells, projected)

    def tables(self, query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each cell, and each value of each byte, adds to a product with the query. No cells are one."""
        projected = (query if self.decoder is None else self.decoder @ query).astype(np.float32)
        by_cell = np.zeros(1, np.float32) if self.cells is None else np.vecdot(self.cells, projected)
        by_byte = self.centroids @ projected.reshape(len(self.centroids), -1, 1)
        return by_cell + np.float32(self.mean @ query), by_byte[..., 0]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """(..., bytes) gives (..., projected). With no encoder or cells, it is the vector less the mean."""
        size, count, width = self.centroids.shape
        flat = self.centroids.reshape(-1, width).take(codes + count * np.arange(size), 0)
        return flat.reshape(*codes.shape[:-1], size * width)

    def weighted_sum(self, codes: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of regions, less the mean: (n, regions, bytes) codes and (n, regions) cells give (n, width)."""
        assert self.cells is not None
        assert self.decoder is not None
        sums = ((self.decode(codes) + self.cells[cells]) * weights[..., None].astype(np.float32)).sum(1)
        return np.einsum(
            "np,pw->nw", sums, self.decoder
        )  # BLAS's threads would spin on through the next scan.


def quantisers(arrays: Mapping[str, np.ndarray]) -> list[Quantiser]:
    """Those of the regions, of the whole image and of its sketch."""
    return [
        Quantiser(**{x.partition(".")[2]: arrays[x].astype(np.float32) for x in arrays if x.startswith(name)})
        for name in ("regions.", "whole.", "sketch.")
    ]


class Codebook:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        self.regions, self.whole, self.sketch = quantisers(arrays)
        self.text_mean = arrays["text_mean"].astype(np.float32)  # (width,): of unrelated nouns
        self.box_weights = arrays["box_weights"].astype(np.float32)  # of `boxes.box_features`
        self.calibration = WordCalibration(arrays)
        self._recent: dict[str, Term] = {}

    def terms(self, texts: list[str]) -> list[Term]:
        from retrieval.models.words.text import text_tower

        vectors, lengths = text_tower()(texts)
        weights = self.calibration(unit(vectors - self.text_mean), lengths)
        return [
            Term(regions, whole, float(bias), text, float(enough))
            for text, regions, whole, bias, enough in zip(texts, *weights, strict=True)
        ]

    def term(self, text: str) -> Term:
        """It remembers the latest, as paging and teaching ask for one text again and again."""
        term = self._recent.get(text) or self.terms([text])[0]
        self._recent = dict(list(self._recent.items())[-REMEMBERED:]) | {text: term}
        return term
