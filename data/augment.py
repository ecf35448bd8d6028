"""Random changes to a training image that leave its labels true."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance

Transform = Callable[[np.ndarray, np.ndarray, int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def augment(
    pixels: np.ndarray,
    boxes: np.ndarray,
    side: int,
    rng: np.random.Generator,
    crop: float = 0.15,
    flip: bool = True,
    relight: float = 0.25,
    fixed_size: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Crop, flip and relight an image into a (side, side, 3) square. `boxes` (objects, 4) are fractions.

    Up to `crop` of a side goes from each edge; with `fixed_size`, that much goes from the two together. The
    crop keeps the centre of every box, so that no labelled object leaves the picture.
    """
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    start = rng.random(2) * centres.min(0, initial=crop)
    room = (1 - centres).min(0, initial=crop)
    end = 1 - (np.minimum(crop - start, room) if fixed_size else rng.random(2) * room)
    image = Image.fromarray(pixels)
    (x0, y0), (x1, y1) = start * image.size, end * image.size
    image = image.resize((side, side), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
    boxes = ((boxes - np.tile(start, 2)) / np.tile(end - start, 2)).clip(0, 1)
    if flip and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color) if relight else ():
        image = enhancer(image).enhance(1 + rng.uniform(-relight, relight))
    return np.array(image), boxes.astype(np.float32)
