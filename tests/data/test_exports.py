"""What labelling tools export. Unless a test says otherwise, a.jpg has a kite in BOX and b.jpg a drum."""

import csv
import io
import json

import pytest

from retrieval import InputError, load_dataset
from retrieval.data.loading import load_splits
from tests.data.labelling import ROW, causes, coco

BOX = [16, 12, 48, 36]  # in a picture of 64 by 48
KITE = [("kite", BOX, False)]
PERCENT = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0}
SIZE = {"original_width": 64, "original_height": 48}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "filename, kite, drum\na.jpg, 1, 0\nb.jpg, 0, 1"),
        ("_annotations.csv", "filename,width,height,class,xmin\na.jpg,64,48,kite,1\nb.jpg,64,48,drum,0"),
        ("_annotations.csv", "a.jpg,1,0,30,20,kite\nb.jpg,0,1,40,30,drum"),
        ("labels.csv", "kite,1,2,30,20,a.jpg,64,48\ndrum,5,6,40,30,b.jpg,64,48"),
        ("labels.csv", "label_name,bbox_x,bbox_y,image_name\nkite,1,2,a.jpg\ndrum,5,6,b.jpg"),
        ("labels.csv", 'a.jpg,"[kite]"\nb.jpg,"[drum]"'),
        (
            "labels.json",
            [{"image": "a.jpg", "annotations": ["kite"]}, {"image": "b.jpg", "annotations": ["drum"]}],
        ),
    ],
)
def test_a_label_file_in_each_split_folder(tree, labels_of, name, text):
    files = {f"{split}/{name}": text for split in ("train", "valid")}
    root = tree("train/a.jpg train/b.jpg valid/a.jpg valid/b.jpg test/c.jpg", files)
    splits = load_splits(root)
    assert labels_of(splits.train) == {"train/a.jpg": {"kite"}, "train/b.jpg": {"drum"}}
    assert labels_of(splits.query) == {"valid/a.jpg": {"kite"}, "valid/b.jpg": {"drum"}}
    assert [x.path for x in load_dataset(root).notes if x.cause == "unused_split"] == [str(root / "test")]


@pytest.mark.parametrize(
    ("categories", "used", "classes", "notes"),
    [
        ([("Toys ", "none"), ("kite", "toys"), ("drum", "toys")], [1], ["kite", "drum"], ["parent_category"]),
        ([("kite", "none"), ("kite", "kite")], [1], ["kite"], ["parent_category"]),
        ([("toys", "none"), ("kite", "toys")], [0, 1], ["toys", "kite"], []),
        ([("person", "person"), ("kite", "sports")], [1], ["person", "kite"], []),
        ([("Kite", "birds"), ("kite", "toys")], [0, 1], ["kite"], ["same_name"]),
        ([("1", ""), ("2", "")], [0], ["1", "2"], ["unnamed_classes"]),
    ],
)
def test_coco_categories(tree, categories, used, classes, notes):
    dataset = load_dataset(tree("a.jpg", {"a.json": coco(categories, used)}))
    assert (dataset.classes, causes(dataset), len(dataset.boxes)) == (classes, notes, len(used))


@pytest.mark.parametrize(
    ("image", "picture"),
    [
        ({"coco_url": "http://example.org/train2017/a.jpg", "neg_category_ids": [3]}, "train2017/a.jpg"),
        ({"file_name": "../../label-studio/media/upload/1/0a1b2c3d-a.jpg"}, "images/0a1b2c3d-a.jpg"),
        ({"file_name": "/data/upload/1/0a1b2c3d-a.jpg"}, "images/a.jpg"),
        ({"file_name": "/data/local-files/?d=my%20set/shots/a.jpg"}, "shots/a.jpg"),
        ({"file_name": "s3://bucket/shots/caf%C3%A9.jpg?signature=x/y"}, "shots/café.jpg"),
        ({"file_name": "a"}, "a.jpg"),
    ],
)
def test_however_a_tool_names_a_picture(tree, objects_of, image, picture):
    files = {"lvis_v1_val.json": coco([("kite", "")], [0], image), "a.NEF": b"", "a.psd": b""}
    dataset = load_dataset(tree(f"{picture} val2017/b.jpg", files))
    assert (dataset.names, objects_of(dataset)) == ([picture], KITE)


