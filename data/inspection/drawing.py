"""Boxes and their labels, drawn on a picture."""

import zlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from retrieval.common.outputs import output_file

_COLOURS = ("#e6194b", "#1e9e4a", "#2f6df6", "#e86f00", "#911eb4", "#008b8b", "#d421c4", "#8a5a1e")


def draw_boxes(pixels: np.ndarray, boxes: np.ndarray, labels: Sequence[str] | None = None) -> np.ndarray:
    """Copy (height, width, 3) uint8 and draw (n, 4) boxes, in its pixels. A label always has one colour."""
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    thickness = max(2, max(image.size) // 200)
    font = label_font(max(11, max(image.size) // 36))
    for index, (x0, y0, x1, y1) in enumerate(np.asarray(boxes, dtype=float).reshape(-1, 4).tolist()):
        label = "" if labels is None else labels[index]
        colour = _COLOURS[(zlib.crc32(label.encode()) // 8 if label else index) % len(_COLOURS)]
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=thickness)
        if label:
            width, height = font.getlength(label) + 4, font.size + 3
            left, top = max(0, min(x0, image.width - width)), max(0, y0 - height)
            pen.rectangle((left, top, left + width, top + height), fill=colour)
            pen.text((left + 2, top), label, fill="white", font=font)
    return np.array(image)


def save_image(image: Image.Image, path: Path) -> None:
    """As a PNG or a JPEG, by its name."""
    with output_file(path) as file:
        image.save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)


@cache
def label_font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans: Pillow's own font has no accented letters."""
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
