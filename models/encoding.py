"""The one record of encoded images, from a model to a collection and its exports. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from retrieval.models.vectors import SKETCH_BITS, sketch, unit

Rows = slice | np.ndarray | Sequence[int]
# What the columns of the regions are called in a collection's files.
REGION_ARRAYS = "owners", "labels", "probabilities", "boxes", "category_codes", "regions"


def entered(probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(..., classes) bool: the columns that each image enters."""
    # In the precision that models use, so that a threshold read back from text gives the same entries.
    return np.asarray(probabilities, np.float32) > np.asarray(thresholds, np.float32)


class Columns:
    def column(self, name: str, rows: Rows | None = ()) -> np.ndarray:
        """A whole column, of which only these rows (None for all) will be read. A collection checks those."""
        return getattr(self, name)


@dataclass(frozen=True)
class RegionTable:
    """m regions, in the order of their images. An image may have any number, of any classes or of none."""

    image_index: np.ndarray  # (m,) int64: the row of each one's image
    labels: np.ndarray  # (m,) int32; -1 for no class
    probabilities: np.ndarray  # (m,) float32
    boxes: np.ndarray  # (m, 4) float32: x0, y0, x1, y1 in pixels of the upright, full-size image
    codes: np.ndarray  # (m, bytes) uint8; no bytes for a whole-image baseline
    features: np.ndarray  # (m, width) float16: rows of the fused matrix; width 0 where there are none

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "RegionTable":
        return RegionTable(*(column[rows] for column in vars(self).values()))

    def of_images(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The regions of these images, and for each its image's place among them."""
        starts = self.image_index.searchsorted(images)
        counts = self.image_index.searchsorted(images, "right") - starts
        places = np.repeat(np.arange(len(images)), counts)
        return np.arange(len(places)) + (starts - counts.cumsum() + counts)[places], places


@dataclass(frozen=True)
class WordCodes(Columns):
    """n images in the space of a text tower. Each has as many regions, so these need no ragged table."""

    whole: np.ndarray  # (n, bytes) uint8: the PQ code of the whole image
    sketches: np.ndarray  # (n, 32) uint8: a far shorter one, for shortlists
    cells: np.ndarray  # (n, regions) int16: the nearest coarse centroid of each region
    residuals: np.ndarray  # (n, regions, 32) uint8: the PQ code of what that leaves
    layouts: np.ndarray  # (n, rows, columns) uint8: the region of each token
    proposals: np.ndarray  # (n, proposals, 4) uint8: boxes in 255ths of the image; zeros are padding

    def __getitem__(self, rows: Rows) -> "WordCodes":
        return WordCodes(*(column[rows] for column in vars(self).values()))


WORD_ARRAYS = tuple(f"word_{field.name}" for field in fields(WordCodes))


@dataclass(frozen=True)
class Encoding(Columns):
    """A table of n images, and one of their regions. The (n, classes, ...) arrays are views of the latter."""

    embeddings: np.ndarray  # (n, <= 256) float32, of unit length
    sketches: np.ndarray  # (n, 32) uint8 once it is `searchable`, and until then (n, 0)
    codes_by_bits: dict[int, np.ndarray]  # the semantic codes at each length
    ranking_codes: np.ndarray  # (n, bytes) uint8
    region_table: RegionTable
    classes: int
    words: WordCodes | None = None  # from a model that reads text, when asked for regions

    @classmethod
    def dense(
        cls,
        probabilities: np.ndarray,
        boxes: np.ndarray,
        embeddings: np.ndarray,
        category_codes: np.ndarray,
        codes_by_bits: dict[int, np.ndarray],
        ranking_codes: np.ndarray,
        regions: np.ndarray | None = None,
    ) -> "Encoding":
        """With one region for each image and class, from (n, classes, ...) arrays."""
        count, classes = probabilities.shape
        regions = np.empty((count, classes, 0), np.float16) if regions is None else regions
        columns = (
            x.reshape(count * classes, *x.shape[2:]) for x in (probabilities, boxes, category_codes, regions)
        )
        table = RegionTable(
            np.arange(count).repeat(classes), np.tile(np.arange(classes, dtype=np.int32), count), *columns
        )
        return cls(embeddings, np.empty((count, 0), np.uint8), codes_by_bits, ranking_codes, table, classes)

    @classmethod
    def of_vectors(cls, vectors: np.ndarray) -> "Encoding":
        """Images known only by (n, d) vectors. Their sketches serve as their semantic codes."""
        sketches, nothing = sketch(embeddings := unit(vectors)), np.empty((len(vectors), 0, 4), np.float32)
        no_codes, codes = nothing[..., :0].astype(np.uint8), {SKETCH_BITS: sketches}
        found = cls.dense(nothing[..., 0], nothing, embeddings, no_codes, codes, sketches[:, :0])
        return replace(found, sketches=sketches)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], bits: int, classes: int) -> "Encoding":
        table, codes = (
            RegionTable(*(arrays[name] for name in REGION_ARRAYS)),
            {bits: arrays["semantic_codes"]},
        )
        words = WordCodes(*(arrays[name] for name in WORD_ARRAYS)) if WORD_ARRAYS[0] in arrays else None
        return cls(
            arrays["embeddings"], arrays["sketches"], codes, arrays["ranking_codes"], table, classes, words
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """By the names that a collection stores them under."""
        images = {x: getattr(self, x) for x in ("embeddings", "sketches", "semantic_codes", "ranking_codes")}
        images |= dict(zip(WORD_ARRAYS, vars(self.words).values(), strict=True)) if self.words else {}
        return images | dict(zip(REGION_ARRAYS, vars(self.region_table).values(), strict=True))

    def searchable(self, thresholds: np.ndarray) -> "Encoding":
        """As a collection keeps it: sketches, the longest codes, and the classes found, likeliest first."""
        table = self.region_table
        kept = np.flatnonzero((table.labels < 0) | entered(table.probabilities, thresholds[table.labels]))
        table = table[kept[np.lexsort((-table.probabilities[kept], table.image_index[kept]))]]
        table = replace(
            table, boxes=table.boxes.astype(np.float32), features=unit(table.features).astype(np.float16)
        )
        codes = {max(self.codes_by_bits): self.semantic_codes}
        return replace(self, sketches=sketch(self.embeddings), codes_by_bits=codes, region_table=table)

    @property
    def semantic_codes(self) -> np.ndarray:
        """(n, bytes) uint8: the longest codes for Hamming ranking."""
        return self.codes_by_bits[max(self.codes_by_bits)]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self._by_class(self.region_table.probabilities)

    @cached_property
    def boxes(self) -> np.ndarray:
        return self._by_class(self.region_table.boxes)

    @cached_property
    def category_codes(self) -> np.ndarray:
        return self._by_class(self.region_table.codes)

    @cached_property
    def regions(self) -> np.ndarray:
        return self._by_class(self.region_table.features)

    def _by_class(self, column: np.ndarray) -> np.ndarray:
        """(n, classes, ...): the likeliest region of each class in each image, or zeros."""
        table, shape = self.region_table, (len(self), self.classes, *column.shape[1:])
        cells = np.where(table.labels < 0, -1, table.image_index * self.classes + table.labels)
        if len(cells) == len(self) * self.classes and (cells == np.arange(len(cells))).all():
            return column.reshape(shape)
        order = np.argsort(-table.probabilities, kind="stable")
        best = order[np.unique(cells[order], return_index=True)[1]]
        best, dense = best[cells[best] >= 0], np.zeros(shape, column.dtype)
        dense[table.image_index[best], table.labels[best]] = column[best]
        return dense

    def region_features(self, regions: np.ndarray | slice) -> np.ndarray:
        """(regions, width) float32. Where the model gives no region vectors, the image's own stands in."""
        if self.region_table.features.shape[1]:
            return self.region_table.features[regions].astype(np.float32)
        return self.embeddings[self.region_table.image_index[regions]]

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: Rows) -> "Encoding":
        if isinstance(rows, slice):
            numbers = np.arange(*rows.indices(len(self)))
        else:
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows, np.int64)
            numbers = rows % max(1, len(self))
        regions, places = self.region_table.of_images(numbers)
        table = replace(self.region_table[regions], image_index=places)
        codes = {bits: values[rows] for bits, values in self.codes_by_bits.items()}
        return Encoding(
            self.embeddings[rows],
            self.sketches[rows],
            codes,
            self.ranking_codes[rows],
            table,
            self.classes,
            self.words and self.words[rows],
        )

    @staticmethod
    def concatenate(parts: Sequence["Encoding"]) -> "Encoding":
        starts, first = np.cumsum([0, *map(len, parts)]), parts[0]
        arrays = [part.arrays() for part in parts]
        for some, start in zip(arrays, starts, strict=False):
            some["owners"] = some["owners"] + start
        joined = {name: np.concatenate([some[name] for some in arrays]) for name in arrays[0]}
        codes = {n: np.concatenate([part.codes_by_bits[n] for part in parts]) for n in first.codes_by_bits}
        return replace(Encoding.from_arrays(joined, 0, first.classes), codes_by_bits=codes)
