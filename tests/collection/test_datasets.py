"""A dataset stands alone, loads in the tools that it is for, and harms no file of the user's."""

import json
import logging
import runpy
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image, ImageCms
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.datasets import CocoDetection

from retrieval import InputError, load_dataset, read_image
from retrieval.collection.export.datasets import dataset_writer, write_zip
from retrieval.collection.export.formats import coco_files

awkward = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("awkward.py"))))


def written(labelled, path, overwrite=False, pictures=True):
    return dataset_writer(path, overwrite, pictures)(labelled)[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def four(tmp_path):
    return awkward.labelled_pictures(tmp_path / "photos", 4)


@pytest.fixture(params=[1, 4, 40])
def moved(request, tmp_path):
    """Both formats in one place, which has since been moved, as the photographs have."""
    labelled = awkward.labelled_pictures(photos := tmp_path / "photos", request.param)
    before = contents(photos)
    for name in ("set.json", "set.yaml"):
        written(labelled, tmp_path / "out" / name)
    assert all(path.stat().st_nlink == 1 and not path.is_symlink() for path in contents(tmp_path / "out"))
    assert contents(photos) == before
    shutil.rmtree(photos)
    return (tmp_path / "out").rename(tmp_path / "elsewhere"), [image.labels[0] for image in labelled.images]


@pytest.mark.parametrize(
    ("root", "file"), [("set", "set.json"), ("set/images", "set/annotations/instances_default.json")]
)
def test_pycocotools_and_torchvision_find_each_box_on_its_object(moved, root, file):
    folder, labels = moved
    dataset = CocoDetection(folder / root, folder / file)
    assert len(dataset) == len(labels)
    for (picture, (annotation,)), label in zip(dataset, labels, strict=True):
        x, y, width, height = annotation["bbox"]
        assert picture.size == awkward.SIZE
        assert awkward.box_of_object(np.array(picture)) == pytest.approx((x, y, x + width, y + height), abs=2)
        assert dataset.coco.cats[annotation["category_id"]]["name"] == label.name
    coco = COCO(folder / file)
    assert coco.getCatIds(supNms=[labels[0].name]) == [1]
    scoring = COCOeval(coco, coco.loadRes([dict(x, segmentation=None) for x in coco.anns.values()]), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_a_yolo_dataset_has_both_splits_and_pictures_that_no_trainer_mends(moved):
    folder, labels = moved
    config, seen = yaml.safe_load((folder / "set.yaml").read_text()), set()
    assert list(config["names"].values()) == awkward.CLASSES
    for split in ("train", "val"):
        pictures = list((folder / config[split]).iterdir())
        assert pictures
        for path in pictures:
            assert path.read_bytes().endswith({".jpg": b"\xff\xd9", ".png": b"IEND\xaeB`\x82"}[path.suffix])
            line = (folder / "set" / "labels" / path.parent.name / f"{path.stem}.txt").read_text()
            number, x, y, width, height = map(float, line.split())
            box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * (
                awkward.SIZE * 2
            )
            with Image.open(path) as picture:
                assert (picture.mode, picture.getexif().get(0x0112, 1)) == ("RGB", 1)
                assert awkward.box_of_object(np.array(picture)) == pytest.approx(box, abs=2)
            assert config["names"][number] == labels[int(path.stem) - 1].name
            seen.add(path.stem)
    assert len(seen) == len(labels)


@pytest.mark.parametrize("name", ["set.json", "set.yaml"])
def test_load_dataset_reads_them_whole(moved, name):
    folder, labels = moved
    dataset = load_dataset(folder / name)
    assert (dataset.classes, dataset.skipped, len(dataset)) == (
        [x.lower() for x in awkward.CLASSES],
        [],
        len(labels),
    )
    for row, path in enumerate(dataset.paths):
        boxes, label = dataset.boxes.of(row), labels[int(Path(path).stem) - 1]
        assert [dataset.classes[x] for x in boxes.label] == [label.name.lower()]
        assert awkward.box_of_object(read_image(path)) == pytest.approx(boxes.corners[0], abs=2)


def test_datasets_side_by_side_keep_their_own_pictures(tmp_path, four):
    for name in ("a", "b-a", "b-a 2.0"):
        dataset = load_dataset(written(four, tmp_path / f"{name}.json"))
        assert {Path(path).parents[1].name for path in dataset.paths} == {name}


def test_a_table_is_read_back_whatever_its_names(tmp_path):
    labelled = awkward.labelled_pictures(tmp_path / "photos", 40)
    dataset = load_dataset(written(labelled, tmp_path / "set.csv"))
    found = {
        path: dataset.classes[row.argmax()] for path, row in zip(dataset.paths, dataset.labels, strict=True)
    }
    assert found == {image.path: image.labels[0].name.lower() for image in labelled.images}
    assert dataset.labels.sum() == 40


def test_a_plain_photograph_is_copied_and_one_with_other_colours_is_converted(tmp_path, four):
    plain, wide = (Path(image.path) for image in four.images[::3])
    picture, srgb = Image.new("RGB", awkward.SIZE, (200, 60, 60)), ImageCms.createProfile("sRGB")
    picture.save(plain, icc_profile=ImageCms.ImageCmsProfile(srgb).tobytes())
    picture.save(wide, icc_profile=awkward.MAKERS["icc"](1.0, np.diag([0.9642, 1, 0.8249])))
    written(four, tmp_path / "set.json")
    assert (tmp_path / "set" / "images" / "000001.jpg").read_bytes() == plain.read_bytes()
    with Image.open(tmp_path / "set" / "images" / "000004.jpg") as copy:
        assert "icc_profile" not in copy.info
        assert (
            abs(np.array(copy, int) - read_image(wide)).max() <= 3 < abs(np.array(copy, int) - picture).max()
        )


def test_labels_alone_name_the_photographs_where_they_lie(tmp_path, four):
    dataset = load_dataset(written(four, tmp_path / "out" / "set.json", pictures=False))
    assert list(dataset.paths) == [image.path for image in four.images]
    written(four, tmp_path / "out" / "other.yaml", pictures=False)
    assert {path.suffix for path in contents(tmp_path / "out")} == {".json", ".yaml", ".txt", ".csv"}


def test_the_room_is_told_first_and_a_full_disk_is_refused(tmp_path, four, caplog, monkeypatch):
    with caplog.at_level(logging.INFO, "retrieval"):
        written(four, tmp_path / "set.json")
    assert "needs about 0.0 MB for 4 pictures" in caplog.text
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=999))
    with pytest.raises(InputError, match="--no-pictures"):
        written(four, tmp_path / "other.json")
    assert not list(tmp_path.glob("other*"))


