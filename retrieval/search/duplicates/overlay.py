"""Laying one picture over another, to a fraction of a pixel and in the same tones."""

from typing import NamedTuple

import cv2
import numpy as np

MARGIN = 3  # pixels along the overlap's edge, which resampling and frames disturb
TRACKED = 10  # patches along a side


class Overlay(NamedTuple):
    under: np.ndarray  # (height, width) uint8
    over: np.ndarray  # the other picture, warped onto it
    shared: np.ndarray  # uint8: 1 where both have pixels
    map: np.ndarray  # from fractions of the picture under to fractions of the one over


def in_pixels(map: np.ndarray, start: tuple[int, ...], end: tuple[int, ...]) -> np.ndarray:
    """The same map between the pixels of arrays of these shapes."""
    return np.linalg.inv(_to_fractions(end)) @ map @ _to_fractions(start)


def _to_fractions(shape: tuple[int, ...]) -> np.ndarray:
    height, width = shape[:2]
    return np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])


def warped(image: np.ndarray, map: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`image` as seen from an array of this shape, from which the map starts."""
    flags, matrix = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, in_pixels(map, shape, image.shape)[:2]
    return cv2.warpAffine(image, matrix, shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def covered(map: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """uint8 of this shape: 1 where the map leads into the other picture."""
    corners = np.linalg.inv(map @ _to_fractions(shape)) @ [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]]
    polygon = (16 * corners[:2].T).clip(-(2**20), 2**20).round().astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(shape[:2], np.uint8), polygon, (1,), shift=4)


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image.astype(np.float32, copy=False), (2 * round(2.5 * sigma) + 1,) * 2, sigma)


def overlay(under: np.ndarray, over: np.ndarray, map: np.ndarray, side: int) -> Overlay:
    """Two grey pictures at the resolution of the coarser, within `side` pixels, with the map made exact."""
    linear = in_pixels(map, under.shape, over.shape)[:2, :2]
    under = _scaled(under, np.minimum(min(1, side / max(under.shape)), np.linalg.norm(linear, axis=0)))
    over = _scaled(over, 1 / np.linalg.norm(in_pixels(map, under.shape, over.shape)[:2, :2], axis=1))
    edges = _edges(under)
    for _ in range(3):
        step = _correction(edges, _edges(warped(over, map, under.shape)), covered(map, under.shape))
        map = map @ _to_fractions(under.shape) @ step @ np.linalg.inv(_to_fractions(under.shape))
        if abs((step - np.eye(3)) @ [[0, under.shape[1]], [0, under.shape[0]], [1, 1]]).max() < 1:
            break
    square = np.ones((2 * MARGIN + 1,) * 2, np.uint8)
    shared = cv2.erode(covered(map, under.shape), square, borderValue=(0,))
    return Overlay(under, warped(over, map, under.shape), shared, map)


def _scaled(image: np.ndarray, scales: np.ndarray) -> np.ndarray:
    size = np.maximum(1, (np.minimum(1, scales) * image.shape[::-1]).round()).astype(int).tolist()
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _edges(grey: np.ndarray) -> np.ndarray:
    """uint8 that changes little with brightness and contrast."""
    detail = blurred(grey, 1) - cv2.blur(grey.astype(np.float32), (9, 9))
    return cv2.convertScaleAbs(detail / (cv2.blur(abs(detail), (15, 15)) + 2) + 3, alpha=42)


def _correction(under: np.ndarray, over: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The affine map, in pixels, that most patches follow. In each cell, the busiest place is tracked."""
    height, width = (length // TRACKED for length in under.shape)
    if not height or not width:
        return np.eye(3)
    busy = cv2.blur(cv2.absdiff(under, np.full_like(under, 126)), (7, 7)) * shared
    cells = busy[: TRACKED * height, : TRACKED * width].reshape(TRACKED, height, TRACKED, width)
    cells = cells.swapaxes(1, 2).reshape(TRACKED**2, -1)
    (row, column), (y, x) = np.divmod(np.arange(TRACKED**2), TRACKED), np.divmod(cells.argmax(1), width)
    starts = np.stack([column * width + x, row * height + y], 1)[cells.max(1) > 8].astype(np.float32)
    if len(starts) < 8:
        return np.eye(3)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        under, over, starts, starts.copy(), winSize=(15, 15), maxLevel=1, criteria=stop
    )
    if (found := status.ravel() > 0).sum() < 8:
        return np.eye(3)
    step, _ = cv2.estimateAffine2D(starts[found], ends[found], ransacReprojThreshold=0.7, maxIters=200)
    is_small = step is not None and abs(step[:, :2] - np.eye(2)).max() < 0.2
    return np.vstack([step, (0, 0, 1)]) if is_small else np.eye(3)


def in_same_tones(first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as float32, one through the rising curve that best gives the other's greys.

    What one has lost to clipping, the other then loses too.
    """
    tries = []
    for source, target in ((first, second), (second, first)):
        soft = [cv2.blur(x, (3, 3))[::2, ::2][shared[::2, ::2] > 0] for x in (source, target)]
        counts = np.bincount(soft[0].astype(np.intp) // 4 * 256 + soft[1], minlength=64 * 256).reshape(
            64, 256
        )
        totals = counts.sum(1)
        used = totals >= min(8, totals.max())
        medians = (2 * counts.cumsum(1) < totals[:, None]).sum(1)[used]
        rising = (np.maximum.accumulate(medians) + np.minimum.accumulate(medians[::-1])[::-1]) / 2
        levels = 4 * np.flatnonzero(used) + 1.5
        # Beyond the greys that were seen, differences are kept as they are.
        curve = (
            np.interp(
                np.arange(256),
                [levels[0] - 255, *levels, levels[-1] + 255],
                [rising[0] - 255, *rising, rising[-1] + 255],
            )
            .clip(0, 255)
            .astype(np.float32)
        )
        tries.append((abs(curve[soft[0]] - soft[1]).mean() / (soft[1].std() + 1), curve))
    if tries[0][0] <= tries[1][0]:
        return cv2.LUT(first, tries[0][1]), second.astype(np.float32)
    return first.astype(np.float32), cv2.LUT(second, tries[1][1])
