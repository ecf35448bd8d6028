"""Python, the command, the server and every export give the same objects."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import yaml
from fastapi.testclient import TestClient
from pycocotools.coco import COCO
from typer.testing import CliRunner

from retrieval import InputError, load_dataset
from retrieval.cli.app import app
from retrieval.evaluation.run import evaluate
from retrieval.models.detection.instances import NOTHING, ious
from retrieval.search import locating
from retrieval.settings import configure
from retrieval.web.access import Access
from retrieval.web.app import create_app


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def as_json(objects):
    return json.loads(json.dumps([[x.summary() for x in some] for some in objects]))


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def client(photos):
    served = create_app(photos, Access("secret"))
    return TestClient(served, "http://127.0.0.1", headers={"Authorization": "Bearer secret"})


@pytest.fixture(params=["word", "trained", "taught"])
def name(request, photos):
    if request.param == "taught":
        photos.teach("mine", text="red").label({photos.browse("red")[0].id: True})
    return {"word": "red", "trained": max(photos.counts(), key=photos.counts().get), "taught": "mine"}[
        request.param
    ]


def test_every_interface_gives_the_same_objects(photos, client, name):
    hits = photos.search(classes=name, k=4)
    objects = photos.locate(hits, name)
    assert all(objects)
    for some in objects:
        assert [x.score for x in some] == sorted((x.score for x in some), reverse=True)
        assert all(x.label == name and 0 <= x.box[0] < x.box[2] <= 240 and x.box[3] <= 180 for x in some)
    assert photos.locate([hit.id for hit in hits], name) == hits.locate() == objects
    asked = "search", "-c", photos.folder, "--class", name, "-k", 4, "--locate"
    assert [x["objects"] for x in json.loads(command(*asked, "--json"))["hits"]] == as_json(objects)
    printed = command(*asked, "--html", sheet := photos.folder.with_name("sheet.html"))
    assert len(printed.splitlines()) == 1 + 4 + sum(map(len, objects))
    assert sheet.read_text().count('class="box"') == sum(map(len, objects))
    served = [
        client.get(f"/api/images/{x.id}/objects", params={"class": name}).json()["objects"] for x in hits
    ]
    assert served == as_json(objects)


def test_exports_hold_every_object_and_read_each_picture_once(photos, client, name, tmp_path, opened):
    hits = photos.browse(name)
    photos.export_dataset(tmp_path / "set.json", name, background=2)
    assert len(opened) == len(set(opened)) > 0
    assert set(opened) <= {hit.path for hit in hits}
    opened.clear()
    for file in ("set.yaml", "set.csv"):
        photos.export_dataset(tmp_path / file, name, background=2)
    objects, coco = photos.locate(hits, name), COCO(tmp_path / "set.json")
    served = client.get("/api/images/export", params={"class": name, "format": "coco"}).json()
    assert opened == []

    expected = [x for some in objects for x in some]
    for annotations in (coco.dataset["annotations"], served["annotations"]):
        boxed = [x for x in annotations if x["located"]]
        assert [(x["score"], x["status"], x["iscrowd"]) for x in boxed] == [
            (x.score, "predicted", 0) for x in expected
        ]
    assert [x["labels"][0]["score"] for x in coco.dataset["images"][: len(hits)]] == [x.score for x in hits]
    for file in ("set.json", "set.yaml"):
        dataset = load_dataset(tmp_path / file)
        assert (dataset.labels.sum(), len(dataset.boxes)) == (len(hits), len(expected))
        assert ious(dataset.boxes.corners[:, None], np.array([x.box for x in expected])).max(0).min() > 0.99
    rows = [row for row in table(tmp_path / "set.csv") if row["label"]]
    assert [int(row["objects"]) for row in rows] == list(map(len, objects))
    assert photos.count(name) == len(rows)


def test_an_image_with_no_box_keeps_its_label_and_is_no_background(photos, tmp_path, monkeypatch):
    detected, calls = locating.detected, iter(range(999))
    monkeypatch.setattr(locating, "detected", lambda *x, **y: detected(*x, **y) if next(calls) else NOTHING)
    hits = photos.browse("red")
    hits.export(tmp_path / "set.yaml")
    config = yaml.safe_load((tmp_path / "set.yaml").read_text())
    assert "000001.png" in {path.name for path in (tmp_path / config["unboxed"]).iterdir()}
    for split in ("train", "val"):
        files = list((tmp_path / "set" / "labels" / split).iterdir())
        assert {len(line.split()) for x in files for line in x.read_text().splitlines() or [""]} == {5}
    assert load_dataset(tmp_path / "set.yaml").labels.sum() == len(hits)
    assert [table(tmp_path / "set" / "labels.csv")[0][x] for x in ("label", "x0", "objects")] == [
        "red",
        "",
        "0",
    ]

    monkeypatch.setattr(locating, "detected", lambda *_, **__: NOTHING)
    for file in ("none.json", "none.yaml"):
        dataset = load_dataset(hits.export(tmp_path / file)[0])
        assert (dataset.labels.sum(), len(dataset.boxes)) == (len(hits), 0)
    assert {(x["iscrowd"], x["located"]) for x in COCO(tmp_path / "none.json").anns.values()} == {(1, False)}


def test_a_list_keeps_its_rough_boxes_and_a_dataset_never_has_them(photos, tmp_path, opened):
    hits = photos.browse("red")
    rows = table(hits.export(tmp_path / "hits.csv")[0])
    assert [(float(x["x1"]), x["box_kind"], x["objects"]) for x in rows] == [
        (x.box[2], "rough", "") for x in hits
    ]
    command("export", tmp_path / "set.json", "--class", "red", "--no-locate", "-c", photos.folder)
    assert (len(load_dataset(tmp_path / "set.json").boxes), opened) == (0, [])
    with pytest.raises(InputError, match="YOLO has no label without a box"):
        hits.export(tmp_path / "set.yaml", locate=False)


def test_a_scene_gets_no_box_and_reads_no_picture(photos, monkeypatch, opened, caplog):
    monkeypatch.setattr("retrieval.models.detection.names.kind_shares", lambda *_: np.array([[0, 1, 0]]))
    assert (photos.locate(photos.browse("red")[:2], "red"), opened) == ([[], []], [])
    assert "gets no box" in caplog.text


def test_a_rejected_image_has_no_objects(photos):
    first, second = (hit.id for hit in photos.browse("red")[:2])
    photos.teach("mine", text="red").label({first: True, second: False})
    assert list(map(bool, photos.locate([first, second], "mine"))) == [True, False]


def test_another_detector_gives_its_own_boxes(photos, stand_in_detector):
    hits, other = photos.browse("red")[:2], stand_in_detector("owlv2")
    asked = (
        "search",
        "-c",
        photos.folder,
        "--class",
        "red",
        "-k",
        2,
        "--locate",
        "--json",
        "--detector",
        other,
    )
    own = photos.locate(hits, "red", other)
    assert [x["objects"] for x in json.loads(command(*asked))["hits"]] == as_json(own)
    assert own != photos.locate(hits, "red")


@pytest.mark.parametrize("images", [1, "a.jpg", [999], ["1"]])
def test_what_is_no_list_of_images_is_refused(photos, images):
    with pytest.raises(InputError, match=r"list of hits|no image with the id"):
        photos.locate(images, "red")


def test_the_server_refuses_a_download_that_would_take_too_long(client, monkeypatch, opened):
    monkeypatch.setattr("retrieval.web.routes.shapes.MOST_LOCATED", 2)
    answer = client.get("/api/images/export", params={"class": "red", "format": "yolo"})
    assert (answer.status_code, "retrieval export" in answer.text, opened) == (400, True, [])


def test_a_search_imports_no_detector_and_a_second_locating_no_network(photos):
    name = max(photos.counts(), key=photos.counts().get)
    photos.locate(photos.browse(name), name)
    code = f"""
import sys, retrieval
photos = retrieval.Collection({str(photos.folder)!r}, compiled=False)
hits = photos.browse({name!r})
assert not [x for x in sys.modules if "detection" in x]
assert any(photos.locate(hits, {name!r})) and not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_task_scores_words_beside_the_detector_alone(towers, tmp_path):
    options = "task=boxes", "task.images=all", "data=coco", f"data.root={towers.folder / 'squares'}"
    metrics = evaluate(
        configure("evaluate", *options, trained=str(towers.model.folder), output=str(tmp_path))
    )
    assert set(metrics["words"]) == {"located", "alone", "rough"}
    assert sum(x["objects"] for x in metrics["words"]["located"]["per_class"].values()) == 60
    assert metrics["words"]["rough"]["ap50"] > metrics["words"]["alone"]["ap50"]  # Its weights are random.
