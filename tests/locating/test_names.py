"""Which English name the detector is given, with a made-up text tower."""

from types import SimpleNamespace

import numpy as np
import pytest

from retrieval.models.detection import names
from retrieval.models.detection.detector import detected, packed
from retrieval.models.network.whole_network import shipped_codebook
from retrieval.models.vectors import unit


@pytest.fixture
def known(monkeypatch):
    """The shipped names. A text is near the name that `means` gives it, or else near none."""
    codebook, means = shipped_codebook(), {"regenschirm": "umbrella", "strand": "beach"}
    shipped = names.names_for(codebook)
    vectors = dict(zip(shipped.things + shipped.scenes, shipped.vectors, strict=True))
    other = unit(np.random.default_rng(0).normal(size=len(codebook.text_mean))).astype(np.float32)

    def read(texts):
        centred = [vectors.get(means.get(x.lower(), x), other) for x in texts]
        return codebook.text_mean + centred, np.ones(len(texts))

    monkeypatch.setattr("retrieval.models.words.text.text_tower", lambda: read)
    return SimpleNamespace(codebook=codebook, vectors=vectors)


def test_a_text_is_asked_for_with_its_translation_and_a_scene_not_at_all(known):
    texts = "Umbrella", "Regenschirm", "Strand", "beach"
    found = [names.names_of_text(text, known.codebook) for text in texts]
    assert found == [["umbrella"], ["regenschirm", "umbrella"], [], []]


@pytest.mark.parametrize(
    ("shown", "own_name", "expected"),
    [
        ("tie", "???", ["tie"]),
        ("tie", "zebra", ["tie"]),
        ("umbrella", "Regenschirm", ["regenschirm", "umbrella"]),
        ("beach", "x", []),
    ],
)
def test_a_taught_search_takes_the_name_that_explains_its_answers(known, shown, own_name, expected):
    relevant = np.arange(12) < 4

    def logits(term):  # Only the relevant images show the thing, and they show nothing else.
        best = max(known.vectors, key=lambda name: known.vectors[name] @ (term.regions + term.whole))
        return np.where(relevant & (best == shown), 3.0, -3.0)

    assert names.names_of_answers(logits, relevant, own_name, known.codebook) == expected


@pytest.mark.parametrize(("own_logit", "place"), [(-1.5, 0), (-4, 1)])
def test_a_translation_is_used_only_where_it_is_far_surer(own_logit, place):
    boxes = np.array([[0, 0, 0.3, 0.3], [0.5, 0.5, 1, 1]])
    patches = packed(boxes, np.eye(2), np.array([own_logit / 10 - 1, -1.1]), np.full(2, 10.0))
    np.testing.assert_allclose(detected(patches, np.eye(2)).boxes, boxes[[place]], atol=1e-6)
