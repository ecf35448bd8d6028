"""The detector reads only English. The nearest English name stands in for whatever else is sought."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from retrieval.models.vectors import unit
from retrieval.models.words.calibration import KINDS, SAME_TOWER, kind_shares
from retrieval.models.words.codebook import Codebook, Term
from retrieval.models.words.spelling import plain_text

SHIPPED_NAMES = Path(__file__).with_name("names.safetensors")
TRANSLATION = 0.6  # the cosine above which a text means much the same as a name


class Names(NamedTuple):
    things: list[str]
    vectors: np.ndarray  # (things + scenes, width), in the text tower's space, centred and of unit length
    text_mean: np.ndarray


@cache
def shipped_names() -> Names:
    with safe_open(SHIPPED_NAMES, "numpy") as file:
        vectors, mean = (file.get_tensor(name).astype(np.float32) for name in ("vectors", "text_mean"))
        return Names(file.metadata()["things"].splitlines(), unit(vectors), mean)


def english_names(term: Term, codebook: Codebook) -> list[str]:
    """What to ask the detector for: a term's own text, and its translation. A scene has none."""
    from retrieval.models.words.text import text_tower

    names, mean = shipped_names(), codebook.text_mean
    is_known = mean.shape == names.text_mean.shape and abs(mean - names.text_mean).max() < SAME_TOWER
    if term.text is None:
        return names.things[(best := (names.vectors @ term.regions).argmax()) : best + 1] if is_known else []
    if (text := plain_text(term.text)) in names.things:
        return [text]
    vectors, lengths = text_tower()([text])
    centred = unit(vectors - mean)
    if is_known and (cosines := names.vectors @ centred[0]).max() > TRANSLATION:
        return [text, names.things[best]] if (best := cosines.argmax()) < len(names.things) else []
    kind = KINDS[kind_shares(codebook.calibration.kinds, centred, lengths).argmax()]
    return [] if kind == "scene" else [text]
