"""Whole runs, with a model that answers from the labels so that every figure is known."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from lxml import html

from retrieval import InputError
from retrieval.data.images import content_digest
from retrieval.data.scenes import scene_splits
from retrieval.evaluation.compare.comparison import Comparison
from retrieval.evaluation.metrics import score_hamming
from retrieval.evaluation.run import evaluate
from retrieval.evaluation.tasks.hashing import evaluate_model
from retrieval.models.encoding import Encoding
from retrieval.models.vectors import pack_codes


class Oracle:
    name, fingerprint, category_bits = "oracle", "0" * 16, 8
    network = SimpleNamespace(settings={"seed": 0})
    ranking = SimpleNamespace(arrays=lambda: {"table": np.eye(2)})

    def __init__(self, splits):
        self.classes, self.trained_on = splits.query.classes, set()
        self.thresholds = np.full(len(self.classes), 0.5)
        sides = splits.query, splits.database
        self.truth = {path: (side, row) for side in sides for row, path in enumerate(side.paths)}

    def encode(self, paths, **options):
        labels = np.array([side.labels[row] for side, row in map(self.truth.get, paths)], np.float32)
        boxes = np.zeros((*labels.shape, 4), np.float32)
        for image, (side, row) in enumerate(map(self.truth.get, paths)):
            boxes[image, side.boxes.of(row).label] = side.boxes.of(row).corners
        codes = pack_codes(labels)
        return Encoding.dense(labels, boxes, labels, pack_codes(labels[..., None]), {8: codes}, codes)

    def similarity(self, queries, items):
        return queries.probabilities @ np.unpackbits(items, axis=1, bitorder="little").T


def list_file(paths, labels):
    return "".join(f"{path} {' '.join(map(str, 1 * row))}\n" for path, row in zip(paths, labels, strict=True))


def config(*overrides, data=("data.train=40", "data.query=12")):
    with initialize_config_module("retrieval.configs", version_base=None):
        return compose("evaluate", [*data, "task.examples=2", *overrides])


@pytest.fixture
def splits():
    return scene_splits(train=40, query=12)


@pytest.fixture
def model(splits, monkeypatch, tmp_path):
    oracle = Oracle(splits)
    module = SimpleNamespace(Model=SimpleNamespace(load=lambda *_: oracle))
    monkeypatch.setitem(sys.modules, "retrieval.models.trained", module)
    monkeypatch.chdir(tmp_path)
    return oracle


def test_a_run_writes_its_files_and_its_codes_score_the_same(model, splits, tmp_path, capsys):
    metrics = evaluate(config("output=2007"))
    assert json.loads((tmp_path / "2007/metrics.json").read_text()) == metrics
    assert f"{metrics['hamming_map']:.3f}" in capsys.readouterr().out
    assert metrics["default_ranking"]["seen"]["ndcg"] == pytest.approx(1)
    for key in ("entry_recall", "entry_precision", "box_accuracy"):
        assert metrics["categories"][key] == 1

    arrays = dict(np.load(tmp_path / "2007/codes.npz"))
    assert (arrays["bits"], arrays["format_version"], arrays["ranking_table"].shape) == (8, 1, (2, 2))
    assert arrays["database_names"].tolist() == list(splits.database.names)
    assert arrays["query_category_codes"].shape == (12, 8, 1)
    assert evaluate(config("codes='2007/codes.npz'", "output=again"))["hamming"] == metrics["hamming"]
    assert len(html.parse(tmp_path / "again/report.html").findall(".//polyline")) == 2


def test_the_report_is_self_contained_and_names_stay_text(model, splits, tmp_path):
    model.classes = [f'<script src="é{name}">' for name in model.classes]
    sides = {name: replace(side, classes=model.classes) for name, side in vars(splits).items()}
    evaluate_model(config("output=out"), replace(splits, **sides))
    page = html.parse(tmp_path / "out/report.html").getroot()
    assert not page.xpath("//script | //link")
    assert model.classes[0] in page.text_content()
    assert len(page.xpath("//img")) > 2 * 7
    assert all(source.startswith("data:image/jpeg") for source in page.xpath("//@src"))


def test_queries_that_the_model_was_trained_on(model, splits, tmp_path, capsys):
    model.trained_on = set(map(content_digest, splits.query.paths[:7]))
    with pytest.raises(InputError, match="trained on 7 of the 12 query images"):
        evaluate(config("output=out"))
    assert not (tmp_path / "out").exists()

    model.trained_on = set(map(content_digest, splits.query.paths[:2]))
    metrics = evaluate(config("output=out"))
    assert (metrics["queries"], metrics["trained_on_queries"]) == (10, list(splits.query.names[:2]))
    assert "trained on them: 2" in capsys.readouterr().out


def test_an_unreadable_image_is_skipped_and_reported(model, splits, tmp_path):
    for name, side in {"train": splits.database, "test": splits.query}.items():
        (tmp_path / f"{name}.txt").write_text(list_file(side.paths, side.labels), "utf-8")
    (tmp_path / "broken.jpg").write_bytes(Path(splits.query.paths[0]).read_bytes()[:2000])
    with (tmp_path / "train.txt").open("a") as file:
        file.write(list_file(["broken.jpg"], splits.query.labels[:1]))
    metrics = evaluate(config("output=out", data=["data=lists", "data.root=."]))
    assert (metrics["database"], [file["cause"] for file in metrics["skipped"]]) == (40, ["truncated"])
    assert "broken.jpg" in (tmp_path / "out/report.html").read_text("utf-8")


def test_codes_with_their_labels_in_list_files(model, splits, tmp_path):
    sides = {"test": splits.query.labels, "train": splits.database.labels}
    for name, labels in sides.items():
        (tmp_path / f"{name}.txt").write_text(
            list_file([f"{name}{-i}.jpg" for i in range(len(labels))], labels)
        )
    np.savez(tmp_path / "a.npz", qB=sides["test"], rB=sides["train"])
    with pytest.raises(InputError, match="labels_only=true"):
        evaluate(config("codes=a.npz"))
    metrics = evaluate(config("codes=a.npz", data=["data=lists", "data.root=.", "data.labels_only=true"]))
    assert metrics["hamming_map"] == score_hamming(*map(pack_codes, sides.values()), *sides.values()).map


def test_unlabelled_queries_are_refused(model, splits):
    unlabelled = replace(splits.query, labels=np.zeros_like(splits.query.labels))
    with pytest.raises(InputError, match="No query shares a label"):
        evaluate_model(config(), replace(splits, query=unlabelled))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["output=file/below"], "Cannot write into"),
        (["codes=a.npz", "trained=run"], "Leave out trained="),
        (["task.cutoffs=[0]"], "Cut-offs"),
        (["task.examples=many"], "task.examples"),
        (["seed=-1"], "seed"),
        (["code_file.packed=true"], "leave out code_file"),
    ],
)
def test_bad_options_are_named(model, tmp_path, overrides, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        evaluate(config(*overrides))


def test_another_run_s_results_are_put_aside_and_a_failed_run_changes_nothing(model, capsys, monkeypatch):
    def files(folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}

    evaluate(config("output=out"))
    evaluate(config("output=out"))
    first = files("out")
    assert not Path("out/earlier").exists()
    for top in (5, 6):
        evaluate(config("output=out", f"task.top={top}"))
    assert "are now in out/earlier/2" in capsys.readouterr().out
    assert files("out/earlier/1") == first
    tops = [Comparison.read([Path(folder)]).top for folder in ("out/earlier/1", "out/earlier/2", "out")]
    assert tops == [None, 5, 6]

    last, model.category_bits = files("out"), 16
    monkeypatch.setattr("retrieval.evaluation.tasks.hashing.example_searches", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(config("output=out"))
    assert files("out") == last
