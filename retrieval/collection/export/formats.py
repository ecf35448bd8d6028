"""Labelled images as the files of a COCO or a YOLO dataset."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from retrieval.collection.export.labels import LabelledImage, LabelledImages, table_text
from retrieval.collection.export.pictures import Copy, contents, plan_copy
from retrieval.collection.export.splits import splits_of
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.data.images import read_header

FORMAT_VERSION = 2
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
    images, annotations, pictures = [], list[dict](), {}
    for number, image, (width, height), copy in _numbered(labelled, with_pictures):
        name = original = as_unicode(image.path)
        if copy:
            pictures[name := f"images/{number:06}{copy.suffix}"] = copy
        images.append(
            {"id": number, "file_name": name, "width": width, "height": height, "original": original}
        )
        images[-1] |= {} if image.labels else {"status": image.status}
        for label in image.labels:
            x0, y0, x1, y1 = label.rough_box or (0, 0, width, height)  # COCO has no label without a box.
            box = [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": numbers[label.name]}
                | {"bbox": box, "area": round(box[2] * box[3], 1), "iscrowd": 0, "segmentation": []}
                | {"score": label.chance, "status": label.status, "located": label.rough_box is not None}
            )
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


def yolo_files(labelled: LabelledImages, folder: str, with_pictures: bool) -> DatasetFiles:
    """labels.csv says which photograph each picture is, and which labels are confirmed."""
    import yaml

    numbers, chosen = (
        {name: number for number, name in enumerate(labelled.classes)},
        splits_of(labelled.images),
    )
    texts, pictures, listed = {}, {}, []
    for number, image, (width, height), copy in _numbered(labelled, with_pictures):
        split, lines = chosen[number - 1], []
        for label in image.labels:
            x0, y0, x1, y1 = label.rough_box or (0, 0, width, height)  # YOLO has no label without a box.
            box = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
            lines.append(f"{numbers[label.name]} {' '.join(f'{x:.6f}' for x in box)}\n")
        texts[name := f"labels/{split}/{number:06}.txt"] = "".join(lines).encode()
        if copy:
            pictures[name := f"images/{split}/{number:06}{copy.suffix}"] = copy
        listed.append(image._replace(name=name))
    texts["labels.csv"] = table_text(LabelledImages(labelled.classes, listed)).encode()
    splits = {
        "train": f"{folder}/images/train",
        "val": f"{folder}/images/{'val' if 'val' in chosen else 'train'}",
    }
    config = yaml.safe_dump(splits | {"names": dict(enumerate(numbers))}, allow_unicode=True, sort_keys=False)
    return DatasetFiles(f"# {MAKER}, format {FORMAT_VERSION}\n{config}".encode(), texts, pictures)


def _numbered(
    labelled: LabelledImages, with_pictures: bool
) -> Iterator[tuple[int, LabelledImage, tuple[int, int], Copy | None]]:
    """Ids would clash between collections, and names between folders."""
    for number, image in enumerate(labelled.images, 1):
        copy = plan_copy(image) if with_pictures else None
        # A collection of the user's own vectors has not read its pictures.
        yield number, image, copy.size if copy else image.size or read_header(image.path)[0], copy
