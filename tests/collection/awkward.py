"""Photographs that trainers misread as they are. Each is grey, with a red object in a known box."""

import io
import os
import runpy
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

from retrieval.collection.export.labels import Label, LabelledImage, LabelledImages
from retrieval.collection.records import Located

MAKERS = runpy.run_path(str(Path(__file__).parents[1] / "data" / "test_photographs.py"))
SIZE = 96, 128  # upright
CLASSES = ["cats, black", "1", "yes", "-5", "=A1", "'quoted'", "NA", "[x]", "夕方: 🪁"]


def _saved(pixels, form="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    Image.fromarray(pixels).save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def _heic(pixels):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(content := io.BytesIO(), quality=90)
    return content.getvalue()


def _transparent(pixels):
    return _saved(np.dstack([pixels, np.where(pixels[..., 0] == pixels[..., 1], 0, 255).astype("u1")]), "PNG")


KINDS = {
    "turned/shot.jpg": lambda x: _saved(np.rot90(x), orientation=6),
    "phone/shot.heic": _heic,
    "raw/shot.nef": lambda x: MAKERS["dng"](np.rot90(x), 6),
    "moving/shot.jpg": lambda x: _saved(x) + b"\0\0\0\x18ftypmp42" + bytes(999),
    "plain/shot.JPG": _saved,
    "plain/shot.png": lambda x: _saved(x, "PNG"),
    "mirrored.png": lambda x: _saved(x[:, ::-1], "PNG", orientation=2),
    "turned.tif": lambda x: _saved(np.rot90(x, -1), "TIFF", orientation=8),
    "clear.png": _transparent,
    "clip.gif": lambda x: _saved(x, "GIF"),
    "saved.jfif": _saved,
    "really a png.jpg": lambda x: _saved(x, "PNG"),
    "web.webp": lambda x: _saved(x, "WEBP"),
    "two\nlines, 'quoted' #1.jpg": _saved,
    os.fsdecode(b"caf\xe9.jpg"): _saved,
    "=夕方 🪁 a.b.c.jpeg": _saved,
}


def labelled_pictures(folder, count):
    rng, images = np.random.default_rng(count), []
    for number in range(count):
        name, make = list(KINDS.items())[number % len(KINDS)]
        x, y = rng.integers(2, 20, 2).tolist()
        pixels, box = np.full((*SIZE[::-1], 3), 128, np.uint8), (2 * x, 2 * y, 2 * x + 40, 2 * y + 28)
        pixels[box[1] : box[3], box[0] : box[2]] = 220, 20, 20
        (path := folder / str(number // len(KINDS)) / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make(pixels))
        label_name = CLASSES[number % len(CLASSES)]
        label = Label(label_name, 0.9, False, None, [Located(label_name, 0.8, box)])
        images.append(LabelledImage(number + 1, str(path), name, SIZE, [label], [], 0.9))
    return LabelledImages(CLASSES, images)


def box_of_object(pixels):
    rows, columns = np.nonzero(pixels[..., 0].astype(int) - pixels[..., 1] > 100)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
