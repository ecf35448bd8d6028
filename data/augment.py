"""Random changes to a training image that leave its labels true."""

import numpy as np
from PIL import Image, ImageEnhance

MOST_CROPPED = 0.15  # of a side, from each edge
MOST_ENHANCED = 0.25


def augment(
    pixels: np.ndarray, boxes: np.ndarray, side: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Crop, flip and relight an image into a (side, side, 3) square. `boxes` (objects, 4) are fractions.

    The crop keeps the centre of every box, so that no labelled object leaves the picture.
    """
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    start = rng.random(2) * centres.min(0, initial=MOST_CROPPED)
    end = 1 - rng.random(2) * (1 - centres).min(0, initial=MOST_CROPPED)
    image = Image.fromarray(pixels)
    (x0, y0), (x1, y1) = start * image.size, end * image.size
    image = image.resize((side, side), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
    boxes = ((boxes - np.tile(start, 2)) / np.tile(end - start, 2)).clip(0, 1)
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(1 + rng.uniform(-MOST_ENHANCED, MOST_ENHANCED))
    return np.array(image), boxes.astype(np.float32)
