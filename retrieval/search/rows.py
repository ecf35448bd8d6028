"""What is kept of encoded images: a row for each image, and one for each class found in it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from retrieval.models.encoding import Encoding, pack_codes

if TYPE_CHECKING:
    from retrieval.models.trained import Model

SKETCH_BITS = 256
UNIT_BLOCK = 256  # vectors whose float64 copies stay in the cache
IMAGE_FIELDS = ("embeddings", "sketches", "semantic_codes", "ranking_codes")
OBJECT_FIELDS = ("owners", "labels", "probabilities", "boxes", "category_codes", "regions")


@dataclass(frozen=True)
class Rows:
    """n images and their m objects, which lie in the order of their images and then likeliest first."""

    embeddings: np.ndarray  # (n, d) float32, of unit length
    sketches: np.ndarray  # (n, 32) uint8: their Hamming distance estimates the angle between embeddings
    semantic_codes: np.ndarray  # (n, bytes) uint8
    ranking_codes: np.ndarray  # (n, bytes) uint8
    owners: np.ndarray  # (m,) int64: the row of each object's image
    labels: np.ndarray  # (m,) int32
    probabilities: np.ndarray  # (m,) float32
    boxes: np.ndarray  # (m, 4) float32
    category_codes: np.ndarray  # (m, bytes) uint8
    regions: np.ndarray  # (m, width) float16, of unit length; width 0 where the model gives none

    def __len__(self) -> int:
        return len(self.embeddings)

    @classmethod
    def encoded_by(cls, model: "Model", pictures: Sequence[Any], **options: Any) -> "Rows":
        """`options` are those of `Model.encode`."""
        return cls.of(model.encode(pictures, regions=True, **options), model.thresholds)

    @classmethod
    def of(cls, encoding: Encoding, thresholds: np.ndarray) -> "Rows":
        owners, labels = np.nonzero(entered(encoding.probabilities, thresholds))
        order = np.lexsort((-encoding.probabilities[owners, labels], owners))
        found = owners[order], labels[order]
        regions = encoding.regions
        return cls(
            embeddings=encoding.embeddings,
            sketches=sketch(encoding.embeddings),
            semantic_codes=encoding.semantic_codes,
            ranking_codes=encoding.ranking_codes,
            owners=found[0].astype(np.int64),
            labels=found[1].astype(np.int32),
            probabilities=encoding.probabilities[found],
            boxes=encoding.boxes[found].astype(np.float32),
            category_codes=encoding.category_codes[found],
            regions=(np.empty((len(order), 0)) if regions is None else unit(regions[found])).astype(
                np.float16
            ),
        )

    @classmethod
    def of_vectors(cls, vectors: np.ndarray) -> "Rows":
        """Images known only by (n, d) vectors. Their sketches serve as their semantic codes."""
        embeddings = unit(vectors)
        codes = sketch(embeddings)
        return cls(
            embeddings=embeddings,
            sketches=codes,
            semantic_codes=codes,
            ranking_codes=codes[:, :0],
            owners=np.empty(0, np.int64),
            labels=np.empty(0, np.int32),
            probabilities=np.empty(0, np.float32),
            boxes=np.empty((0, 4), np.float32),
            category_codes=np.empty((0, 0), np.uint8),
            regions=np.empty((0, 0), np.float16),
        )

    def objects_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The objects of these images, and for each its image's place in `rows`."""
        starts = self.owners.searchsorted(rows)
        counts = self.owners.searchsorted(rows, "right") - starts
        places = np.repeat(np.arange(len(rows)), counts)
        return np.arange(len(places)) + (starts - counts.cumsum() + counts)[places], places

    def take(self, rows: np.ndarray | Sequence[int]) -> "Rows":
        rows = np.asarray(rows, np.int64)
        objects, places = self.objects_of(rows)
        images = {name: getattr(self, name)[rows] for name in IMAGE_FIELDS}
        taken = Rows(**images, **{name: getattr(self, name)[objects] for name in OBJECT_FIELDS})
        return replace(taken, owners=places)

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0, *map(len, parts)])
        parts = [
            replace(part, owners=part.owners + start) for part, start in zip(parts, starts, strict=False)
        ]
        return Rows(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def region_features(self, objects: np.ndarray | slice) -> np.ndarray:
        """(objects, width) float32. Where the model gives no region vectors, the image's own stands in."""
        if self.regions.shape[1]:
            return self.regions[objects].astype(np.float32)
        return self.embeddings[self.owners[objects]]


def entered(probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(..., classes) bool: the columns that each image enters."""
    # In the precision that models use, so that a threshold read back from text gives the same entries.
    return np.asarray(probabilities, np.float32) > np.asarray(thresholds, np.float32)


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
    return pack_codes(embeddings @ _hyperplanes(embeddings.shape[1]))


@cache
def _hyperplanes(dimensions: int) -> np.ndarray:
    """(dimensions, SKETCH_BITS), orthogonal. Drawn by a hash, as NumPy's generators may change."""
    drawn = np.frombuffer(hashlib.shake_128(b"sketch").digest(dimensions * SKETCH_BITS), np.uint8) - 127.5
    planes, triangle = np.linalg.qr(drawn.reshape(max(dimensions, SKETCH_BITS), -1))
    planes *= np.sign(triangle.diagonal())
    return (planes if dimensions >= SKETCH_BITS else planes.T).astype(np.float32)