def test_two_uploads_never_share_a_picture(tree, labels_of):
    dataset = load_dataset(tree("a.jpg", {"a.csv": "0a1b2c3d-a.jpg,kite\nffffffff-a.jpg,drum"}))
    assert (labels_of(dataset), len(dataset.skipped)) == ({"a.jpg": {"kite"}}, 1)


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        ({"choices": ["kite", "paper, boat"]}, {"kite", "paper, boat"}),
        ([PERCENT | SIZE | {"rectanglelabels": ["kite"]}], {"kite"}),
        ([SIZE | {"rle": [1] * 70_000, "brushlabels": ["kite"]}], {"kite"}),
        ([{"taxonomy": [["toy", "kite"]]}], {"toy", "kite"}),
    ],
)
@pytest.mark.parametrize("form", ["csv", "json"])
def test_label_studio_tables_and_short_json(tree, labels_of, cell, wanted, form):
    work = {"annotator": 1, "annotation_id": 1, "lead_time": 0.5, "created_at": "2024-05-01", "id": 1}
    rows = [work | {"image": f"/data/upload/4/{x}.jpg", "what": y} for x, y in (("a", cell), ("b", "drum"))]
    writer = csv.DictWriter(table := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows([rows[0] | {"what": json.dumps(cell)}, rows[1]])
    root = tree("images/a.jpg images/b.jpg", {f"export.{form}": table.getvalue() if form == "csv" else rows})
    assert labels_of(load_dataset(root)) == {"images/a.jpg": wanted, "images/b.jpg": {"drum"}}


@pytest.mark.parametrize(
    "value",
    [
        PERCENT | {"rectanglelabels": ["kite"]},
        {"x": 75, "y": 25, "width": 37.5, "height": 200 / 3, "rotation": 90, "rectanglelabels": ["kite"]},
        {"points": [[25, 25], [75, 50], [50, 75]], "polygonlabels": ["kite"]},
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["kite"]},
    ],
)
def test_label_studio_tasks(tree, objects_of, labels_of, value):
    guess = {"result": [{"value": {"choices": ["boat"]}}]}
    results = [
        SIZE | {"value": value},
        {"value": {"choices": ["day"]}},
        {"type": "relation", "labels": ["on"]},
    ]
    tasks = [
        {"data": {"img": "a.jpg"}, "annotations": [{"result": results}], "predictions": [guess]},
        {"data": {"img": "b.jpg"}, "annotations": [guess | {"was_cancelled": True}]},
        {"data": {"img": "c.jpg"}, "annotations": [{"result": []}, {"result": []}]},
    ]
    dataset = load_dataset(tree("a.jpg b.jpg c.jpg", {"project.json": tasks}))
    assert (objects_of(dataset), labels_of(dataset)) == (KITE, {"a.jpg": {"kite", "day"}, "c.jpg": set()})
    assert ([x.cause for x in dataset.skipped], causes(dataset)) == (
        ["no_annotation"],
        ["several_annotations"],
    )


def test_create_ml_and_vgg(tree, objects_of):
    centred = {"label": "kite", "coordinates": {"x": 32, "y": 24, "width": 32, "height": 24}}
    outline = {"all_points_x": [16, 48, 20], "all_points_y": [12, 20, 36]}
    region = {"shape_attributes": outline, "region_attributes": {"label": "kite"}}
    for content in (
        [{"image": "a.jpg", "annotations": [centred]}],
        {"a.jpg": {"size": 9, "filename": "a.jpg", "regions": {"0": region}}},
    ):
        assert objects_of(load_dataset(tree("a.jpg", {"labels.json": content}))) == KITE
    with pytest.raises(InputError, match="record 1 are malformed"):
        load_dataset(tree("", {"labels.json": [{"image": "a.jpg", "annotations": [{"result": 1}]}]}))


@pytest.mark.parametrize(
    ("labels", "pictures"), [("", ""), ("labels/", "images/"), ("val/", "val/"), ("val/json/", "val/images/")]
)
def test_labelme(tree, objects_of, labels_of, labels, pictures):
    shapes = [
        {"label": "kite", "points": [[48, 36], [16, 12]], "shape_type": "rectangle"},
        {"label": "drum", "points": [[20, 20], [23, 24]], "shape_type": "circle"},
        {"label": "dot", "points": [[5, 5]], "shape_type": "point"},
        {"label": "__ignore__", "points": [[0, 0], [9, 9], [0, 9]]},
    ]
    content = {"flags": {"day": True, "night": False}, "shapes": shapes, "imagePath": "..\\x\\a.jpg"}
    files = {f"{labels}a.json": content, f"{labels}b.json": '{"shapes": ['}
    dataset = load_dataset(tree(f"{pictures}a.jpg {pictures}b.jpg", files))
    assert labels_of(dataset) == {f"{pictures}a.jpg": {"kite", "drum", "dot", "day"}}
    assert objects_of(dataset) == [("drum", [15, 15, 25, 25], False), *KITE]
    assert [problem.cause for problem in dataset.skipped] == ["malformed"]


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="kite" xtl="16" ytl="12" xbr="48" ybr="36"><attribute name="a">b</attribute></box>',
        '<box label="kite" xtl="20" ytl="8" xbr="44" ybr="40" rotation="90"/>',
        '<polygon label="kite" points="16,12;48,20;20,36"/>',
        '<ellipse label="kite" cx="32" cy="24" rx="16" ry="12"/>',
        '<mask label="kite" rle="0, 768" left="16" top="12" width="32" height="24"/>',
        '<skeleton label="kite"><points points="16,12"/><points points="48,36"/>'
        '<points points="0,0" outside="1"/></skeleton>',
    ],
)
def test_cvat(tree, objects_of, labels_of, shape):
    labels = "<label><name>drum</name></label><label><name>tip</name><parent>kite</parent></label>"
    xml = (
        f"<annotations><version>1.1</version><meta><project><labels>{labels}</labels></project></meta>"
        f'<image name="a.jpg" subset="Train" width="64" height="48">{shape}</image>'
        '<image name="a.jpg" subset="Validation"><tag label="drum"/></image></annotations>'
    )
    splits = load_splits(tree("images/Train/a.jpg images/Validation/a.jpg", {"annotations.xml": xml}))
    assert (splits.train.classes, objects_of(splits.train)) == (["drum", "kite"], KITE)
    assert labels_of(splits.query) == {"images/Validation/a.jpg": {"drum"}}
    for bad, message in (
        (xml.replace("<image ", "<track/><image ", 1), "CVAT for images"),
        (xml.replace('label="kite"', ""), "line 1.*label"),
    ):
        with pytest.raises(InputError, match=message):
            load_dataset(tree("", {"annotations.xml": bad}))


