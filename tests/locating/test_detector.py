"""The detector and its arithmetic, against transformers, torchvision and pycocotools."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert, nms

from retrieval import InputError
from retrieval.common import devices
from retrieval.data.dataset import Boxes
from retrieval.data.images import content_digest
from retrieval.evaluation.tasks.boxes import box_figures
from retrieval.models.detection import sources
from retrieval.models.detection.detector import Detector, detected, patch_logits
from retrieval.models.detection.instances import Instances, ious, suppress
from retrieval.models.detection.owl import Owl
from retrieval.models.detection.passes import File
from retrieval.models.network import hub


def random_boxes(rng, count):
    corners = rng.random((count, 2)) * 0.6
    return np.hstack([corners, corners + 0.1 + 0.3 * rng.random((count, 2))])


@pytest.fixture
def picture(tmp_path, monkeypatch):
    monkeypatch.setenv("RETRIEVAL_CACHE", str(tmp_path / "cache"))
    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((64, 48), Image.BICUBIC).save(path := tmp_path / "a.png")
    return path


@pytest.mark.parametrize("seed", range(5))
def test_suppression_is_torchvisions(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 80), rng.random(80)
    assert (
        suppress(boxes, scores, 0.4).tolist() == nms(torch.tensor(boxes), torch.tensor(scores), 0.4).tolist()
    )


@pytest.mark.parametrize("seed", range(5))
def test_ap50_is_that_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    truth = Boxes(
        rng.integers(12, size=70), rng.integers(3, size=70), random_boxes(rng, 70), rng.random(70) < 0.15
    )
    found, results = [[], [], []], []
    for label, image in np.ndindex(3, 12):
        own = truth.of(image)
        near = own.corners[own.label == label].repeat(2, 0)
        boxes = np.vstack([near + rng.uniform(-0.045, 0.045, near.shape), random_boxes(rng, 3)])
        found[label].append(some := Instances(rng.permutation(boxes), np.sort(rng.random(len(boxes)))[::-1]))
        results += [
            {"image_id": image, "category_id": label, "bbox": [*x[:2], *x[2:] - x[:2]], "score": score}
            for x, score in zip(*some, strict=True)
        ]
    objects = zip(truth.image.tolist(), truth.label.tolist(), truth.corners, truth.difficult, strict=True)
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(12)],
        "categories": [{"id": n} for n in range(3)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": label, "iscrowd": int(crowd), "area": 1}
            | {"bbox": [*x[:2], *x[2:] - x[:2]]}
            for n, (image, label, x, crowd) in enumerate(objects, 1)
        ],
    }
    coco.createIndex()
    scoring = COCOeval(coco, coco.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert 0.1 < box_figures(found, truth, "abc")["ap50"] == pytest.approx(scoring.stats[1], abs=1e-9)


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
@pytest.mark.parametrize("way", ["float32", "int8", "accelerator"])
def test_the_two_sides_give_what_transformers_gives_whole(
    stand_in_detector, picture, monkeypatch, family, way
):
    import transformers

    if way != "int8":
        monkeypatch.setattr(devices, "has_fast_int8", lambda _: False)
    if way == "accelerator":
        monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
    folder, texts = stand_in_detector(family), ["a kite", "dog"]
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        Image.open(picture), [texts], return_tensors="pt"
    )
    with torch.no_grad():
        expected = model(**inputs)
    boxes = box_convert(expected.pred_boxes[0], "cxcywh", "xyxy").numpy()
    boxes = (boxes / ([1, 0.75] * 2 if family == "owlv2" else 1)).clip(0, 1)
    inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
    (patches,) = Detector(folder, "cpu").candidates([File(str(picture))])
    slack = 0.03 if way == "int8" or family == "owlv2" else 0.005  # We resample twice for OWLv2.
    np.testing.assert_allclose(patches["boxes"], boxes[inside], atol=slack)
    logits = patch_logits(patches, Owl(folder).text_vectors(texts))
    np.testing.assert_allclose(logits.T, expected.logits[0, inside], atol=3 * slack)


def test_a_file_is_read_once_and_a_damaged_entry_again(stand_in_detector, picture, opened, caplog):
    file, detector = File(str(picture), content_digest(picture)), Detector(stand_in_detector(), "cpu")
    first, same = detector.candidates([file, file])
    (again,) = Detector(stand_in_detector(), "cpu").candidates([file])
    assert len(opened) == 1
    detector.shelf.file(file.digest).write_bytes(b"cut")
    mended, gone = detector.candidates([file, File(str(picture.with_name("gone.png")), "00")])
    assert all((x["vectors"] == first["vectors"]).all() for x in (same, again, mended))
    assert gone is None
    assert "gone.png" in caplog.text


def test_other_weights_in_the_same_folder_have_their_own_cache(stand_in_detector, picture, tmp_path):
    before = Detector(folder := shutil.copytree(stand_in_detector(), tmp_path / "mine")).shelf.folder
    shutil.copyfile(stand_in_detector("owlv2") / sources.WEIGHTS, folder / sources.WEIGHTS)
    assert Detector(folder).shelf.folder != before


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("name", "neither a folder"),
        ("empty", "has no model.safetensors"),
        ("kind", "OWL-ViT"),
        ("cut", "be used"),
    ],
)
def test_a_wrong_detector_is_explained(stand_in_detector, picture, tmp_path, fault, message):
    folder = shutil.copytree(stand_in_detector(), tmp_path / "mine")
    if fault == "kind":
        (folder / "config.json").write_text(json.dumps({"model_type": "detr"}))
    elif fault == "cut":
        (folder / sources.WEIGHTS).write_bytes(b"half")
    with pytest.raises(InputError, match=message):
        Detector({"name": "owl vit", "empty": tmp_path}.get(fault, folder)).queries(["dog"])


def test_the_size_is_said_before_the_download(monkeypatch, tmp_path, caplog):
    def refuse(repository, commit, name):
        assert (commit, "0.6 GB" in caplog.text) == (sources.PINNED.commit, True)
        raise OSError("offline")

    monkeypatch.setattr(hub, "_caches", lambda: [tmp_path])
    monkeypatch.setattr(hub, "_download", refuse)
    with (
        caplog.at_level(logging.WARNING),
        pytest.raises(InputError, match=r"could not be downloaded.*offline"),
    ):
        sources.folder_of(sources.DEFAULT)


def test_the_real_detector_boxes_each_of_three_balls(picture):
    try:
        sources.folder_of(sources.DEFAULT)
    except InputError as error:
        pytest.skip(f"the detector cannot be downloaded: {error}")
    balls = np.array([[40, 60, 160, 180], [260, 250, 400, 390], [470, 70, 570, 170]])
    draw = ImageDraw.Draw(image := Image.new("RGB", (640, 480), (225, 235, 225)))
    for ball in balls.tolist():
        draw.ellipse(ball, (210, 30, 30))
    image.save(picture)
    detector = Detector(sources.DEFAULT, "cpu")
    (patches,) = detector.candidates([File(str(picture))])
    found, absent = (detected(patches, query[None]) for query in detector.queries(["red ball", "giraffe"]))
    assert (ious(found.boxes[:3, None] * [640, 480, 640, 480], balls).max(0) > 0.8).all()
    assert absent.scores.max(initial=0) < found.scores[2] / 3
