"""Training examples from labelled files."""

import json
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from retrieval.data.images import read_square
from retrieval.data.loading import load_dataset, load_splits
from retrieval.errors import InputError
from retrieval.models.proposals.fitting.examples import STORED_SIDE, Example
from retrieval.models.proposals.pixels import SIDE


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str


class _Outline(msgspec.Struct):
    image_id: int | float | str
    bbox: tuple[float, float, float, float]
    segmentation: list[list[float]] | dict | None = None  # polygons, or the run lengths of a crowd
    iscrowd: bool | float | None = False


class _Instances(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Outline]


def boxed_examples(root: Path, split: str | None) -> list[Example]:
    """The training images with their boxes, difficult objects left out."""
    dataset = load_splits(root, train=split).train
    if not dataset.boxes:
        raise InputError(f"{root} has no boxes for proposals to learn from. Use VOC, COCO or YOLO data.")
    examples = []
    for index, path in enumerate(dataset.paths):
        (pixels, size), objects = _read(path), dataset.boxes.of(index)
        examples.append(Example(pixels, _fractions(objects.corners[~objects.difficult], size)))
    return examples


def masked_examples(instances: Path) -> list[Example]:
    """The images of a COCO file whose objects are outlined by polygons. Crowds are left out."""
    if instances.is_dir():
        raise InputError(f"{instances} is a folder. Name the COCO instances file itself.")
    dataset = load_dataset(instances, format="coco", verify=True)
    try:
        content = msgspec.convert(json.loads(instances.read_bytes()), _Instances, strict=False)
    except ValueError as error:
        raise InputError(f"{instances}: {error}.") from None
    names = {image.id: Path(image.file_name).name for image in content.images}
    outlined = defaultdict(list)
    for each in content.annotations:
        if not each.iscrowd and isinstance(each.segmentation, list) and each.segmentation:
            outlined[names.get(each.image_id)].append(each)
    examples = [
        _masked(path, outlined[Path(path).name]) for path in dataset.paths if Path(path).name in outlined
    ]
    if not examples:
        raise InputError(
            f"{instances} outlines no object with polygons. Boundaries and masks learn from them."
        )
    return examples


def _masked(path: str, objects: list[_Outline]) -> Example:
    pixels, size = _read(path)
    objects = sorted(objects, key=lambda each: -each.bbox[2] * each.bbox[3])  # small ones lie on top
    canvas = Image.new("I", size)
    for number, each in enumerate(objects, 1):
        for polygon in each.segmentation or ():
            if len(polygon) >= 6:
                ImageDraw.Draw(canvas).polygon(polygon, fill=number)
    corners = np.array([each.bbox for each in objects], float)
    corners[:, 2:] += corners[:, :2]
    instances = torch.from_numpy(np.array(canvas.resize((SIDE, SIDE), Image.Resampling.NEAREST)))
    return Example(pixels, _fractions(corners, size), instances)


def _read(path: str) -> tuple[Tensor, tuple[int, int]]:
    pixels, size = read_square(path, STORED_SIDE)
    return torch.from_numpy(pixels).permute(2, 0, 1), size


def _fractions(corners: np.ndarray, size: tuple[int, int]) -> Tensor:
    return torch.tensor(corners / np.tile(size, 2), dtype=torch.float32)
