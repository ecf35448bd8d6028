"""Colour spaces that a file states by their numbers in ITU-T H.273, as HDR pictures do, brought to sRGB."""

from functools import cache

import numpy as np
from PIL import Image

PQ, HLG = TRANSFERS = 16, 18
# From linear light in BT.2020 and in Display P3 to linear sRGB.
PRIMARIES = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
}
WHITE = 203  # nits of a white sheet of paper, by ITU-R BT.2408
KNEE = 0.6  # of that white. Darker tones stay as they are, and all brighter ones share the rest.
_LEVELS, _STRIP = 2**14, 2**16  # of linear light on its way to sRGB; pixels at a time


def in_srgb(image: Image.Image, primaries: int | None, transfer: int | None) -> Image.Image:
    """The curve is the same for every picture, so that a colour depends neither on size nor on a crop."""
    pixels, matrix = np.array(image), np.array(PRIMARIES.get(primaries or 0, np.eye(3)), np.float32)
    for strip in np.array_split(pixels.reshape(-1, 3), 1 + image.width * image.height // _STRIP):
        light = _linear(transfer)[strip.T]
        if transfer == HLG:  # What a display of 1,000 nits adds, by BT.2100.
            light *= (0.2627 * light[0] + 0.678 * light[1] + 0.0593 * light[2]) ** 0.2
        light = np.einsum("ij,jn->in", matrix, light).clip(0)
        if transfer in TRANSFERS:  # All three channels are scaled alike, which keeps the hue.
            above = ((peak := light.max(0).clip(KNEE)) - KNEE) / (1 - KNEE)
            light *= (KNEE + (1 - KNEE) * above / (1 + above)) / peak
        strip[:] = _srgb()[np.rint(light.clip(0, 1) * _LEVELS).astype(np.uint16)].T
    return Image.fromarray(pixels)


@cache
def _linear(transfer: int | None) -> np.ndarray:
    """The light of each level, where white is 1."""
    signal = np.arange(256, dtype=np.float32) / 255
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return share * 10_000 / WHITE
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright) * (1000 / WHITE) ** (1 / 1.2)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


@cache
def _srgb() -> np.ndarray:
    light = np.arange(_LEVELS + 1) / _LEVELS
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
