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
LEAST_DETAIL = 0.12  # the same as a share of the cells away from the border, in an edited copy
AGREEMENT = 0.85  # of the median cell
CHANGED = 0.5  # A cell that agrees less has changed.
ONE_SIDED, MOST_SOLID = 0.65, 0.1  # of what a caption or a mark changes
DENSEST = 0.85  # the share of any patch that its strokes fill
CLIPPED = 0.02  # of the cells with detail, by a change of colours
MOST_COVERED = 0.5  # of the cells with detail, by a caption or a mark
MOST_OF_ONE, SOME_OF_OTHER = 0.6, 0.1  # shares of two copies that they have in common
DRAWN = 0.5  # the share of a document's cells with detail that are marks on a plain ground
ON_A_PAGE = 0.6  # the same share of the cells that have changed
WHITE, LARGE_LETTERS = 215, 10  # the grey of a caption, and its height in pixels
PLAIN, LEAST_MARKS = 4, 6  # grey levels of a page's ground, and its cells with marks
BARE, GROUNDS = 16, 0.75  # the grey levels that a bare ground spans, and the correlation of others
SMALL = 100  # pixels, below which a picture is held to a document's standard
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


class _Cells(NamedTuple):
    """What each cell of an overlay holds: (rows, columns) bool, but for the first and the last two."""

    side: int
    inner: np.ndarray  # Both pictures cover it.
    detailed: np.ndarray
    changed: np.ndarray
    drawn: np.ndarray  # (2, rows, columns), for each picture
    gains: np.ndarray  # the logarithm of the ratio of their detail
    correlations: np.ndarray


def _compare(first: Pixels, second: Pixels, map: np.ndarray) -> Verdict:
    if min(*first.size, *second.size) < TINY:
        return Verdict("alike", 0)
    laid = overlay(first.grey, second.grey, map, SIDE)
    if min(laid.under.shape) < CELL or cv2.countNonZero(laid.shared) < CELL**2:
        return Verdict("alike", 0)
    toned = in_same_tones(laid.under, laid.over, laid.shared)
    np.copyto(toned[1], toned[0], where=laid.shared == 0)  # or what lies outside would bleed in
    cells = _compared_cells(laid, *toned)
    inner, detailed, changed = (np.count_nonzero(x) for x in (cells.inner, cells.detailed, cells.changed))
    if detailed < LEAST_CELLS:
        return Verdict("alike", 0)
    agreement = round(float(np.median(cells.correlations[cells.detailed])), 3)
    is_document = cells.drawn[:, cells.detailed].all(0).mean() > DRAWN or max(laid.under.shape) < SMALL
    is_scene = agreement > SAME_SCENE and not is_document and 4 * detailed > inner
    refusal = Verdict("shots" if is_scene else "alike", agreement)
    if agreement < AGREEMENT:
        return refusal
    recoloured = _is_recoloured(first.colours, second.colours, laid.map)
    # Strong colours clip channel by channel, which no curve of greys undoes.
    has_changed = changed > (CLIPPED * detailed if recoloured and not is_document else 0)
    if has_changed and (is_document or not _is_overprinted(cells, *toned)):
        return refusal
    # What little agrees may be a watermark on two skies, or the border of two slides.
    edited = bool(recoloured or changed)
    agreeing = (cells.detailed & ~cells.changed)[2:-2, 2:-2].sum()
    if (edited and agreeing <= LEAST_DETAIL * cells.inner[2:-2, 2:-2].sum()) or _grounds_differ(laid, edited):
        return refusal
    sides = _side(first, laid.map), _side(second, np.linalg.inv(laid.map))
    least, most = sorted(side.shared for side in sides)
    if most < MOST_OF_ONE or least < SOME_OF_OTHER:
        return refusal
    doubtful = cells.inner if is_document else _pages(laid, cells.side)
    if has_changed:  # A caption's own letters are no misprint.
        doubtful = doubtful & ~_grown(cells.changed)
    if doubtful.any() and _print_differs(first, second, laid, doubtful, cells.side):
        return Verdict("alike", agreement)
    linear = in_pixels(laid.map, first.size[::-1], second.size[::-1])[:2, :2]
    mirrored = bool(np.linalg.det(linear) < 0)
    turned = bool(linear[1, 1] < 0 or abs(linear[0, 1]) > 0.015 * linear[1, 1])
    return Verdict("copies", agreement, sides, mirrored, turned, edited)


