"""Small fingerprints of pixels, which tell a picture that was saved again from one that only looks like it.

One is made from a model's square before it is turned upright, and holds three things: the square's side, a
hash of a coarse grid of its colours, and two bits for the grey of each cell. Those bits count steps of grey
modulo 4. Saving again moves a cell by a step at most, while other text or a moved object moves some further.
"""

import hashlib
import struct

import numpy as np
from PIL import Image

GRID = 56  # cells along a side, roughly
STEP = 3  # grey levels
NOISE = 50  # Heavy compression may move one cell by two steps for every so many that it moves by one.
_SIDE, _HASH = slice(2), slice(2, 10)
_STEPS = bytes(level // STEP % 4 for level in range(256))
_SHIFTS = np.array([[0], [2], [4], [6]], np.uint8)


def fingerprint_of(square: Image.Image, size: tuple[int, int]) -> bytes:
    """`size` is that of the whole picture."""
    grid = square.reduce(max(1, round(square.width / GRID)))
    hashed = hashlib.sha256(grid.tobytes() + struct.pack("<2I", *sorted(size))).digest()[:8]
    greys = np.frombuffer(grid.convert("L").tobytes().translate(_STEPS), np.uint8)
    a, b, c, d = greys[: len(greys) // 4 * 4].reshape(4, -1)
    return struct.pack("<H", square.width) + hashed + (a | b << 2 | c << 4 | d << 6).tobytes()


def are_comparable(first: bytes | None, second: bytes | None) -> bool:
    return bool(first and second and first[_SIDE] == second[_SIDE])


def same_pixels(first: bytes, second: bytes) -> bool:
    """Whether their files differ only in their tags, or in a way of saving that loses nothing."""
    return first[_HASH] == second[_HASH]


def saved_again(first: bytes, second: bytes) -> bool:
    """Whether they differ by no more than compression. It is blind to a change of colour over the whole."""
    one, other = (np.frombuffer(x[_HASH.stop :], np.uint8) >> _SHIFTS for x in (first, second))
    _, up, far, down = np.bincount(((one - other) % 4).ravel(), minlength=4)
    return bool(NOISE * far <= up + down)
