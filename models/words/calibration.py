"""How a text's cosines become the chance that a picture shows it. No torch. docs/words.md has the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from retrieval.models.stored import SHIPPED, WORDS_MODEL

KINDS = "thing", "scene", "sentence"
# It lies outside the model's own files, whose digest is the identity of every collection made with them.
SHIPPED_CALIBRATION = SHIPPED / WORDS_MODEL / "calibration.safetensors"
SAME_TOWER = 1e-3  # Rounding moves a text's vector by less.


class Weights(NamedTuple):
    """For each text, what a `Term` holds."""

    regions: np.ndarray
    whole: np.ndarray
    bias: np.ndarray
    enough: np.ndarray


@dataclass(frozen=True)
class Corrections:
    """What sets one text apart from the others of its kind."""

    usual: np.ndarray  # (2, width): the mean region, and the mean image
    anchors: np.ndarray  # (anchors, width): the words that had labels
    shifts: np.ndarray  # (1 + anchors, width): what each of `likeness` adds to the regions' query
    biases: np.ndarray  # (1 + anchors + width,): the weights of `likeness`, and of the text's own vector


class WordCalibration:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Of a codebook's arrays. One with no corrections takes the shipped ones, if its tower is theirs."""
        if "corrections.usual" not in arrays:
            shipped, mean = load_file(SHIPPED_CALIBRATION), arrays["text_mean"]
            if (
                mean.shape == shipped["text_mean"].shape
                and abs(mean - shipped["text_mean"]).max() < SAME_TOWER
            ):
                arrays = shipped
        self.kinds = arrays["kinds"]  # (width + 2, KINDS): a linear classifier of `text_features`
        self.scaling = arrays["calibration"]  # (KINDS, 4): the two cosines' weights, a bias, `enough`
        parts = {
            name.removeprefix("corrections."): values.astype(np.float32)
            for name, values in arrays.items()
            if name.startswith("corrections.")
        }
        self.corrections = Corrections(**parts) if parts else None

    def __call__(self, centred: np.ndarray, lengths: np.ndarray) -> Weights:
        """A thing is looked for mostly in the regions, and a scene or a sentence in the whole image."""
        shares = kind_shares(self.kinds, centred, lengths)
        of_region, of_whole, bias, enough = (shares @ self.scaling).T
        regions, whole = of_region[:, None] * centred, of_whole[:, None] * centred
        if own := self.corrections:
            like = likeness(centred, shares, own.anchors)
            regions = regions + like @ own.shifts
            usual = regions @ own.usual[0] + whole @ own.usual[1]
            bias = bias - usual + np.column_stack([like, centred]) @ own.biases
        return Weights(regions, whole, bias, enough)


def text_features(centred: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.column_stack([centred, np.log(lengths) / 4, np.ones(len(lengths))]).astype(np.float32)


def kind_shares(kinds: np.ndarray, centred: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    logits = text_features(centred, lengths) @ kinds
    shares = np.exp(logits - logits.max(1, keepdims=True))
    return shares / shares.sum(1, keepdims=True)


def likeness(centred: np.ndarray, shares: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(texts, 1 + anchors): to things at large, and to each anchor. Only near synonyms are like an anchor."""
    return shares[:, :1] * np.column_stack([np.ones_like(shares[:, 0]), (centred @ anchors.T).clip(0) ** 3])
