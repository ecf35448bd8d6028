"""What labelling tools export. Unless a test says otherwise, a.jpg has a kite in BOX and b.jpg a drum."""

import csv
import io
import json

import pytest

from retrieval import InputError, load_dataset
from retrieval.data.loading import load_splits

BOX = [16, 12, 48, 36]  # in a picture of 64 by 48
KITE = [("kite", BOX, False)]
ROW = "0 .5 .5 .5 .5\n"
PERCENT = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0}
SIZE = {"original_width": 64, "original_height": 48}


def causes(dataset):
    return [problem.cause for problem in dataset.notes]


@pytest.fixture
def tree(tmp_path, put):
    """Write pictures by name, and then other files from a dictionary; gives their folder."""

    def write(pictures, files=None):
        for name in pictures.split():
            put(tmp_path / name)
        for name, content in (files or {}).items():
            put(tmp_path / name, content if isinstance(content, str | bytes) else json.dumps(content))
        return tmp_path

    return write


def coco(categories, used, image=None):
    return {
        "images": [{"id": 1} | (image or {"file_name": "a.jpg"})],
        "categories": [{"id": n, "name": x, "supercategory": y} for n, (x, y) in enumerate(categories)],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": [16, 12, 32, 24]} for n in used],
    }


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
    ("pictures", "files", "message"),
    [
        ("train/a.jpg valid/b.jpg", {}, "train, valid, which name splits"),
        ("train_set/a.jpg test_set/b.jpg misc/c.jpg", {}, "test_set, train_set, which name splits"),
        ("train/cat/a.jpg train/dog/b.jpg spare/c.jpg", {}, "train, which name splits"),
        ("a.jpg b.jpg", {"a.csv": "file,use\na.jpg,train\nb.jpg,test"}, "train, test, which name splits"),
        ("day/a.jpg night/b.jpg", {"day/a.json": {"objects": []}}, "look like labels.*day/a.json"),
        ("day/a.jpg night/b.jpg", {"all.jsonl": '"day/a.jpg"\n"night/b.jpg"'}, "look like labels.*all.jsonl"),
        ("day/a.jpg night/b.jpg", {"labels.xlsx": b"PK"}, "look like labels.*labels.xlsx"),
        ("images/a.jpg masks/a.png", {}, "masks seems to hold masks"),
        ("train/img/a.jpg train/GT/a.png val/img/b.jpg val/GT/b.png", {}, "GT seems to hold masks"),
        ("a.jpg b.jpg", {"train.txt": "a.jpg 0 1 0", "test.txt": "b.jpg 1 0"}, "number of flags"),
        ("a.jpg", {"a.txt": "a kite"}, "look like labels.*a.txt"),
        ("images/a.jpg", {"a.yaml": "names: [kite]", "meta/a.json": {}}, "another format.*a.json"),
        ("a.jpg", {"a.csv": "a.jpg,1,2,30,20,4\na.jpg,5,6,70,80,3"}, "unclear which columns"),
        ("a.jpg b.jpg", {"a.csv": 'file,labels\na.jpg,"1,0,0"\nb.jpg,"0,1,1"'}, "a flag for each class"),
    ],
)
def test_a_wrong_guess_is_refused(tree, pictures, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(tree(pictures, files))


def test_class_folders_that_only_resemble_something_else(tree):
    root = tree(
        "train_station/a.jpg test_tube/b.jpg train/c.jpg", {"README.txt": "a.jpg, b.jpg", "x.json": {}}
    )
    assert (load_dataset(root).classes, causes(load_dataset(root))) == (
        ["test_tube", "train", "train_station"],
        ["split_as_class"],
    )
    assert "unread" in causes(load_dataset(tree("", {"train/c.json": {}}), format="folders"))


def test_masks_are_a_class_unless_they_lie_beside_the_pictures(tree):
    assert load_dataset(tree("mask/a.jpg no_mask/b.jpg")).classes == ["mask", "no_mask"]


def test_a_column_that_marks_unlabelled_pictures_is_no_class(tree, labels_of):
    table = "filename, Unlabeled, drum, kite\na.jpg, 0, 1, 1\nb.jpg, 1, 0, 0\nc.jpg, 0, 0, 1"
    dataset = load_dataset(tree("a.jpg b.jpg c.jpg", {"_classes.csv": table}))
    assert labels_of(dataset) == {"a.jpg": {"drum", "kite"}, "b.jpg": set(), "c.jpg": {"kite"}}
    assert (dataset.classes, causes(dataset)) == (["drum", "kite"], ["unused_columns"])


def test_a_converted_file_counts_before_its_sources_and_other_records(tree):
    files = {"a.json": {"shapes": []}, "a.txt": ROW, "credits.json": [{"file": "a.jpg", "by": "me"}]}
    assert load_dataset(tree("a.jpg", files | {"all.csv": "a.jpg,kite"})).classes == ["kite"]
    assert load_dataset(tree("", {"all.json": coco([("drum", "")], [0])})).classes == ["drum"]


def test_splits_of_class_folders_may_have_longer_names(tree):
    root = tree("train_set/cat/a.jpg train_set/dog/b.jpg test_set/cat/c.jpg spare/d.jpg")
    assert load_splits(root).query.names == ["test_set/cat/c.jpg"]
    assert (load_dataset(root).classes, causes(load_dataset(root))) == (["cat", "dog"], ["unused_split"])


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


@pytest.mark.parametrize(
    "row", ["{} {},{},{}", "{},{},{},{}", "{}\t{}; {}; {}", "{} {}{}{}", "{} [{}, {}, {}]"]
)
def test_however_a_list_parts_its_flags(tree, labels_of, row):
    text = row.format("a.jpg", 1, 0, 0) + "\n" + row.format("b.jpg", 0, 1, 1)
    assert labels_of(load_dataset(tree("a.jpg b.jpg", {"train.txt": text}))) == {
        "a.jpg": {"0"},
        "b.jpg": {"1", "2"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg 100\nb.jpg 101", "line 1.*Part the flags with spaces"),
        ("a.jpg 100\nb.jpg 01", "line 2.*2 flags"),
        ("a.jpg 1,n/a,0", "line 1.*not a picture"),
        ("a.jpg 1,0 0,0", "line 1.*0 or 1"),
    ],
)
def test_flags_that_cannot_be_told_are_refused(tree, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(tree("a.jpg b.jpg", {"train.txt": text}))


TEXTS = {
    "a.csv": "file\tlabel\na.jpg\tforêt",
    "a.json": json.dumps(coco([("forêt", "")], [0]), ensure_ascii=False),
    "a.yaml": "names: [forêt]",
    "b.json": '[{"image": "a.jpg", "annotations": ["forêt"]}]',
    "a.xml": "<annotation><object><name>forêt</name></object></annotation>",
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_byte_order_marks_are_honoured(tree, name, encoding):
    assert load_dataset(tree("a.jpg", {name: f"\ufeff{TEXTS[name]}".encode(encoding)})).classes == ["forêt"]


@pytest.mark.parametrize(("word", "encoding"), [("forêt", "cp1252"), ("gęś", "cp1250"), ("凧", "shift_jis")])
def test_a_code_page_is_named_and_never_guessed(tree, word, encoding):
    root = tree("a.jpg", {"a.csv": f"file;label\na.jpg;{word}\n".encode(encoding)})
    with pytest.raises(InputError, match=r"legacy code page.*encoding="):
        load_dataset(root)
    assert load_dataset(root, encoding=encoding).classes == [word]
    with pytest.raises(InputError, match="no encoding 'ansi-ish'"):
        load_dataset(root, encoding="ansi-ish")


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


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, 0, 1], "a flag for each class"), ({"kite": 1}, "only: kite"), ([{"name": "kite"}], "only: name")],
)
def test_records_whose_labels_would_be_misread_are_refused(tree, labels, message):
    with pytest.raises(InputError, match=message):
        load_dataset(tree("a.jpg", {"a.json": [{"image": "a.jpg", "labels": labels}]}) / "a.json")


def test_a_picture_that_is_listed_twice_is_noted(tree):
    content = coco([("kite", "")], [0])
    content["images"].append({"id": 2, "file_name": "a.jpg"})
    assert causes(load_dataset(tree("a.jpg", {"a.json": content}))) == ["several_annotations"]


@pytest.mark.parametrize(("names", "notes"), [("drum\n\nkite\n", ["blank_names"]), ("drum\nkite\n\n", [])])
def test_a_blank_line_among_class_names_is_noted(tree, labels_of, names, notes):
    dataset = load_dataset(tree("a.jpg", {"a.txt": "1 .5 .5 .5 .5", "classes.txt": names}))
    assert (labels_of(dataset), causes(dataset)) == ({"a.jpg": {"kite"}}, notes)


def test_a_list_may_start_its_paths_from_its_author_s_data_folder(tree):
    root = tree("shots/a.jpg", {"all.txt": "./data/coco/shots/a.jpg 0 1"})
    assert load_dataset(root).names == ["shots/a.jpg"]
