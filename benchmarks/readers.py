"""Label files in every format, and their readers, for growth.py.

Every row names a picture that is on disk, so finding the pictures is part of the time.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from cases import command
from generated import kept
from measuring import Contenders
from PIL import Image

from retrieval.data.loading import load_dataset
from retrieval.data.splits import hold_out

FOLDER = 10_000  # pictures, as a file system limits the links to one file
OBJECTS = 7  # in an image, about as in COCO 2017


def linked_pictures(folder: Path, count: int) -> list[str]:
    """Hard links to a few small pictures."""
    names = [f"{index // FOLDER}/{index}.jpg" for index in range(count)]
    for index, name in enumerate(names):
        if index % FOLDER:
            os.link(folder / names[index - index % FOLDER], folder / name)
        else:
            (folder / name).parent.mkdir(parents=True)
            Image.new("RGB", (64, 48)).save(folder / name)
    return names


def table_files(work: Path, rows: int, classes: int = 20) -> Path:
    def make(folder: Path) -> None:
        names, headings = linked_pictures(folder, rows), [f"class{number}" for number in range(classes)]
        drawn = np.random.default_rng(0).integers(classes, size=(rows, 3))
        flags = np.full((rows, classes), ord("0"), np.uint8)
        np.put_along_axis(flags, drawn, ord("1"), 1)
        cells = [row.tobytes().decode() for row in flags]
        listed = [[headings[label] for label in row] for row in drawn.tolist()]
        files = {
            "wide.csv": [",".join(["image", *headings])]
            + [",".join([name, *row]) for name, row in zip(names, cells, strict=True)],
            "long.csv": ["image,label"] + [f"{names[n // 3]},{listed[n // 3][n % 3]}" for n in range(rows)],
            "cell.csv": ["image,labels"]
            + [f"{name},{';'.join(row)}" for name, row in zip(names, listed, strict=True)],
            "list.txt": [" ".join([name, *row]) for name, row in zip(names, cells, strict=True)],
        }
        for name, lines in files.items():
            (folder / name).write_text("\n".join(lines))

    return kept(work / f"tables-{rows}-{classes}", make)


def tables(folder: Path) -> Contenders:
    yield "a column for each class", lambda: load_dataset(folder / "wide.csv")
    yield "a row for each label", lambda: load_dataset(folder / "long.csv")
    yield "a list in one cell", lambda: load_dataset(folder / "cell.csv")
    yield "a hashing paper's list", lambda: load_dataset(folder / "list.txt")
    labels = load_dataset(folder / "cell.csv", labels_only=True).labels
    yield "hold out queries", lambda: hold_out(labels, 0.2, seed=0)


def box_files(work: Path, images: int) -> Path:
    """The same objects as COCO, with outlines of 24 points, and in other formats; and class folders."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(0)
        corners = np.sort(rng.uniform(1, 48, (images, OBJECTS, 2, 2)), 2).reshape(images, OBJECTS, 4).round(2)
        objects = [[(int(100 * box[0]) % 20, box) for box in boxes] for boxes in corners.tolist()]
        for name, write in WRITERS.items():
            place = folder / name.lower()
            write(place, linked_pictures(place / "images", images), objects)
        picture = (folder / "coco/images/0/0.jpg").read_bytes()
        for index in range(images):
            _write(folder / f"folders/class{index % (images // 20 + 2)}/{index}.jpg", picture + b"%d" % index)

    return kept(work / f"boxes-{images}-{len(WRITERS)}", make)


def boxes(folder: Path) -> Contenders:
    for name in WRITERS:
        yield name, lambda name=name: load_dataset(folder / name.lower())
    yield "a folder for every 20 images", lambda: load_dataset(folder / "folders")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RETRIEVAL_CACHE"] = cache  # so that the first call decodes every picture
        yield "`inspect`", command("inspect", folder / "coco")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _write_coco(folder: Path, names: list[str], objects: list) -> None:
    outline = [np.random.default_rng(0).uniform(0, 48, 48).round(2).tolist()]
    content = {
        "images": [{"id": id, "file_name": name, "width": 64, "height": 48} for id, name in enumerate(names)],
        "categories": [{"id": id, "name": f"class{id}"} for id in range(20)],
        "annotations": [
            {
                "image_id": id,
                "category_id": label,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "segmentation": outline,
            }
            for id, own in enumerate(objects)
            for label, (x0, y0, x1, y1) in own
        ],
    }
    _write(folder / "instances.json", json.dumps(content).encode())


def _write_voc(folder: Path, names: list[str], objects: list) -> None:
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for name, own in zip(names, objects, strict=True):
        body = "".join(f"<object><name>class{label}</name>{box.format(*at)}</object>" for label, at in own)
        _write(
            (folder / "Annotations" / name).with_suffix(".xml"), f"<annotation>{body}</annotation>".encode()
        )


def _write_yolo(folder: Path, names: list[str], objects: list) -> None:
    for name, own in zip(names, objects, strict=True):
        lines = (
            f"{label} {(x0 + x1) / 128:.5f} {(y0 + y1) / 96:.5f} {(x1 - x0) / 64:.5f} {(y1 - y0) / 48:.5f}\n"
            for label, (x0, y0, x1, y1) in own
        )
        _write((folder / "labels" / name).with_suffix(".txt"), "".join(lines).encode())


def _write_labelme(folder: Path, names: list[str], objects: list) -> None:
    for name, own in zip(names, objects, strict=True):
        shapes = [{"label": f"class{label}", "points": [box[:2], box[2:]]} for label, box in own]
        _write((folder / "annotations" / name).with_suffix(".json"), json.dumps({"shapes": shapes}).encode())


def _write_cvat(folder: Path, names: list[str], objects: list) -> None:
    box = '<box label="class{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = (
        f'<image name="{name}">{"".join(box.format(label, *at) for label, at in own)}</image>'
        for name, own in zip(names, objects, strict=True)
    )
    _write(folder / "annotations.xml", f"<annotations>{''.join(images)}</annotations>".encode())


def _write_label_studio(folder: Path, names: list[str], objects: list) -> None:
    def result(label: int, x0: float, y0: float, x1: float, y1: float) -> dict:
        value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rectanglelabels": [f"class{label}"]}
        return {"original_width": 64, "original_height": 48, "value": value}

    tasks = [
        {"data": {"image": name}, "annotations": [{"result": [result(label, *box) for label, box in own]}]}
        for name, own in zip(names, objects, strict=True)
    ]
    _write(folder / "project.json", json.dumps(tasks).encode())


WRITERS = {
    "COCO": _write_coco,
    "VOC": _write_voc,
    "YOLO": _write_yolo,
    "LabelMe": _write_labelme,
    "CVAT": _write_cvat,
    "Label Studio": _write_label_studio,
}
