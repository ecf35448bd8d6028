"""Labelled images as the files of a COCO or a YOLO dataset."""

import json
import logging
from collections.abc import Iterator
from typing import NamedTuple

from retrieval.collection.export.labels import Label, LabelledImage, LabelledImages, table_text
from retrieval.collection.export.pictures import Copy, contents, plan_copy
from retrieval.collection.export.splits import splits_of
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.records import Box
from retrieval.data.images import read_header
from retrieval.data.readers.yolo_layout import UNBOXED

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
MAKER = "multilabel-retrieval"


class DatasetFiles(NamedTuple):
    """The file that a trainer is given, and those of the folder beside it, by their names within that."""

    main: bytes
    texts: dict[str, bytes]
    pictures: dict[str, Copy]

    @property
    def length(self) -> int:
        """In bytes, roughly."""
        texts = sum(map(len, self.texts.values()))
        return len(self.main) + texts + sum(copy.length for copy in self.pictures.values())

    def folder(self) -> Iterator[tuple[str, bytes]]:
        yield from self.texts.items()
        yield from zip(self.pictures, contents(list(self.pictures.values())), strict=True)


def coco_files(labelled: LabelledImages, _folder: str, with_pictures: bool) -> DatasetFiles:
    """Without pictures, it names the photographs where they lie."""
    numbers = {name: number for number, name in enumerate(labelled.classes, 1)}
    images, annotations, pictures = list[dict](), list[dict](), {}
    for number, image, (width, height), copy in _numbered(labelled, with_pictures):
        name = original = as_unicode(image.path)
        if copy:
            pictures[name := f"images/{number:06}{copy.suffix}"] = copy
        images.append(
            {"id": number, "file_name": name, "width": width, "height": height, "original": original}
        )
        images[-1] |= {} if image.labels else {"status": image.status}
        images[-1]["labels"] = [
            {"category_id": numbers[x.name], "score": x.chance, "status": x.status} for x in image.labels
        ]
        for label in image.labels:
            for own in _annotations(label, width, height):
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": numbers[label.name]}
                annotations.append(ids | own)
    content = {
        "info": {"description": MAKER, "version": FORMAT_VERSION},
        "licenses": [],
        "categories": [
            {"id": number, "name": name, "supercategory": name} for name, number in numbers.items()
        ],
        "annotations": annotations,
    }
    main = json.dumps(content | {"images": images}).encode()
    if not with_pictures:
        return DatasetFiles(main, {}, {})
    # Datumaro and CVAT find pictures only in COCO's own layout, where names are relative to `images`.
    bare = [
        image | {"file_name": name.removeprefix("images/")}
        for image, name in zip(images, pictures, strict=True)
    ]
    inner = json.dumps(content | {"images": bare}).encode()
    return DatasetFiles(main, {"annotations/instances_default.json": inner}, pictures)


def _annotations(label: Label, width: int, height: int) -> list[dict]:
    """A label with no box is a crowd that fills the picture: to a trainer, neither object nor background."""

    def annotation(corners: Box, score: float, status: str, located: bool) -> dict:
        x0, y0, x1, y1 = corners
        box = [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)]
        shape = {
            "bbox": box,
            "area": round(box[2] * box[3], 1),
            "iscrowd": int(not located),
            "segmentation": [],
        }
        return shape | {"score": score, "status": status, "located": located}

    boxed = [annotation(x.box, x.score, "predicted", True) for x in label.objects or ()]
    return boxed or [annotation((0, 0, width, height), label.chance, label.status, False)]


def yolo_files(labelled: LabelledImages, folder: str, with_pictures: bool) -> DatasetFiles:
    """labels.csv says which photograph each picture is, and which labels are confirmed."""
    import yaml

    numbers, chosen = {name: number for number, name in enumerate(labelled.classes)}, _splits(labelled)
    texts, pictures, listed = {}, {}, []
    for number, image, (width, height), copy in _numbered(labelled, with_pictures):
        split = chosen[number - 1]
        lines = [f"{numbers[x.name]}{row}\n" for x in image.labels for row in _yolo_rows(x, width, height)]
        texts[name := f"labels/{split}/{number:06}.txt"] = "".join(lines).encode()
        if copy:
            pictures[name := f"images/{split}/{number:06}{copy.suffix}"] = copy
        listed.append(image._replace(name=name))
    texts["labels.csv"] = table_text(LabelledImages(labelled.classes, listed)).encode()
    places = {"train": "train", "val": "val" if "val" in chosen else "train"}
    places |= {UNBOXED: UNBOXED} if UNBOXED in chosen else {}
    splits = {split: f"{folder}/images/{place}" for split, place in places.items()}
    config = yaml.safe_dump(splits | {"names": dict(enumerate(numbers))}, allow_unicode=True, sort_keys=False)
    return DatasetFiles(f"# {MAKER}, format {FORMAT_VERSION}\n{config}".encode(), texts, pictures)


def _splits(labelled: LabelledImages) -> list[str]:
    """A trainer would learn a missed object as background, so its image is in neither train nor val."""
    missed = [any(x.is_missed for x in image.labels) for image in labelled.images]
    others = iter(
        splits_of([image for image, lacks in zip(labelled.images, missed, strict=True) if not lacks])
    )
    splits = [UNBOXED if lacks else next(others) for lacks in missed]
    if aside := sum(missed):
        log.warning(
            f"Images in which an object got no box are in images/{UNBOXED}: {aside:,} of {len(splits):,}."
        )
    return splits


def _yolo_rows(label: Label, width: int, height: int) -> Iterator[str]:
    """What follows the class's number. A class that has no boxes, such as a scene, is the whole picture."""
    if label.is_missed:
        yield ""
    for x0, y0, x1, y1 in (
        [(0, 0, width, height)] if label.objects is None else [x.box for x in label.objects]
    ):
        box = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
        yield "".join(f" {x:.6f}" for x in box)


def _numbered(
    labelled: LabelledImages, with_pictures: bool
) -> Iterator[tuple[int, LabelledImage, tuple[int, int], Copy | None]]:
    """Ids would clash between collections, and names between folders."""
    for number, image in enumerate(labelled.images, 1):
        copy = plan_copy(image) if with_pictures else None
        # A collection of the user's own vectors has not read its pictures.
        yield number, image, copy.size if copy else image.size or read_header(image.path)[0], copy
