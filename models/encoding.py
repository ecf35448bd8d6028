"""What a model makes of images. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


def pack_codes(values: np.ndarray) -> np.ndarray:
    """The signs of (..., bits) values as (..., bytes) uint8, in faiss's bit order and zero-padded."""
    return np.packbits(values > 0, axis=-1, bitorder="little")


@dataclass(frozen=True)
class Encoding:
    """One row for each image. Boxes are x0, y0, x1, y1 in pixels of the upright, full-size image."""

    probabilities: np.ndarray  # (n, classes) float32
    boxes: np.ndarray  # (n, classes, 4) float32
    embeddings: np.ndarray  # (n, <= 256) float32, of unit length
    category_codes: np.ndarray  # (n, classes, bytes) uint8; no bytes for a whole-image baseline
    codes_by_bits: dict[int, np.ndarray]  # the semantic codes at each trained length
    ranking_codes: np.ndarray  # (n, bytes) uint8
    regions: np.ndarray | None = None  # (n, classes, width) float16, on request: the rows of the fused matrix

    @property
    def semantic_codes(self) -> np.ndarray:
        """(n, bytes) uint8: the longest codes for Hamming ranking."""
        return self.codes_by_bits[max(self.codes_by_bits)]

    def __len__(self) -> int:
        return len(self.probabilities)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __getitem__(self, rows: slice | np.ndarray | list[int]) -> "Encoding":
        arrays = {name: value[rows] for name, value in self._arrays().items()}
        return Encoding(**arrays, codes_by_bits={b: codes[rows] for b, codes in self.codes_by_bits.items()})

    @staticmethod
    def concatenate(parts: Sequence["Encoding"]) -> "Encoding":
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays()
        }
        codes = {b: np.concatenate([part.codes_by_bits[b] for part in parts]) for b in parts[0].codes_by_bits}
        return Encoding(**arrays, codes_by_bits=codes)
