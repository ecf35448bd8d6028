"""From many overlapping candidates to one box for each object. No torch."""

from typing import NamedTuple

import numpy as np

MOST_INSTANCES = 100  # of a class in an image, as COCO scores


class Instances(NamedTuple):
    """Of one class in one image."""

    boxes: np.ndarray  # (n, 4), as fractions of the image
    scores: np.ndarray  # (n,), falling


NOTHING = Instances(np.empty((0, 4), np.float32), np.empty(0, np.float32))


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """With broadcasting, as is `ious`."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    return sides.clip(0).prod(-1)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second)
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-12)


def suppress(boxes: np.ndarray, scores: np.ndarray, most_iou: float) -> np.ndarray:
    """Non-maximum suppression (NMS): the places of the boxes that overlap no better one that is kept."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < MOST_INSTANCES:
        kept.append(left[0])
        left = left[1:][ious(boxes[left[0]], boxes[left[1:]]) <= most_iou]
    return np.array(kept, np.intp)


def voted(kept: np.ndarray, boxes: np.ndarray, weights: np.ndarray, least_iou: float) -> np.ndarray:
    """Each kept box moves to the weighted mean of the boxes that agree with it."""
    shares = (ious(kept[:, None], boxes) >= least_iou) * weights.astype(float).clip(1e-30)
    return (shares @ boxes / shares.sum(1, keepdims=True)).astype(np.float32)
