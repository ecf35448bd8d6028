"""What gives word codes their meaning: the quantisers, and how a text's cosines become a chance. No torch.

All of it is fitted to one backbone, and not to a trained head. docs/words.md has the method.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retrieval.models.vectors import unit

KINDS = "thing", "scene", "sentence"
FOUND = 0.2  # the chance above which a word counts as found in an image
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


class Codebook:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = dict(arrays)
        values = {name: array.astype(np.float32) for name, array in arrays.items()}
        self.regions, self.whole, self.sketch = (
            Quantiser(**{x.partition(".")[2]: values[x] for x in values if x.startswith(f"{name}.")})
            for name in ("regions", "whole", "sketch")
        )
        self.text_mean = values["text_mean"]  # (width,): of unrelated nouns
        self.kinds = values["kinds"]  # (width + 2, KINDS): a linear classifier of `text_features`
        self.calibration = values["calibration"]  # (KINDS, 4): the two cosines' weights, a bias, `enough`
        self.box_weights = values["box_weights"]  # of `boxes.box_features`
        self._recent: dict[str, Term] = {}

    def centred(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors - self.text_mean)

    def terms(self, texts: list[str]) -> list[Term]:
        """A thing is looked for mostly in the regions, and a scene or a sentence in the whole image."""
        from retrieval.models.words.text import text_tower

        vectors, lengths = text_tower()(texts)
        vectors = self.centred(vectors)
        logits = text_features(vectors, lengths) @ self.kinds
        shares = np.exp(logits - logits.max(1, keepdims=True))
        weights = (shares / shares.sum(1, keepdims=True) @ self.calibration).tolist()
        return [
            Term(of_region * vector, of_whole * vector, bias, text, enough)
            for text, vector, (of_region, of_whole, bias, enough) in zip(texts, vectors, weights, strict=True)
        ]

    def term(self, text: str) -> Term:
        """It remembers the latest, as paging and teaching ask for one text again and again."""
        term = self._recent.get(text) or self.terms([text])[0]
        self._recent = dict(list(self._recent.items())[-REMEMBERED:]) | {text: term}
        return term


def text_features(centred: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.column_stack([centred, np.log(lengths) / 4, np.ones(len(lengths))]).astype(np.float32)
