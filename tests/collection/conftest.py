import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from retrieval import Collection
from retrieval.cli.app import app
from retrieval.data.images import read_square
from retrieval.data.scenes import scene_dataset
from retrieval.models.pipeline.inputs import Reader
from retrieval.models.trained import EncodedBatch, Model


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return list(scene_dataset(44, seed=5, root=tmp_path_factory.mktemp("scenes")).paths)


@pytest.fixture(scope="session")
def model(tiny_model, scenes, tmp_path_factory):
    """The tiny model, with thresholds at which each class is found in a third of the scenes."""
    model = Model.load(tiny_model.folder)
    model.thresholds = np.quantile(model.encode(scenes).probabilities, 0.67, axis=0).astype(np.float32)
    model.save(tmp_path_factory.mktemp("thresholds"))
    return model


@pytest.fixture
def fill(scenes):
    """Copy scenes into a folder as NN.jpg, and give the folder."""

    def copy(folder, numbers):
        folder.mkdir(parents=True, exist_ok=True)
        for number in numbers:
            shutil.copyfile(scenes[number], folder / f"{number:02}.jpg")
        return folder

    return copy


@pytest.fixture
def album(tmp_path, fill):
    return fill(tmp_path / "album", range(6))


@pytest.fixture
def photos(tmp_path, model, album):
    """A collection of the six pictures in `album`."""
    with Collection.create(tmp_path / "collection", model) as collection:
        collection.add(album)
        yield collection


@pytest.fixture(scope="session")
def forty(tmp_path_factory, model, scenes):
    """A collection of forty scenes, with ids 1 to 40, that tests only read."""
    folder = tmp_path_factory.mktemp("forty")
    for number in range(40):
        shutil.copyfile(scenes[number], folder / f"{number:02}.jpg")
    collection = Collection.create(tmp_path_factory.mktemp("collection"), model)
    collection.add(folder)
    return collection


@pytest.fixture
def encoded(monkeypatch):
    """The pictures that any model has decoded and encoded from now on."""
    seen, stream = [], Model.stream

    def watching(self, pictures, *arguments):
        given = iter(pictures)
        for batch in stream(self, pictures, *arguments):
            seen.extend(
                picture
                for read, picture in zip(batch.reads, given, strict=False)
                if getattr(read, "frame", None)
            )
            yield batch

    monkeypatch.setattr(Model, "stream", watching)
    return seen


@pytest.fixture(scope="session")
def ids_by_name():
    return lambda collection: {hit.name: hit.id for hit in collection.browse(count=10**6)}


@pytest.fixture(scope="session")
def assert_same(ids_by_name):
    """Two collections hold the same images under the same ids, and the same arrays."""

    def check(first, second):
        assert ids_by_name(first) == ids_by_name(second)
        assert first.snapshot().arrays.keys() == second.snapshot().arrays.keys()
        for name, values in first.snapshot().arrays.items():
            # The size of a batch can move a float's last digits.
            slack = 2e-3 if values.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                second.snapshot().arrays[name], values, atol=slack, rtol=0, err_msg=name
            )
        assert first.info()["skipped"] == second.info()["skipped"]

    return check


@pytest.fixture(scope="session")
def run():
    """A command's output, parsed if it is JSON."""

    def invoke(*arguments, typed=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=typed, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


@pytest.fixture(scope="session")
def python():
    def start(code, *arguments):
        return subprocess.run(
            [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
        )

    return start


@pytest.fixture
def recalling(monkeypatch, model, scenes):
    """Commits of four files, and a model that recalls its answers by the pixels, so that no network runs."""
    encoding, side = model.encode(scenes, regions=True), model.network.backbone.side
    rows = {read_square(path, side)[0].tobytes(): row for row, path in enumerate(scenes)}

    def stream(self, paths, regions, progress, known=()):
        for path in paths:
            square = np.empty((1, side, side, 3), np.uint8)
            reads = Reader(side, known)([path], square)
            yield EncodedBatch(
                reads, encoding[[rows[square.tobytes()]]] if getattr(reads[0], "frame", None) else None
            )

    monkeypatch.setattr(Model, "stream", stream)
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", 4)
