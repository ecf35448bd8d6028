"""The detector reads only English. An English name stands in for whatever else is sought."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from retrieval.errors import InputError
from retrieval.models.vectors import unit
from retrieval.models.words.calibration import KINDS, SAME_TOWER, kind_shares
from retrieval.models.words.codebook import Codebook, Term
from retrieval.models.words.spelling import plain_text

SHIPPED_NAMES = Path(__file__).with_name("names.safetensors")
TRANSLATION = 0.5  # the cosine above which a text may mean the same as a name
OWN_NAME_LEAD = 2.0  # in log-likelihood, for the name that the user chose


class Names(NamedTuple):
    things: list[str]
    scenes: list[str]
    vectors: np.ndarray  # (things + scenes, width), in the text tower's space, centred and of unit length


@cache
def _shipped() -> tuple[Names, np.ndarray]:
    with safe_open(SHIPPED_NAMES, "numpy") as file:
        vectors, mean = (file.get_tensor(name).astype(np.float32) for name in ("vectors", "text_mean"))
        things, scenes = (file.metadata()[name].splitlines() for name in ("things", "scenes"))
    return Names(things, scenes, unit(vectors)), mean


def names_for(codebook: Codebook) -> Names:
    """There are none for another text tower."""
    (names, own), mean = _shipped(), codebook.text_mean
    is_same = mean.shape == own.shape and abs(mean - own).max() < SAME_TOWER
    return names if is_same else Names([], [], np.empty((0, len(mean)), np.float32))


def names_of_text(text: str, codebook: Codebook) -> list[str]:
    """What to ask the detector for: the text itself, and then any translation. A scene has none."""
    from retrieval.models.words.text import text_tower

    names = names_for(codebook)
    if (text := plain_text(text)) in names.things:
        return [text]
    vectors, lengths = text_tower()([text])
    centred = unit(vectors - codebook.text_mean)
    if KINDS[kind_shares(codebook.calibration.kinds, centred, lengths).argmax()] == "scene":
        return []
    cosines = names.vectors[: len(names.things)] @ centred[0]
    return [text, names.things[cosines.argmax()]] if cosines.max(initial=0) > TRANSLATION else [text]


def names_of_answers(
    logits: Callable[[Term], np.ndarray], relevant: np.ndarray, own_name: str, codebook: Codebook
) -> list[str]:
    """The same for a taught search: the name under which its answers are likeliest.

    `logits` gives a term's for the images that were answered.
    """

    def likelihood(term: Term) -> float:
        return float(-np.logaddexp(0, np.where(relevant, -1, 1) * logits(term)).sum())

    names = names_for(codebook)
    lengths = np.array([len(name.split()) for name in names.things + names.scenes], float)
    regions, whole, biases, _ = codebook.calibration(names.vectors, lengths)
    likelihoods = np.array([likelihood(Term(*x)) for x in zip(regions, whole, biases.tolist(), strict=True)])
    with suppress(InputError):  # Its name need not be words.
        if likelihood(codebook.term(own_name)) + OWN_NAME_LEAD >= likelihoods.max(initial=-np.inf):
            return names_of_text(own_name, codebook)
    return names.things[(best := likelihoods.argmax()) : best + 1] if len(likelihoods) else []
