"""A dataset written in each format, by writers that share nothing with the readers, reads back the same."""

import csv
import json
from xml.sax.saxutils import escape

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval import load_dataset

WIDTH, HEIGHT = 64, 48
WORDS = ["kite", "paper boat", "piñata", "风筝", "r&d", "no", "007", "it's", "<b>", "=1+1", "tag"]
STEMS = ["a", "shot 1 0", "café", "red, blue", "x=1;y", "50% #2", "v1.2", "湖", "[1]", "a.jpg"]
SPANS = [
    st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)
    for side in (WIDTH, HEIGHT)
]


@st.composite
def collections(draw):
    """Class names, and for each stem its objects as (class, corners, difficult)."""
    classes = draw(st.lists(st.sampled_from(WORDS), min_size=2, max_size=5, unique=True))
    corners = st.tuples(*SPANS).map(lambda spans: [spans[0][0], spans[1][0], spans[0][1], spans[1][1]])
    objects = st.lists(st.tuples(st.sampled_from(classes), corners, st.booleans()), max_size=4)
    return classes, draw(st.dictionaries(st.sampled_from(STEMS), objects, min_size=1, max_size=6))


def write_voc(root, put, classes, images):
    for stem, objects in images.items():
        body = "".join(
            f"<object><name>{escape(name)}</name><difficult>{int(hard)}</difficult><bndbox>"
            f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for name, (x0, y0, x1, y1), hard in objects
        )
        filename = f"<filename>{escape(stem)}.jpg</filename>"
        put(root / f"Annotations/{stem}.xml", f"<annotation>{filename}{body}</annotation>")


def write_voc2006(root, put, classes, images):
    for stem, objects in images.items():
        lines = ["# PASCAL Annotation Version 1.00", f"Objects with ground truth : {len(objects)} {{ }}"]
        for number, (name, (x0, y0, x1, y1), hard) in enumerate(objects):
            lines.append(
                f'Bounding box for object {number} "PAS{name}LeftTrunc{"Difficult" * hard}" '
                f"(Xmin, Ymin) - (Xmax, Ymax) : ({x0 + 1}, {y0 + 1}) - ({x1}, {y1})"
            )
        put(root / f"Annotations/{stem}.txt", "\n".join(lines))


def write_coco(root, put, classes, images):
    content = {
        "categories": [{"id": 50 - 3 * place, "name": name} for place, name in enumerate(classes)],
        "images": [{"id": place, "file_name": f"{stem}.jpg"} for place, stem in enumerate(images)],
        "annotations": [
            {
                "image_id": place,
                "category_id": 50 - 3 * classes.index(name),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "iscrowd": int(hard),
            }
            for place, objects in enumerate(images.values())
            for name, (x0, y0, x1, y1), hard in objects
        ][::-1],
    }
    put(root / "instances.json", json.dumps(content))


def write_yolo(root, put, classes, images):
    put(root / "data.yaml", yaml.safe_dump({"train": "images", "names": classes}))
    for stem, objects in images.items():
        rows = [
            f"{classes.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
            for name, (x0, y0, x1, y1), _ in objects
        ]
        put(root / f"labels/{stem}.txt", "".join(rows))


def flags(classes, objects):
    return [str(int(any(name == label for label, _, _ in objects))) for name in classes]


TABLES = {
    "wide": lambda classes, images: (
        [["file", *classes]] + [[f"{stem}.jpg", *flags(classes, objects)] for stem, objects in images.items()]
    ),
    "long": lambda classes, images: (
        [["label", "file"]]
        + [[found[0], f"{stem}.jpg"] for stem, objects in images.items() for found in objects or [[""]]]
    ),
    "cell": lambda classes, images: (
        [["file", "labels"]]
        + [[f"{stem}.jpg", ";".join(found[0] for found in objects)] for stem, objects in images.items()]
    ),
}
seeded = settings(max_examples=25, derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def with_pictures(tmp_path_factory, put):
    def folder(images):
        root = tmp_path_factory.mktemp("set")
        for stem in images:
            put(root / f"images/{stem}.jpg")
        return root

    return folder


def expected_labels(images):
    return {f"images/{stem}.jpg": {name for name, _, _ in objects} for stem, objects in images.items()}


@pytest.mark.parametrize("write", [write_voc, write_voc2006, write_coco, write_yolo])
@seeded
@given(collections())
def test_formats_with_boxes(with_pictures, put, labels_of, objects_of, write, collection):
    classes, images = collection
    write(root := with_pictures(images), put, classes, images)
    dataset = load_dataset(root)
    assert (dataset.format, dataset.skipped) == (write.__name__.removeprefix("write_"), [])
    assert labels_of(dataset) == expected_labels(images)
    for stem, objects in images.items():
        written = sorted((name, corners, hard and write is not write_yolo) for name, corners, hard in objects)
        assert objects_of(dataset, dataset.names.index(f"images/{stem}.jpg")) == written


@pytest.mark.parametrize("form", TABLES)
@seeded
@given(collections(), st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_tables(with_pictures, labels_of, form, collection, delimiter, quoting):
    classes, images = collection
    root = with_pictures(images)
    with (root / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(TABLES[form](classes, images))
    dataset = load_dataset(root)
    assert (dataset.format, labels_of(dataset)) == ("table", expected_labels(images))


@seeded
@given(collections())
def test_lists(with_pictures, put, labels_of, collection):
    classes, images = collection
    rows = [f"images/{stem}.jpg {' '.join(flags(classes, objects))}\n" for stem, objects in images.items()]
    dataset = load_dataset(put(with_pictures(images) / "train.txt", "".join(rows)))
    named = {name: {classes[int(label)] for label in labels} for name, labels in labels_of(dataset).items()}
    assert (dataset.format, named) == ("lists", expected_labels(images))


@seeded
@given(collections())
def test_folders(with_pictures, put, labels_of, collection):
    classes, images = collection
    images |= {"first": [(classes[0], None, None)], "second": [(classes[1], None, None)]}
    root = with_pictures(images)
    for name, labels in expected_labels(images).items():
        for label in labels:
            put(root / "sorted" / label / name, (root / name).read_bytes())
    dataset = load_dataset(root / "sorted")
    found = {name.partition("/")[2]: labels for name, labels in labels_of(dataset).items()}
    assert dataset.format == "folders"
    assert found == {name: labels for name, labels in expected_labels(images).items() if labels}
