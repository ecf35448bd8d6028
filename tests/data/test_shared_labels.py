import json

import numpy as np
import pytest

from retrieval import load_dataset


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "awkward/expected.json").read_text())


def test_awkward_voc(shared, expected, objects_of):
    folder = shared / "awkward"
    dataset = load_dataset(folder / "voc")
    skips = {str(folder / case["file"]): case["skip"] for case in expected["voc"] if case["skip"]}
    assert {problem.path: problem.cause for problem in dataset.skipped} == skips
    assert len(dataset) + len(skips) == len(expected["voc"])
    for case in expected["voc"]:
        if not case["skip"]:
            assert objects_of(dataset, dataset.paths.index(str(folder / case["image"]))) == sorted(
                (found["name"], np.subtract(found["box"], [1, 1, 0, 0]).tolist(), found["difficult"])
                for found in case["objects"]
            )


def test_awkward_coco(shared, expected, objects_of):
    dataset = load_dataset(shared / "awkward/coco/instances.json")
    assert len(dataset) == len(expected["coco"])
    for case in expected["coco"]:
        objects = [(found["name"], *found["bbox"], found["crowd"]) for found in case["objects"]]
        assert objects_of(dataset, dataset.paths.index(str(shared / "awkward" / case["image"]))) == sorted(
            (name, [x, y, x + width, y + height], crowd) for name, x, y, width, height, crowd in objects
        )


def test_awkward_tables(shared, expected, labels_of):
    for case in expected["tables"]:
        dataset = load_dataset(shared / "awkward" / case["file"])
        assert dataset.classes == list(map(str, case["classes"]))
        rows = {name.removeprefix("tables/"): set(map(str, labels)) for name, labels in case["rows"].items()}
        assert (labels_of(dataset), dataset.skipped) == (rows, [])


def test_voc2006_sample(shared, objects_of, tmp_path, put):
    dataset = load_dataset(shared / "formats/voc2006")
    assert objects_of(dataset) == [("cat", [10, 134, 333, 410], False)]
    assert [problem.cause for problem in dataset.skipped] == ["missing_image"] * 12
    for file in (shared / "formats/voc2006/Annotations").iterdir():
        put(tmp_path / f"{file.stem}.png")
    dataset = load_dataset(shared / "formats/voc2006", images=tmp_path)
    assert len(dataset) == 13
    assert " ".join(dataset.classes) == "bicycle bus car cat cow dog horse motorbike person sheep"


def test_yolo_sample(shared):
    dataset = load_dataset(shared / "formats/yolo")
    rows = sum(len(file.read_text().splitlines()) for file in (shared / "formats/yolo/labels").rglob("*.txt"))
    assert (len(dataset), len(dataset.boxes), dataset.classes[9]) == (12, rows, "traffic light")


def test_hash_list_samples(shared):
    files = sorted((shared / "formats/hash_lists").rglob("*.txt"))
    assert len(files) == 10
    for file in files:
        flags = np.loadtxt(file, dtype=str)[:, 1:] == "1"
        np.testing.assert_array_equal(load_dataset(file, labels_only=True).labels, flags)
        assert len(load_dataset(file).skipped) == 40
