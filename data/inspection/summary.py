"""What a labelled collection holds, in numbers and as a contact sheet."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from retrieval.common.files import cache_folder
from retrieval.common.outputs import require_replaceable
from retrieval.data.dataset import Dataset
from retrieval.data.formats import Labelled
from retrieval.data.images import read_header, read_image
from retrieval.data.inspection.checks import first_copies
from retrieval.data.inspection.drawing import draw_boxes, label_font, save_image
from retrieval.errors import InputError

_TILE, _CAPTION, _COLUMNS, _TILES = 256, 36, 6, 24


def summarise(labelled: Labelled, dataset: Dataset) -> dict[str, Any]:
    """Plain data, ready for JSON. Classes come commonest first."""
    boxes = dataset.boxes
    images = dataset.labels.sum(axis=0)
    objects = None if boxes is None else np.bincount(boxes.label, minlength=len(images))
    merged = sum(note.cause == "copy" for note in dataset.notes)  # The reader has left these out.
    return {
        "version": 1,
        "path": str(labelled.path),
        "format": dataset.format,
        "splits": list(labelled.splits),
        "images": len(dataset),
        "unlabelled": int((~dataset.labels.any(axis=1)).sum()),
        "copies": len(dataset) - len(set(first_copies(dataset.paths))) + merged,
        "boxes": None if boxes is None else len(boxes),
        "classes": [
            {
                "name": dataset.classes[label],
                "images": int(images[label]),
                "boxes": None if objects is None else int(objects[label]),
            }
            for label in np.argsort(-images, kind="stable")
        ],
        "skipped": [problem._asdict() for problem in dataset.skipped],
        "notes": [problem._asdict() for problem in dataset.notes],
    }


def save_sheet(
    labelled: Labelled, dataset: Dataset, path: Path | None = None, overwrite: bool = False
) -> Path | None:
    """Write the contact sheet, by default into the cache folder. There is none without images."""
    if path is None:
        path = cache_folder("sheets") / f"{hashlib.sha256(bytes(labelled.path)).hexdigest()[:12]}.jpg"
    elif path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"The contact sheet's name must end in .jpg or .png, unlike {path}.")
    else:
        require_replaceable(path, overwrite)
    if not len(dataset):
        return None
    sheet = Image.fromarray(contact_sheet(dataset))
    try:
        save_image(sheet, path)
    except OSError as error:
        raise InputError(f"The contact sheet cannot be written to {path} ({error.strerror}).") from None
    return path


def contact_sheet(dataset: Dataset) -> np.ndarray:
    """(height, width, 3) uint8: pictures that between them show most classes, with boxes and labels."""
    chosen = _varied(dataset.labels, _TILES)
    columns, rows = min(_COLUMNS, len(chosen)), -(-len(chosen) // _COLUMNS)
    sheet = Image.new("RGB", (columns * (_TILE + 8) + 8, rows * (_TILE + _CAPTION + 8) + 8), "white")
    for place, index in enumerate(chosen):
        row, column = divmod(place, columns)
        sheet.paste(_tile(dataset, index), (8 + column * (_TILE + 8), 8 + row * (_TILE + _CAPTION + 8)))
    return np.array(sheet)


def _varied(labels: np.ndarray, count: int) -> list[int]:
    """An image of each class not yet shown, commonest class first; then others at random."""
    order = np.random.default_rng(0).permutation(len(labels))
    chosen: list[int] = []
    for label in np.argsort(-labels.sum(axis=0), kind="stable"):
        if len(chosen) < count and not labels[chosen, label].any():
            chosen += order[labels[order, label]][:1].tolist()
    return list(dict.fromkeys(chosen + order[:count].tolist()))[:count]


def _tile(dataset: Dataset, index: int) -> Image.Image:
    path = dataset.paths[index]
    pixels = read_image(path, _TILE)
    if dataset.boxes is not None:
        boxes = dataset.boxes.of(index)
        scale = np.tile(np.divide(pixels.shape[1::-1], read_header(path)[0]), 2)
        pixels = draw_boxes(pixels, boxes.corners * scale, [dataset.classes[label] for label in boxes.label])
    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), (240, 240, 240))
    tile.paste(Image.fromarray(pixels), ((_TILE - pixels.shape[1]) // 2, (_TILE - pixels.shape[0]) // 2))
    labels = ", ".join(dataset.classes[label] for label in np.flatnonzero(dataset.labels[index]))
    caption = f"{labels[:60] or '(no label)'}\n{dataset.names[index][-36:]}"
    ImageDraw.Draw(tile).text((4, _TILE + 2), caption, fill="black", font=label_font(12))
    return tile
