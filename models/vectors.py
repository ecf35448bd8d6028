"""Unit vectors, their SimHash sketches, and packed signs. No torch."""

import hashlib
from functools import cache

import numpy as np

SKETCH_BITS = 256
UNIT_BLOCK = 256  # vectors whose float64 copies stay in the cache


def pack_codes(values: np.ndarray) -> np.ndarray:
    """The signs of (..., bits) values as (..., bytes) uint8, in faiss's bit order and zero-padded."""
    return np.packbits(values > 0, axis=-1, bitorder="little")


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors)
    if vectors.ndim > 1 and len(vectors) > UNIT_BLOCK:
        starts = range(0, len(vectors), UNIT_BLOCK)
        return np.concatenate([unit(vectors[start : start + UNIT_BLOCK]) for start in starts])
    if vectors.dtype.kind == "f" and vectors.itemsize >= 8:
        # Squares of such values could overflow or vanish. A power of two changes no digit.
        vectors = np.ldexp(vectors, -np.frexp(abs(vectors).max(-1, keepdims=True, initial=0))[1])
    vectors = vectors.astype(np.float64, copy=False)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def sketch(embeddings: np.ndarray) -> np.ndarray:
    """(n, 32) uint8, whose Hamming distance estimates the angle between two embeddings."""
    return pack_codes(embeddings @ _hyperplanes(embeddings.shape[1]))


@cache
def _hyperplanes(dimensions: int) -> np.ndarray:
    """(dimensions, SKETCH_BITS), orthogonal. Drawn by a hash, as NumPy's generators may change."""
    drawn = np.frombuffer(hashlib.shake_128(b"sketch").digest(dimensions * SKETCH_BITS), np.uint8) - 127.5
    planes, triangle = np.linalg.qr(drawn.reshape(max(dimensions, SKETCH_BITS), -1))
    planes *= np.sign(triangle.diagonal())
    return (planes if dimensions >= SKETCH_BITS else planes.T).astype(np.float32)