@pytest.mark.parametrize("fault", ["gone", "cut short", "another size"])
def test_a_failure_leaves_the_earlier_dataset_whole(tmp_path, four, fault):
    before, source = contents(written(four, tmp_path / "out" / "set.yaml").parent), Path(four.images[0].path)
    if fault == "gone":
        source.unlink()
    elif fault == "cut short":
        source.write_bytes(source.read_bytes()[:-200])
    else:
        Image.new("RGB", (30, 30)).save(source)
    with pytest.raises(InputError, match=r"shot\.jpg"):
        written(four, tmp_path / "out" / "set.yaml")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("name", ["set.yaml", "set/labels/train/000001.txt", "set/images/val/000004.jpg"])
@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_corrected_dataset_is_replaced_only_if_asked(tmp_path, four, name, change):
    path = written(four, tmp_path / "out" / "set.yaml")
    first = contents(path.parent)
    assert contents(written(four, path).parent) == first
    if change == "deleted":
        (path.parent / name).unlink()
    else:
        (path.parent / name).write_bytes(first[path.parent / name][:-2] + b"!!")
    if (corrected := contents(path.parent)) and (name, change) != ("set.yaml", "deleted"):
        with pytest.raises(InputError, match="--overwrite"):
            written(four, path)
        assert contents(path.parent) == corrected
    assert contents(written(four, path, overwrite=True).parent) == first


def test_a_smaller_dataset_takes_away_only_its_own_files(tmp_path, four):
    for name in ("set.json", "set.yaml"):
        written(four, tmp_path / name)
    (own := tmp_path / "set" / "images" / "train" / "mine.jpg").write_text("mine")
    (cache := tmp_path / "set" / "labels" / "train.cache").write_text("the earlier labels")
    written(four._replace(images=four.images[:1]), tmp_path / "set.yaml", overwrite=True)
    assert sorted(path.name for path in (tmp_path / "set" / "images").glob("*/*")) == [
        "000001.jpg",
        own.name,
    ]
    assert (len(load_dataset(tmp_path / "set.json")), cache.exists()) == (4, False)
    (taken := own.with_name("000002.jpg")).write_text("mine too")
    with pytest.raises(InputError, match=r"000002\.jpg exists"):
        written(four, tmp_path / "set.yaml")
    assert taken.read_text() == "mine too"


@pytest.mark.parametrize("listed", [None, "../turned/shot.jpg", "link/shot.jpg", "WHOLE"])
def test_no_export_deletes_a_photograph_whatever_its_folder_claims(tmp_path, four, listed):
    (folder := tmp_path / "photos" / "0" / "set").mkdir()
    (folder / "link").symlink_to(folder.with_name("turned"))
    if listed:
        files = {listed.replace("WHOLE", four.images[0].path): ""}
        (folder / ".retrieval-export.json").write_text(
            json.dumps({"version": 1, "datasets": {"coco": files}})
        )
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds other files"):
        written(four, folder.with_suffix(".json"), overwrite=True)
    assert contents(tmp_path) == before


def test_a_dataset_is_not_written_over_its_own_photographs(tmp_path, four):
    written(four, tmp_path / "set.json")
    again = four._replace(
        images=[four.images[3]._replace(path=str(tmp_path / "set" / "images" / "000004.jpg"))]
    )
    with pytest.raises(InputError, match="themselves lie in"):
        written(again, tmp_path / "set.json")


def test_a_download_holds_the_same_files(tmp_path, four):
    with (tmp_path / "set.zip").open("wb") as file:
        write_zip("set.json", coco_files(four, "set", True), file)
    zipfile.ZipFile(tmp_path / "set.zip").extractall(tmp_path / "out")
    unpacked = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    assert contents(written(four, tmp_path / "out" / "set.json").parent) == unpacked


@pytest.mark.parametrize("name", ["set.json", "set.yaml"])
def test_an_export_among_the_photographs_is_not_indexed(photos, album, name):
    photos.search(id=1, k=4).export(album / name)
    assert (len(list((album / "set").rglob("*.jpg"))), photos.add().total) == (4, 6)
