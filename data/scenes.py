"""Seeded, generated scenes of several objects with their boxes, for the demo and the tests."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from retrieval.common.files import absolute, cache_folder, replacing
from retrieval.data.dataset import Boxes, Dataset
from retrieval.data.splits import Splits
from retrieval.data.sprites import PAINTERS, draw_sprite, hsv
from retrieval.errors import InputError

CLASSES = list(PAINTERS)
WIDTH, HEIGHT = 320, 240
_VERSION = 1  # Part of the folder's name: raise it whenever a seed would draw another picture.
_Object = tuple[int, Image.Image, tuple[int, int, int, int]]  # label, sprite, corners


def draw_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels (HEIGHT, WIDTH, 3) uint8, and the labels (m,) and corners (m, 4) of one to four objects."""
    objects = _objects(rng)
    return _paint(objects, rng), *_annotations(objects)


def scene_splits(train: int = 400, query: int = 100, seed: int = 0, root: str | Path | None = None) -> Splits:
    """Training and query scenes. They are written under `root`, or else the cache folder."""
    for name, value, least in (("train", train, 1), ("query", query, 1), ("seed", seed, 0)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"For scenes, {name} is a whole number of at least {least}, not {value!r}.")
    training = scene_dataset(train, seed, root, "train")
    return Splits(training, scene_dataset(query, seed, root, "query"), training)


def scene_dataset(count: int, seed: int = 0, root: str | Path | None = None, split: str = "train") -> Dataset:
    """The first `count` scenes of a split. A scene does not depend on `count`, and is written only once."""
    base = cache_folder("scenes") if root is None else absolute(str(root))
    folder = base / f"v{_VERSION}-seed{seed}"
    names = [f"{split}/{index:05d}.jpg" for index in range(count)]
    labels = np.zeros((count, len(CLASSES)), dtype=bool)
    images, classes, corners = [], [], []
    for index, name in enumerate(names):
        rng = np.random.default_rng([seed, index, *split.encode()])
        objects = _objects(rng)
        if not (folder / name).exists():
            with replacing(folder / name) as file:
                Image.fromarray(_paint(objects, rng)).save(file, "JPEG", quality=92, subsampling=0)
        present, places = _annotations(objects)
        labels[index, present] = True
        images += [index] * len(present)
        classes.append(present)
        corners.append(places)
    boxes = Boxes(
        np.array(images), np.concatenate(classes), np.concatenate(corners), np.zeros(len(images), dtype=bool)
    )
    return Dataset(
        [str(folder / name) for name in names], names, list(CLASSES), labels, boxes, format="scenes"
    )


def _objects(rng: np.random.Generator) -> list[_Object]:
    """The label, sprite and corners of each object. One that finds no free place is left out."""
    count = rng.choice([1, 2, 3, 4], p=[0.25, 0.35, 0.28, 0.12])
    objects: list[_Object] = []
    for label in rng.integers(len(CLASSES), size=count).tolist():
        sprite = draw_sprite(CLASSES[label], int(rng.integers(64, 175 - 18 * count)), rng)
        for x, y in rng.integers([WIDTH - sprite.width, HEIGHT - sprite.height], size=(30, 2)).tolist():
            box = (x, y, x + sprite.width, y + sprite.height)
            if not any(_crowds(box, other) for _, _, other in objects):
                objects.append((label, sprite, box))
                break
    return objects


def _crowds(box: tuple[int, ...], other: tuple[int, ...], allowed: int = 12) -> bool:
    return all(min(box[axis + 2], other[axis + 2]) - max(box[axis], other[axis]) > allowed for axis in (0, 1))


def _annotations(objects: list[_Object]) -> tuple[np.ndarray, np.ndarray]:
    labels, _, corners = zip(*objects, strict=True)
    return np.array(labels), np.array(corners, dtype=np.float32)


def _paint(objects: list[_Object], rng: np.random.Generator) -> np.ndarray:
    scene = _landscape(rng)
    for _, sprite, (x, y, _, _) in objects:
        scene.paste((40, 50, 70), (x + 2, y + 3), sprite.getchannel("A").point(lambda alpha: alpha // 5))
        scene.paste(sprite, (x, y), sprite)
    return np.array(scene)


def _landscape(rng: np.random.Generator) -> Image.Image:
    """Pale sky, clouds and hills, drawn at twice the size for smooth edges."""
    width, height = 2 * WIDTH, 2 * HEIGHT
    sky = [
        [hsv(rng.uniform(0.52, 0.66), rng.uniform(0.2, 0.4), 0.93)],
        [hsv(rng.uniform(-0.1, 0.2), 0.12, 0.98)],
    ]
    column = Image.fromarray(np.array(sky, dtype=np.uint8)).resize((1, height), Image.Resampling.BILINEAR)
    scene = column.resize((width, height), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(scene)
    for x, y, size in rng.uniform([0, 20, 25], [width, 170, 55], size=(rng.integers(4), 3)).tolist():
        pen.rounded_rectangle((x - 1.6 * size, y, x + 1.6 * size, y + 0.7 * size), size, fill=(244, 247, 251))
        pen.circle((x - 0.2 * size, y), 0.65 * size, fill=(244, 247, 251))
    hue, xs = rng.uniform(0.08, 0.55), np.linspace(0, width, 48)
    for layer, level in enumerate(np.sort(rng.uniform(0.45, 0.9, 3))):
        ys = height * (level + 0.05 * np.sin(xs / rng.uniform(70, 160) + rng.uniform(0, 6)))
        outline = [*zip(xs.tolist(), ys.tolist(), strict=True), (width, height), (0, height)]
        pen.polygon(outline, fill=hsv(hue - 0.02 * layer, 0.18 + 0.06 * layer, 0.86 - 0.05 * layer))
    return scene.reduce(2)