@pytest.mark.parametrize(
    "places",
    [
        "train: images/train\nvalidation: images/val",
        "train: H:\\sets\\toys\\images\\train\nval: H:\\sets\\toys\\images\\val",
        "train: /content/toys/images/train/\nval: [/content/toys/images/val]",
        "path: ../datasets/toys\ntrain: images/train\nval: images/val\ntest:",
        "path: toys\ntrain: ./images/train\nval: ../images/val",
        "train: images/near.txt\nval: /elsewhere/toys/far.txt",
        "path: .\ntrain: darknet.txt\nval: images/val",
    ],
)
def test_what_ultralytics_accepts(tree, objects_of, places):
    files = {"data.yaml": f"{places}\nnames: [kite]", "labels/train/a.txt": ROW, "labels/val/a.txt": ROW}
    files |= {"images/near.txt": "./train/a.jpg", "far.txt": "/home/me/images/val/a.jpg"}
    root = tree("images/train/a.jpg images/val/a.jpg", files | {"darknet.txt": "data/images/train/a.jpg"})
    splits = load_splits(root)
    assert (splits.train.names, splits.query.names) == (["images/train/a.jpg"], ["images/val/a.jpg"])
    assert objects_of(splits.train) == objects_of(splits.query) == KITE


@pytest.mark.parametrize(
    ("rest", "classes", "notes"),
    [
        ("nc: 2", ["0", "1"], ["unnamed_classes"]),
        ("nc: 3\nnames: [kite, drum]", ["kite", "drum"], ["class_count"]),
        ("names: [kite, Kite]", ["kite"], ["same_name"]),
        ("test: /gone/test/images\nnames: [kite]", ["kite"], ["unused_split"]),
    ],
)
def test_what_is_amiss_in_a_yaml_file_is_noted(tree, rest, classes, notes):
    dataset = load_dataset(tree("images/a.jpg", {"labels/a.txt": ROW, "a.yaml": f"train: images\n{rest}"}))
    assert (dataset.classes, causes(dataset)) == (classes, notes)


def test_yolo_without_a_yaml_file(tree):
    files = {"obj_train_data/a.txt": ROW, "obj_valid_data/a.txt": ROW}
    root = tree("obj_train_data/a.jpg obj_valid_data/a.jpg", files)
    assert (load_dataset(root).classes, causes(load_dataset(root))) == (["0"], ["unnamed_classes"])
    query = load_splits(tree("", {"obj.names": "kite"})).query
    assert (query.names, query.classes) == (["obj_valid_data/a.jpg"], ["kite"])


def test_reported_datasets(shared, labels_of):
    expected = json.loads((shared / "reported/expected.json").read_text())
    cases = [
        (x, case)
        for case in expected.values()
        if "dataset" in case
        for x in (case["dataset"], *case.get("also", ()))
    ]
    assert len(cases) == 10
    for name, case in cases:
        path = shared / "reported" / name
        dataset = load_dataset(path, encoding="cp1252" if path.stem == "cp1252" else None)
        assert sorted(dataset.classes) == case["classes"], name
        assert {x.rpartition("/")[2]: sorted(y) for x, y in labels_of(dataset).items()} == case["labels"], (
            name
        )
        for split, size in case.get("splits", {}).items():
            assert len(load_dataset(path, split)) == size


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ({"cx": 32, "cy": 24, "r": 12}, [20, 12, 44, 36]),
        ({"cx": 32, "cy": 24, "rx": 12, "ry": 16, "theta": 1.5708}, BOX),
    ],
)
def test_vgg_s_ticked_boxes_and_round_shapes(tree, objects_of, shape, box):
    region = {"shape_attributes": shape, "region_attributes": {"kind": {"kite": True, "drum": False}}}
    root = tree("a.jpg", {"via.json": {"a.jpg9": {"regions": [region], "filename": "a.jpg"}}})
    assert objects_of(load_dataset(root)) == [("kite", box, False)]


def test_a_list_may_start_its_paths_from_its_author_s_data_folder(tree):
    root = tree("shots/a.jpg", {"all.txt": "./data/coco/shots/a.jpg 0 1"})
    assert load_dataset(root).names == ["shots/a.jpg"]
