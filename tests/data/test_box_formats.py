import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from retrieval import InputError, load_dataset

BOX = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
XML = (
    "<annotation><filename>a.jpg</filename><size><width>64</width><height>48</height></size>"
    f"<object><name>piñata</name><difficult>0</difficult>{BOX}</object></annotation>"
)
OBJECT = ("piñata", [10, 5, 30, 20], False)


@pytest.fixture
def voc(tmp_path, put):
    def read(xml, **picture):
        put(tmp_path / "JPEGImages/a.jpg", **picture)
        put(tmp_path / "Annotations/a.xml", xml)
        return load_dataset(tmp_path, format="voc")

    return read


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        "\ufeff" + XML,
        '\n<?xml version="1.0"?>' + XML,
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + XML).encode("latin-1"),
        ('<?xml version="1.0" encoding="GB18030"?>' + XML).encode("gb18030"),
        XML.replace("piñata", "\n PIÑATA "),
        XML.replace("piñata", "pi&#241;<!-- sic -->ata"),
        XML.replace(">11<", ">11.0<"),
        XML.replace("<difficult>0</difficult>", ""),
        XML.replace("<name>", f"<part><name>head</name>{BOX.replace('11', '1')}</part><name>"),
        XML.replace("<xmin>11</xmin>", "").replace("</bndbox>", "<xmin>11</xmin></bndbox>"),
        XML.replace(">11<", ">30<", 1).replace("<xmax>30", "<xmax>11"),
        XML.replace(">64<", ">0<").replace(">48<", "><"),
        XML.replace("a.jpg", "stale.png"),
        XML.replace("<annotation>", '<annotation xmlns="urn:tool">'),
    ],
)
def test_voc_spellings(voc, objects_of, xml):
    dataset = voc(xml)
    assert (objects_of(dataset), dataset.skipped, dataset.notes) == ([OBJECT], [], [])


def test_voc_reports_what_it_cannot_use(voc, put, tmp_path):
    for name, xml in {"cut": XML[:90], "word": XML.replace(">11<", ">x<"), "gone": XML}.items():
        put(tmp_path / f"Annotations/{name}.xml", xml)
    for name in ("cut", "word", "spare"):
        put(tmp_path / f"JPEGImages/{name}.jpg")
    dataset = voc(XML)
    assert dataset.names == ["JPEGImages/a.jpg"]
    assert {problem.path.rpartition("/")[2]: problem.cause for problem in dataset.skipped} == {
        "cut.xml": "malformed",
        "word.xml": "malformed",
        "gone.xml": "missing_image",
        "spare.jpg": "no_annotation",
    }


def test_xml_entities_are_not_expanded(voc, put, tmp_path):
    private = put(tmp_path / "private.txt", "hidden words")
    nested = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(9)) + '<!ENTITY e9 "ha">'
    for entities in (f'<!ENTITY e0 SYSTEM "{private.as_uri()}">', '<!ENTITY e0 "hidden words">', nested):
        dataset = voc(f"<!DOCTYPE annotation [{entities}]>" + XML.replace("piñata", "&e0;"))
        assert (dataset.classes, [problem.cause for problem in dataset.skipped]) == ([], ["malformed"])
        assert "hidden" not in dataset.skipped[0].detail


def test_boxes_follow_a_picture_that_was_resized(voc, objects_of):
    assert objects_of(voc(XML, size=(128, 96))) == [("piñata", [20, 10, 60, 40], False)]


def test_a_size_that_fits_nothing_keeps_the_labels_only(voc):
    dataset = voc(XML, size=(64, 100))
    assert (dataset.labels.tolist(), len(dataset.boxes), dataset.notes[0].cause) == (
        [[True]],
        0,
        "wrong_size",
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_stored_pixels_are_turned_upright(voc, objects_of, orientation):
    mask = Image.new("L", (64, 48))
    mask.paste(255, OBJECT[1])
    mask.getexif()[0x0112] = orientation
    assert objects_of(voc(XML, orientation=orientation))[0][1] == list(
        ImageOps.exif_transpose(mask).getbbox()
    )
    assert objects_of(voc(XML, size=(48, 64), orientation=orientation)) == [OBJECT]


def test_boxes_are_clipped_and_empty_ones_noted(voc, objects_of):
    assert objects_of(voc(XML.replace(">11<", ">0<").replace(">30<", ">70<")))[0][1] == [0, 5, 64, 20]
    for start in ("80", "nan"):
        dataset = voc(XML.replace(">11<", f">{start}<").replace(">30<", ">90<"))
        assert (len(dataset.boxes), dataset.labels.sum(), dataset.notes[0].cause) == (0, 1, "empty_box")


def test_voc_exports_with_split_folders(tmp_path, put):
    for split in ("train", "valid"):
        put(tmp_path / split / "a.jpg")
        put(tmp_path / split / "a.xml", XML)
    assert load_dataset(tmp_path).names == ["train/a.jpg", "valid/a.jpg"]
    assert load_dataset(tmp_path, "valid").names == ["valid/a.jpg"]


def coco_content():
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": 64, "height": 48},
            {"id": 2, "file_name": "b.jpg"},
        ],
        "categories": [{"id": 90, "name": "Kite"}, {"id": 9, "name": "drum"}],
        "annotations": [
            {"image_id": "7", "category_id": 90.0, "bbox": [10, 5, 20, 15]},
            {
                "image_id": 7,
                "category_id": 9,
                "bbox": [0, 0, 8, 8],
                "iscrowd": 1,
                "segmentation": {"counts": [1]},
            },
            {"image_id": 8, "category_id": 9, "bbox": [0, 0, 8, 8]},
        ],
    }


