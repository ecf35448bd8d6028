"""The real `voc20-siglip2` still makes the codes that collections hold, in this machine's number format."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from retrieval import Collection, InputError, Model
from retrieval.models.network import hub
from retrieval.models.vectors import unit

HERE = Path(__file__).parent
MADE = runpy.run_path(str(HERE / "make_default_model.py"))


@pytest.fixture(scope="module")
def model():
    try:
        with hub.downloading("SigLIP 2"):
            hub.fetch(hub.SIGLIP2)
    except InputError as error:
        pytest.skip(str(error))
    return Model.load("voc20-siglip2")


def test_it_gives_the_released_codes(model):
    found, held = MADE["arrays"](model), load_file(HERE / "8f0adc8" / "default-model.safetensors")
    assert np.unpackbits(found["codes"] ^ held["codes"], axis=1).sum(1).max() <= 4
    np.testing.assert_allclose(found["probabilities"], held["probabilities"], atol=0.05)
    person = 2, model.classes.index("person")
    np.testing.assert_allclose(found["boxes"][person], held["boxes"][person], atol=15)
    np.testing.assert_allclose(found["texts"], held["texts"], atol=1e-3)

    def vectors(arrays):
        """Rounding moves the borders of regions, so each token stands for the region that it is in."""
        regions = model.codebook.regions
        decoded = unit(regions.decode(arrays["residuals"]) + regions.cells[arrays["cells"]])
        tokens = np.take_along_axis(decoded, arrays["layouts"].reshape(3, -1, 1), 1)
        return arrays["embeddings"], unit(model.codebook.whole.decode(arrays["whole"])), tokens

    cosines = [
        np.vecdot(*pair).reshape(3, -1).mean(1) for pair in zip(vectors(found), vectors(held), strict=True)
    ]
    assert (np.min(cosines, 1) > [0.98, 0.95, 0.8]).all(), cosines


def test_texts_in_four_languages_find_their_photographs(model, tmp_path):
    (tmp_path / "photos").mkdir()
    for path in MADE["PHOTOGRAPHS"]:
        shutil.copy(path, tmp_path / "photos")
    with Collection.create(tmp_path / "collection", model) as photos:
        photos.add(tmp_path / "photos")
        first = {text: Path(photos.search(text=text)[0].path).name for text in MADE["TEXTS"]}
    assert first == {text: MADE["PHOTOGRAPHS"][number].name for text, number in MADE["TEXTS"].items()}
