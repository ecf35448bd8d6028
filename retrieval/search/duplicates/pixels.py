"""Whether two aligned pictures are one picture, and how they differ."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import cv2
import numpy as np

from retrieval.search.duplicates.overlay import (
    Overlay,
    blurred,
    covered,
    in_pixels,
    in_same_tones,
    overlay,
    warped,
)

READ_SIDE = 504  # an eighth of 12 megapixels, which a JPEG gives without a full decoding
SIDE, PRINT_SIDE = 288, 2048  # at which pictures, and any print in them, are compared
COLOURS = 64  # cells along a side
CELL = 12  # pixels
TINY = 24  # pixels. A shorter side holds too little to tell one picture from another.
NOISE = 8.0  # the variance of detail that compression may add or take away
LEAST_CELLS = 4  # that have detail and agree
AGREEMENT = 0.85  # of the median cell
CHANGED = 0.5  # A cell that agrees less has changed.
ONE_SIDED, MOST_SOLID = 0.65, 0.1  # of what a caption or a mark changes
CLIPPED = 0.015  # of the cells with detail, by a change of colours
MOST_COVERED = 0.5  # of the cells with detail, by a caption or a mark
MOST_OF_ONE, SOME_OF_OTHER = 0.6, 0.1  # shares of two copies that they have in common
PRINTED = 0.4  # the share of a document's cells with detail that are marks on a plain ground
MISPRINT = 36  # grey levels
SAME_SCENE = 0.3  # the agreement of the median cell

Box = tuple[float, float, float, float]


class Pixels(NamedTuple):
    grey: np.ndarray  # (height, width) uint8, within READ_SIDE
    colours: np.ndarray  # (COLOURS, COLOURS, 3) uint8
    size: tuple[int, int]  # of the full picture
    in_detail: Callable[[], np.ndarray]  # grey, within PRINT_SIDE


class Side(NamedTuple):
    """What one of two pictures has in common with the other."""

    shared: float  # the share of it that the other shows, not counting a plain frame
    box: Box  # around that part, in fractions
    pixels: float  # in that part, at full size
    framed: bool


class Verdict(NamedTuple):
    relation: Literal["copies", "shots", "alike"]  # The last align, but are neither.
    agreement: float
    sides: tuple[Side, Side] | None = None  # This and the rest are for copies.
    mirrored: bool = False
    turned: bool = False
    edited: bool = False

    def swapped(self) -> "Verdict":
        return self._replace(sides=self.sides and self.sides[::-1])


def compare(first: Pixels, second: Pixels, map: np.ndarray) -> Verdict:
    """`map` leads roughly from fractions of the first to fractions of the second."""
    if abs(np.linalg.det(map)) > 1:  # The one that shows less goes under.
        return _compare(second, first, np.linalg.inv(map)).swapped()
    return _compare(first, second, map)


def _compare(first: Pixels, second: Pixels, map: np.ndarray) -> Verdict:
    if min(*first.size, *second.size) < TINY:
        return Verdict("alike", 0)
    laid = overlay(first.grey, second.grey, map, SIDE)
    cell = max(4, min(CELL, max(laid.under.shape) // 8))
    if min(laid.under.shape) < cell or (inner := _cells(laid.shared, cell) > 0.5).sum() < LEAST_CELLS:
        return Verdict("alike", 0)
    toned = in_same_tones(laid.under, laid.over, laid.shared)
    one, other = ((blurred(x, 1.2) - cv2.blur(x, (11, 11))) * laid.shared for x in toned)
    own, others, common = (_cells(x, cell) for x in (one * one, other * other, one * other))
    detailed = inner & (own + others > NOISE)
    if detailed.sum() < LEAST_CELLS:
        return Verdict("alike", 0)
    agreements = (2 * common + NOISE) / (own + others + NOISE)
    agreement = round(float(np.median((2 * common / (own + others + 1))[detailed])), 3)
    changed = inner & (agreements < CHANGED) & (own + others - 2 * common > 6 * NOISE)
    prints = [_printed(x, cell) & inner for x in (laid.under, laid.over)]
    is_document = min(x.sum() for x in prints) > PRINTED * detailed.sum()
    is_scene = agreement > SAME_SCENE and not is_document and 4 * detailed.sum() > inner.sum()
    refusal = Verdict("shots" if is_scene else "alike", agreement)
    TRACE.update(agreement=agreement, changed=int(changed.sum()), detailed=int(detailed.sum()), inner=int(inner.sum()), prints=[int(x.sum()) for x in prints], why="agreement")
    if agreement < AGREEMENT:
        return refusal
    TRACE["why"]="changed"
    recoloured = _is_recoloured(first.colours, second.colours, laid.map)
    # Strong colours clip channel by channel, which no curve of greys undoes.
    if changed.sum() > (CLIPPED * detailed.sum() if recoloured and not is_document else 0):
        gains = np.log((own[changed] + NOISE) / (others[changed] + NOISE))
        if is_document or changed.sum() > MOST_COVERED * detailed.sum():
            return refusal
        if not _is_overprinted(gains, (toned[0] - toned[1]) * laid.shared):
            return refusal
    sides = _side(first, laid.map), _side(second, np.linalg.inv(laid.map))
    least, most = sorted(side.shared for side in sides)
    TRACE["why"]="shared"
    if most < MOST_OF_ONE or least < SOME_OF_OTHER:
        return refusal
    # What little agrees may be a watermark on two skies, or the outline of two icons.
    TRACE["why"]="sparse"
    if (recoloured or changed.any()) and (detailed & ~changed).sum() < 0.15 * inner.sum():
        return refusal
    doubtful = inner if is_document else prints[0] & prints[1] & ~_grown(changed)
    TRACE["why"]="print"
    if doubtful.sum() >= LEAST_CELLS and _print_differs(first, second, laid, doubtful, cell):
        return Verdict("alike", agreement)
    TRACE["why"]=""
    linear = in_pixels(laid.map, first.size[::-1], second.size[::-1])[:2, :2]
    mirrored = bool(np.linalg.det(linear) < 0)
    turned = bool(linear[1, 1] < 0 or abs(linear[0, 1]) > 0.015 * linear[1, 1])
    return Verdict("copies", agreement, sides, mirrored, turned, bool(recoloured or changed.any()))

TRACE = {}

def _cells(values: np.ndarray, cell: int) -> np.ndarray:
    """The mean of each whole cell."""
    rows, columns = (length // cell for length in values.shape)
    whole = values[: rows * cell, : columns * cell].astype(np.float32, copy=False)
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _grown(cells: np.ndarray) -> np.ndarray:
    return cv2.dilate(cells.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _printed(grey: np.ndarray, cell: int) -> np.ndarray:
    """The cells that hold thin marks on a plain ground, as text and drawings do, and photographs seldom."""
    window, nib = np.ones((cell, cell), np.uint8), np.ones((7, 7), np.uint8)
    rows, columns = (slice(cell // 2, length // cell * cell, cell) for length in grey.shape)
    found = []
    for dark_on_light in (grey, ~grey):
        ground = cv2.morphologyEx(dark_on_light, cv2.MORPH_CLOSE, nib)
        is_plain = cv2.morphologyEx(ground, cv2.MORPH_GRADIENT, window)[rows, columns] <= 12
        ink = ground - dark_on_light
        found.append(is_plain & (cv2.dilate(ink, window)[rows, columns] > 25) & (_cells(ink <= 4, cell) > 0.25))
    return found[0] | found[1]


def _is_overprinted(gains: np.ndarray, difference: np.ndarray) -> bool:
    """Whether one picture only has some strokes more. What moves between shots changes both, and is solid.

    `gains` are the logarithms of the ratios of their detail, in the cells that have changed.
    """
    one_sided = max(np.mean(gains > 0.2), np.mean(gains < -0.2))
    moved = [(sign * difference > 16).astype(np.uint8) for sign in (1, -1)]
    solid = sum(cv2.morphologyEx(x, cv2.MORPH_OPEN, np.ones((8, 8), np.uint8)).sum() for x in moved)
    TRACE.update(one_sided=round(float(one_sided),2), solid=round(float(solid/max(1,sum(x.sum() for x in moved))),2))
    return bool(one_sided > ONE_SIDED and solid < MOST_SOLID * sum(x.sum() for x in moved))


def _side(picture: Pixels, map: np.ndarray) -> Side:
    inside = covered(map, picture.grey.shape)
    (x, y, width, height), share = cv2.boundingRect(inside), cv2.countNonZero(inside) / inside.size
    rest = picture.grey[cv2.dilate(inside, np.ones((5, 5), np.uint8)) == 0]
    counts = np.convolve(np.bincount(rest, minlength=256), np.ones(7), "same")
    is_plain = bool(counts.max() >= 0.93 * len(rest))
    box = np.divide([x, y, x + width, y + height], picture.grey.shape[::-1] * 2).round(3).tolist()
    pixels = round(share * picture.size[0] * picture.size[1])
    return Side(1.0 if is_plain else round(share, 3), tuple(box), pixels, is_plain and share < 0.98)


def _is_recoloured(first: np.ndarray, second: np.ndarray, map: np.ndarray) -> bool:
    inside = cv2.erode(covered(map, first.shape), np.ones((5, 5), np.uint8)) > 0
    one, other = (blurred(x, 2)[inside] for x in (first, warped(second, map, first.shape)))
    return bool(inside.any() and np.median(abs(one - other).max(1)) > 4)


def _print_differs(first: Pixels, second: Pixels, laid: Overlay, doubtful: np.ndarray, cell: int) -> bool:
    """One figure makes another invoice, so print is compared at a size at which it can be read."""
    fine = overlay(first.in_detail(), second.in_detail(), laid.map, PRINT_SIDE)
    rest = [(0, length - cell * count) for length, count in zip(laid.under.shape, doubtful.shape, strict=True)]
    mask = np.pad(doubtful.repeat(cell, 0).repeat(cell, 1), rest, "edge").astype(np.uint8)
    mask = cv2.resize(mask, fine.under.shape[::-1], interpolation=cv2.INTER_NEAREST) & fine.shared
    if not fine.shared[::2, ::2].any():
        return True
    one, other = (blurred(x, 1.2) for x in in_same_tones(fine.under, fine.over, fine.shared))
    # Resampling softens and shifts edges a little, which makes a difference in step with their slope.
    slopes = (cv2.morphologyEx(x, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) for x in (one, other))
    excess = ((abs(one - other) - 0.15 * np.minimum(*slopes)) * mask).max()
    TRACE["excess"]=excess
    return bool(excess > MISPRINT)