@pytest.mark.parametrize(
    ("file", "pictures"),
    [
        ("labels.json", "."),
        ("result.json", "images"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_default.json", "images/default"),
        ("valid/_annotations.coco.json", "valid"),
    ],
)
def test_coco_layouts(tmp_path, put, objects_of, file, pictures):
    for folder in (pictures, "train2017") if "val" in file else (pictures,):
        put(tmp_path / folder / "a.jpg")
        put(tmp_path / folder / "b.jpg")
    put(tmp_path / file, "\ufeff" + json.dumps(coco_content()))
    dataset = load_dataset(tmp_path)
    assert dataset.paths == [str(tmp_path / pictures / name) for name in ("a.jpg", "b.jpg")]
    assert dataset.classes == ["drum", "kite"]
    assert objects_of(dataset) == [("drum", [0, 0, 8, 8], True), ("kite", [10, 5, 30, 20], False)]
    assert not dataset.labels[1].any()
    assert [problem.cause for problem in dataset.skipped] == ["unknown_id"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"id": 2', '"id": 7', "two images have the id 7"),
        ('"Kite"', '""', "category 90 has no name"),
        ('"categories"', '"kinds"', "missing required field `categories`"),
        ('"a.jpg",', '"a.jpg"', "line 6"),
    ],
)
def test_bad_coco_names_the_cause(tmp_path, put, old, new, message):
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        load_dataset(put(tmp_path / "a.json", json.dumps(coco_content(), indent=1).replace(old, new)))


def test_yolo_as_roboflow_exports_it(tmp_path, put, objects_of):
    put(tmp_path / "data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [no, 007]\n")
    rows = {"a": "0 .5 .5 .5 .5 .9\n1 0 0 .5 0 .25 .5\n", "pixels": "0 30 20 8 8", "class": "2 .5 .5 .1 .1"}
    for name, text in rows.items():
        put(tmp_path / f"train/images/{name}.jpg")
        put(tmp_path / f"train/labels/{name}.txt", text)
    put(tmp_path / "train/images/background.jpg")
    put(tmp_path / "train/labels/orphan.txt", "")
    dataset = load_dataset(tmp_path)
    assert dataset.names == ["train/images/a.jpg", "train/images/background.jpg"]
    assert objects_of(dataset) == [("007", [0, 0, 32, 24], False), ("no", [16, 12, 48, 36], False)]
    assert [problem.cause for problem in dataset.skipped] == ["malformed", "malformed", "missing_image"]


def test_yolo_beside_its_pictures_and_from_a_list(tmp_path, put):
    put(tmp_path / "shots/a.jpg")
    put(tmp_path / "shots/a.txt", "1 .5 .5 .5 .5")
    put(tmp_path / "shots/classes.txt", "kite\npaper boat\n")
    put(tmp_path / "train.txt", "./shots/a.jpg\n")
    put(tmp_path / "set.yaml", "path: /another/machine\ntrain: train.txt\nnames: {1: paper boat, 0: kite}\n")
    for dataset in (load_dataset(tmp_path / "shots"), load_dataset(tmp_path / "set.yaml", "train")):
        assert dataset.classes == ["kite", "paper boat"]
        np.testing.assert_array_equal(dataset.labels, [[False, True]])


def test_a_pose_is_not_taken_for_an_outline(tmp_path, put, objects_of):
    put(tmp_path / "images/a.jpg")
    put(tmp_path / "labels/a.txt", "0 0.5 0.5 0.25 0.5 0.5 0.5 2 0.4 0.4 1\n")
    assert objects_of(load_dataset(tmp_path)) == [("0", [24, 12, 40, 36], False)]


def test_fractions_are_not_taken_for_pixels(tmp_path, put):
    put(tmp_path / "a.jpg")
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "kite"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0.1, 0.2, 0.5, 0.5]}],
    }
    dataset = load_dataset(put(tmp_path / "a.json", json.dumps(content)))
    assert (dataset.labels.tolist(), len(dataset.boxes)) == ([[True]], 0)
    assert "fractions" in dataset.notes[0].detail
