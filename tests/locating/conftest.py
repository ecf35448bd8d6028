import shutil

import numpy as np
import pytest

from retrieval import Collection, Model
from retrieval.models.pipeline.inputs import Reader


@pytest.fixture(scope="session")
def indexed(stand_in, tmp_path_factory):
    """Forty pictures of squares, with a model whose own classes are each found in half of them."""
    folder = tmp_path_factory.mktemp("squares")
    with pytest.MonkeyPatch.context() as patch:
        stand_in.install(patch)
        model = Model.load(stand_in.model.folder, "cpu")
        model.thresholds = np.median(model.encode(stand_in.dataset.paths).probabilities, 0)
        with Collection.create(folder / "c", model, "cpu") as photos:
            photos.add(shutil.copytree(stand_in.folder / "squares" / "images", folder / "images"))
    return folder


@pytest.fixture
def photos(indexed, towers, tmp_path, monkeypatch):
    """With an empty cache."""
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "cache"))
    with Collection.open(shutil.copytree(indexed / "c", tmp_path / "c"), device="cpu") as collection:
        yield collection


@pytest.fixture
def opened(monkeypatch):
    """The files that the pipeline has opened from now on."""
    seen, read = [], Reader._read
    monkeypatch.setattr(Reader, "_read", lambda self, path, to: seen.append(path) or read(self, path, to))
    return seen
