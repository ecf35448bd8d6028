"""Labelled images as COCO, YOLO or a table. Each points at the photographs where they lie."""

import csv
import json
import os
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO

from retrieval.collection.export.labels import LabelledImage, LabelledImages, is_table, table_text
from retrieval.collection.export.paths import head, require_replaceable
from retrieval.common.files import absolute, write_whole
from retrieval.errors import InputError

FORMAT_VERSION = 1
MAKER = "multilabel-retrieval"
YOLO = (".yaml", ".yml")
SUFFIXES = (".json", *YOLO, ".csv")
HELD_OUT = 5  # YOLO's trainers need a val split, which gets one image in so many.
_COCO_MARK, _YOLO_MARK = f'{{"info": {{"description": "{MAKER}"'.encode(), f"# {MAKER}, format".encode()
_STATUSES, _PICTURE = "labels.csv", re.compile(r"images/((?:train|val)/\d{6,})(\.\w+)?")


def check_dataset_path(path: Path, overwrite: bool) -> None:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"The name {path.name} must end in .json for COCO, .yaml for YOLO, or .csv.")
    require_replaceable(
        path, lambda x: is_table(x) or head(x).startswith((_COCO_MARK, _YOLO_MARK)), overwrite
    )
    if suffix in YOLO and os.path.lexists(folder := path.with_suffix("")) and not _is_ours(folder):
        raise InputError(f"YOLO's labels go into {folder}, which holds other files. Choose another name.")


def write_dataset(labelled: LabelledImages, path: str | os.PathLike[str], overwrite: bool) -> list[Path]:
    check_dataset_path(path := absolute(path), overwrite)
    if path.suffix.lower() in YOLO:
        return _write_yolo(labelled, path)
    write_whole(path, (table_text if path.suffix.lower() == ".csv" else coco_text)(labelled).encode())
    return [path]


def coco_text(labelled: LabelledImages) -> str:
    names, images, annotations = labelled.classes, [], list[dict]()
    for number, image in enumerate(labelled.images, 1):  # Ids would clash between collections.
        width, height = _size(image)
        images.append({"id": number, "file_name": image.path, "width": width, "height": height})
        images[-1] |= {} if image.labels else {"status": image.status}
        for label in image.labels:
            x0, y0, x1, y1 = label.rough_box or (0, 0, width, height)  # COCO has no label without a box.
            box = [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": names.index(label.name) + 1}
                | {"bbox": box, "area": round(box[2] * box[3], 1), "iscrowd": 0}
                | {"score": label.chance, "status": label.status, "located": label.rough_box is not None}
            )
    return json.dumps(
        {
            "info": {"description": MAKER, "version": FORMAT_VERSION},
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
            "images": images,
            "annotations": annotations,
        }
    )


def zip_yolo(labelled: LabelledImages, file: IO[bytes]) -> None:
    """With the photographs themselves, as links would lead nowhere on another machine."""
    from retrieval.data.images import read_header

    config, files = _yolo(labelled, "dataset")
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        archive.writestr("dataset.yaml", config)
        for name, content in files.items():
            if isinstance(content, bytes):
                archive.writestr(f"dataset/{name}", content)
            else:
                read_header(content)  # It refuses a file that has gone, or is no longer a picture.
                archive.write(content, f"dataset/{name}")


def _write_yolo(labelled: LabelledImages, path: Path) -> list[Path]:
    """YOLO finds labels by the pictures' paths, so a folder beside the file holds links to them."""
    config, files = _yolo(labelled, (folder := path.with_suffix("")).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        made = Path(scratch, "new")
        for name, content in files.items():
            if isinstance(content, bytes):
                write_whole(made / name, content)
            else:
                _link(content, made / name)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        made.rename(folder)
    write_whole(path, config)
    return [path, folder]


def _yolo(labelled: LabelledImages, folder: str) -> tuple[bytes, dict[str, bytes | str]]:
    """The YAML file, and its folder's files, each as bytes or a photograph's path. The table is last."""
    import yaml

    names, splits, files, listed = labelled.classes, {}, dict[str, bytes | str](), []
    for number, image in enumerate(labelled.images, 1):
        split, (width, height) = "train" if number % HELD_OUT else "val", _size(image)
        splits[split], lines = f"{folder}/images/{split}", []
        for label in image.labels:
            x0, y0, x1, y1 = label.rough_box or (0, 0, width, height)  # YOLO has no label without a box.
            box = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
            lines.append(f"{names.index(label.name)} {' '.join(f'{x:.6f}' for x in box)}\n")
        picture = f"images/{split}/{number:06}{Path(image.path).suffix}"
        files |= {f"labels/{split}/{number:06}.txt": "".join(lines).encode(), picture: image.path}
        listed.append(image._replace(name=picture))
    files[_STATUSES] = table_text(LabelledImages(names, listed)).encode()
    config = yaml.safe_dump(splits | {"names": dict(enumerate(names))}, allow_unicode=True, sort_keys=False)
    return b"%b %d\n%b" % (_YOLO_MARK, FORMAT_VERSION, config.encode()), files


def _is_ours(folder: Path) -> bool:
    """Whether it holds only what an earlier export wrote and listed, so that replacing it loses nothing."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    files, table = {x for x in folder.rglob("*") if x.is_symlink() or not x.is_dir()}, folder / _STATUSES
    if not (table.is_file() and is_table(table)):
        return not files
    with table.open(encoding="utf-8-sig", newline="") as file:
        pictures = [x for row in csv.DictReader(file) if (x := _PICTURE.fullmatch(row["name"] or ""))]
    listed = {table, *(folder / name for x in pictures for name in (x[0], f"labels/{x[1]}.txt"))}
    written = table.stat().st_mtime_ns
    unchanged = {x for x in files & listed if x.lstat().st_mtime_ns <= written}
    return all(x.match("labels/*.cache") for x in files - unchanged)  # YOLO's trainers leave those.


def _link(picture: str, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(picture)
    except OSError:  # Some file systems have no links.
        shutil.copyfile(picture, link)


def _size(image: LabelledImage) -> tuple[int, int]:
    """A collection of the user's own vectors has not read its pictures."""
    from retrieval.data.images import read_header

    return image.size or read_header(image.path)[0]