def _compared_cells(laid: Overlay, under: np.ndarray, over: np.ndarray) -> _Cells:
    """By their band-passed pixels, which are blind to the softness of a copy and to its shading."""
    side = max(4, min(CELL, max(under.shape) // 8))
    one, other = ((blurred(x, 1.2) - cv2.blur(x, (11, 11))) * laid.shared for x in (under, over))
    own, others, common = (_cells(x, side) for x in (one * one, other * other, 2 * one * other))
    inner, both = _cells(laid.shared, side) > 0.5, own + others
    changed = inner & (common + NOISE < CHANGED * (both + NOISE)) & (both - common > 6 * NOISE)
    drawn = np.stack([_drawn(laid.under, side), _drawn(laid.over, side)])
    gains = np.log((own + NOISE) / (others + NOISE))
    return _Cells(side, inner, inner & (both > NOISE), changed, drawn, gains, common / (both + 1))


def _cells(values: np.ndarray, cell: int) -> np.ndarray:
    """The mean of each whole cell."""
    rows, columns = (length // cell for length in values.shape)
    whole = values[: rows * cell, : columns * cell].astype(np.float32, copy=False)
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _grown(cells: np.ndarray) -> np.ndarray:
    return cv2.dilate(cells.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _drawn(grey: np.ndarray, cell: int) -> np.ndarray:
    """The cells of which a third is one plain grey, their lightest or darkest, as in text and drawings."""
    rows, columns = (length // cell for length in grey.shape)
    cells = grey[: rows * cell, : columns * cell].reshape(rows, cell, columns, cell).swapaxes(1, 2)
    greys = cells.reshape(rows, columns, -1)
    ends = greys.max(2, keepdims=True) - greys, greys - greys.min(2, keepdims=True)
    return np.maximum(*((gaps <= 3).mean(2) for gaps in ends)) > 1 / 3


def _grounds_differ(laid: Overlay, edited: bool) -> bool:
    """By what is left of them without their thin marks. Two bare grounds agree only in one colour."""
    inside = laid.shared[::2, ::2] > 0
    grounds = [cv2.medianBlur(x[::2, ::2].copy(), 15)[inside] for x in (laid.under, laid.over)]
    least, most = sorted(np.ptp(np.quantile(x, (0.01, 0.99))) for x in grounds)
    if most < BARE:
        return edited
    return bool(not least or np.corrcoef(np.array(grounds, float))[0, 1] < GROUNDS)


def _pages(laid: Overlay, cell: int) -> np.ndarray:
    """The cells of any plain ground on which both pictures have thin marks, such as a window with text."""
    window, nib = np.ones((cell, cell), np.uint8), np.ones((5, 5), np.uint8)
    rows, columns = (slice(cell // 2, length // cell * cell, cell) for length in laid.under.shape)
    found = []
    for pair in ((laid.under, laid.over), (~laid.under, ~laid.over)):  # dark on light, and light on dark
        grounds = [cv2.morphologyEx(grey, cv2.MORPH_CLOSE, nib) for grey in pair]
        spans = np.maximum(*(cv2.morphologyEx(x, cv2.MORPH_GRADIENT, window)[rows, columns] for x in grounds))
        is_plain = (spans <= PLAIN) & (laid.shared[rows, columns] > 0)
        inks = [
            cv2.dilate(x - grey, window)[rows, columns] > 20 for x, grey in zip(grounds, pair, strict=True)
        ]
        count, areas = cv2.connectedComponents(_grown(is_plain).astype(np.uint8))
        marks = np.minimum(*(np.bincount(areas[is_plain & ink], minlength=count) for ink in inks))
        found.append(is_plain & (marks >= LEAST_MARKS)[areas.astype(np.intp)])
    return found[0] | found[1]


def _is_overprinted(cells: _Cells, under: np.ndarray, over: np.ndarray) -> bool:
    """Whether one picture only has some strokes more. What moves between shots changes both, and is solid."""
    changed = cells.changed
    if changed.sum() > MOST_COVERED * cells.detailed.sum():
        return False
    if (
        cells.drawn[:, changed].any(0).mean() > ON_A_PAGE
    ):  # Small letters on a plain ground were written there.
        marks = cv2.connectedComponentsWithStats((abs(under - over) > 100).astype(np.uint8))[2][1:]
        if np.count_nonzero(marks[:, cv2.CC_STAT_HEIGHT] >= LARGE_LETTERS) < 3:
            return False
    moved = [(one - other > 16).astype(np.uint8) for one, other in ((under, over), (over, under))]
    solid = sum(cv2.morphologyEx(x, cv2.MORPH_OPEN, np.ones((8, 8), np.uint8)).sum() for x in moved)
    densest = cv2.blur((abs(under - over) > 10).astype(np.float32), (25, 25)).max()
    if solid >= MOST_SOLID * sum(x.sum() for x in moved) or densest > DENSEST:
        return False
    if max(np.mean(sign * cells.gains[changed] > 0.2) for sign in (1, -1)) > ONE_SIDED:
        return True
    # Letters add no detail to a busy ground, but they are most often white.
    inks = (one[one - other > 60] for one, other in ((under, over), (over, under)))
    return any(len(ink) > 100 and np.quantile(ink, 0.8) > WHITE for ink in inks)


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
    rest = [
        (0, length - cell * count) for length, count in zip(laid.under.shape, doubtful.shape, strict=True)
    ]
    mask = np.pad(doubtful.repeat(cell, 0).repeat(cell, 1), rest, "edge").astype(np.uint8)
    mask = cv2.resize(mask, fine.under.shape[::-1], interpolation=cv2.INTER_NEAREST) & fine.shared
    if not fine.shared[::2, ::2].any():
        return True
    one, other = (blurred(x, 1.2) for x in in_same_tones(fine.under, fine.over, fine.shared))
    # Resampling softens and shifts edges a little, which makes a difference in step with their slope.
    slopes = (cv2.morphologyEx(x, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) for x in (one, other))
    excess = ((abs(one - other) - 0.15 * np.minimum(*slopes)) * mask).max()
    return bool(excess > MISPRINT)
