"""Small fingerprints of pixels, which tell a picture that was saved again from one that only looks like it.

One is made from a model's square before it is turned upright, and holds three things: the square's side, a
hash of a coarse grid of its colours, and three bits for the grey of each cell, which count steps of grey
modulo 8. Saving again moves a cell by a step at most, while other text or a moved object moves some further.
"""

import hashlib
import struct

import numpy as np
from PIL import Image

GRID = 56  # cells along a side, roughly
STEP = 3  # grey levels
# Only compression so heavy that it moves over this share of the cells by a step may move any further: one
# for every NOISE beyond that share.
HEAVY, NOISE = 0.1, 20
LIGHT = 0.04  # From this share on, one cell may move by two steps, as where a strong colour is clipped.
_SIDE, _HASH = slice(2), slice(2, 10)
_STEPS = bytes(level // STEP % 8 for level in range(256))
_BITS = np.array([[1], [2], [4]], np.uint8)


def fingerprint_of(square: Image.Image, size: tuple[int, int]) -> bytes:
    """`size` is that of the whole picture."""
    grid = square.reduce(max(1, round(square.width / GRID)))
    hashed = hashlib.sha256(grid.tobytes() + struct.pack("<2I", *sorted(size))).digest()[:8]
    greys = np.frombuffer(grid.convert("L").tobytes().translate(_STEPS), np.uint8)
    return struct.pack("<H", square.width) + hashed + np.packbits(greys & _BITS, 1).tobytes()


def are_comparable(first: bytes, second: bytes) -> bool:
    return (first[_SIDE], len(first)) == (second[_SIDE], len(second))


def same_pixels(first: bytes, second: bytes) -> bool:
    """Whether their files differ only in their tags, or in a way of saving that loses nothing."""
    return first[_HASH] == second[_HASH]


def saved_again(first: bytes, second: bytes) -> bool:
    """Whether they differ by no more than compression. It is blind to a change of colour over the whole."""
    moves = (_steps(first) - _steps(second)) % 8
    _, near, two, *further = np.bincount(np.minimum(moves, 8 - moves), minlength=3).tolist()
    far = two + sum(further) - (two > 0 and near > LIGHT * len(moves))
    return NOISE * far <= max(0, near - HEAVY * len(moves))


def _steps(fingerprint: bytes) -> np.ndarray:
    planes = np.frombuffer(fingerprint[_HASH.stop :], np.uint8).reshape(len(_BITS), -1)
    return (np.unpackbits(planes, 1) * _BITS).sum(0, dtype=np.uint8)
