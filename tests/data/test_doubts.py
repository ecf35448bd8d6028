"""Labels that could be misread are read right, noted or refused."""

import json

import pytest

from retrieval import InputError, load_dataset
from retrieval.data.loading import load_splits
from tests.data.labelling import ROW, causes, coco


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
