"""Boxes and regions, which meet on the backbone's grid. Boxes are fractions of the image. No torch."""

import numpy as np

from retrieval.models.encoding import WordCodes

LEVELS = 0.3, 0.45, 0.6, 0.75  # of the way from the map's lower quartile to its peak


def coverage(boxes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of each row, and of each column, of the grid that lies within (..., 4) boxes."""
    cells = np.arange(side, dtype=np.float32)
    x0, y0, x1, y1 = np.moveaxis(boxes * side, -1, 0)[..., None]
    rows, columns = (np.minimum(b, cells + 1) - np.maximum(a, cells) for a, b in ((y0, y1), (x0, x1)))
    return rows.clip(0), columns.clip(0)


def areas_within(codes: WordCodes, box: np.ndarray) -> np.ndarray:
    """(regions,): how many cells of each region of one image lie within a box."""
    (layout,) = codes.layouts
    return np.bincount(layout.ravel(), np.outer(*coverage(box, len(layout))).ravel(), codes.cells.shape[1])


def proposals_of(codes: WordCodes) -> np.ndarray:
    return codes.proposals / np.float32(255)


def box_features(codes: WordCodes, scores: np.ndarray) -> np.ndarray:
    """(images, proposals, features): how each proposal fits the map that (images, regions) scores paint."""
    count, side, _ = codes.layouts.shape
    heat = np.take_along_axis(scores, codes.layouts.reshape(count, side * side), 1).reshape(count, side, side)
    blur = np.eye(side, k=-1) + 2 * np.eye(side) + np.eye(side, k=1)
    blur = (blur / blur.sum(1, keepdims=True)).astype(np.float32)
    heat = heat + blur @ heat @ blur.T
    ordered = np.sort(heat.reshape(count, side * side))[..., None, None]
    heat = (heat - ordered[:, side * side // 4]) / (ordered[:, -1] - ordered[:, side * side // 4] + 1e-9)
    rows, columns = coverage(proposals_of(codes), side)
    areas = rows.sum(2) * columns.sum(2) + 1e-3

    def inside(values: np.ndarray) -> np.ndarray:
        return np.vecdot(rows @ values.astype(np.float32), columns)

    features = []
    for mask in (heat > level for level in LEVELS):
        common, whole = inside(mask), mask.sum((1, 2))[:, None] + 1e-3
        features += [common / (areas + whole - common), common / areas, common / whole]
    sizes = np.log(areas / side**2)
    places = np.broadcast_to(
        np.log1p(np.arange(areas.shape[1])), areas.shape
    )  # The proposer's best come first.
    features += [inside(heat) / areas, inside(heat > 0.97).clip(max=1), sizes, sizes**2 / 4, places]
    return np.stack(features, 2)


def best_boxes(codes: WordCodes, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(images, 4): the proposal of each image that best fits the scores of its regions."""
    boxes, merits = proposals_of(codes), box_features(codes, scores) @ weights
    merits[(boxes[..., 2:] <= boxes[..., :2]).any(2)] = -np.inf
    return boxes[np.arange(len(boxes)), merits.argmax(1)]
