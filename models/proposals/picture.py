"""A picture of how the proposals of one image came about."""

import numpy as np
from PIL import Image, ImageDraw

from retrieval.data.inspection.drawing import draw_boxes
from retrieval.models.proposals.api import Segmentation

PANEL = 640
SEEDS_SHOWN = 32
SEGMENTS_SHOWN = 5
TINTS = np.array([[230, 25, 75], [30, 158, 74], [47, 109, 246], [232, 111, 0], [145, 30, 180]])


def draw_stages(pixels: np.ndarray, found: Segmentation) -> Image.Image:
    """Three panels: superpixels with the first seeds, the first segments, and the boxes numbered by rank."""
    height, width = (max(1, round(side * PANEL / max(found.shape))) for side in found.shape)
    small = np.array(Image.fromarray(pixels).resize((width, height), reducing_gap=3))
    scale = np.divide((width, height), found.shape[::-1])

    meshed = small.copy()
    mesh = _outline(found.superpixels((height, width)))
    meshed[mesh] = meshed[mesh] // 2 + 127
    seeded = Image.fromarray(meshed)
    for x, y in (found.seeds[:SEEDS_SHOWN] * scale).tolist():
        ImageDraw.Draw(seeded).circle((x, y), 5, fill="#e6194b", outline="white")

    tinted = small // 2
    masks = [found.mask(index, (height, width)) for index in range(min(SEGMENTS_SHOWN, len(found.boxes)))]
    for mask, tint in sorted(zip(masks, TINTS, strict=False), key=lambda pair: -pair[0].sum()):
        tinted[mask] = (small[mask] + tint) // 2
        tinted[_outline(mask)] = 255

    ranks = [str(rank) for rank in range(len(found.boxes), 0, -1)]  # the best is drawn last, on top
    boxed = draw_boxes(small, found.boxes[::-1] * np.tile(scale, 2), ranks)
    return Image.fromarray(np.concatenate([np.array(seeded), tinted, boxed], 0 if width > 2 * height else 1))


def _outline(labels: np.ndarray) -> np.ndarray:
    padded = np.pad(labels, (0, 1), "edge")
    return (labels != padded[1:, :-1]) | (labels != padded[:-1, 1:])
