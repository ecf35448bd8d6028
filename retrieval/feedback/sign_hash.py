"""Learned sign hashing: iterative quantisation (Gong and Lazebnik), with exact re-ranking."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from retrieval.feedback import sign_scan
from retrieval.feedback.neighbours import NeighbourIndex
from retrieval.feedback.sign_scan import BITS, empty_tiles, places_of
from retrieval.search.bits import whole_number

ROTATION_STEPS = 12
LEVELS_PER_UNIT = 3 * BITS**0.5  # a level is a third of a standard deviation wide
SHORTLIST = 14  # items passed by the signs for each one that the levels keep
SAMPLED = 2**13  # codes that set the limit of a scan


@dataclass(frozen=True)
class _Codes:
    tiles: np.ndarray  # the signs
    levels: np.ndarray  # (n, BITS / 2) uint8
    sample: np.ndarray  # the tiles of SAMPLED random items


class SignHash(NeighbourIndex):
    """Each item keeps the signs of 256 learned projections, and their values in four bits: 160 bytes.

    A search scans the signs, narrows its shortlist by the levels, and measures `rerank` times as many
    items as it returns. The projections are learned on the vectors times a (d, d) `basis`, if one is
    given. Codes are scanned on the CPU; all else runs on the vectors' device.
    """

    def __init__(self, vectors: Any, rerank: int = 2, seed: int = 0, basis: Tensor | None = None) -> None:
        super().__init__(vectors)
        self.rerank = whole_number("rerank", rerank, least=1)
        sample = self.vectors.take(self.vectors.sample_rows())
        self.centre = sample.mean(0)
        basis = torch.eye(sample.shape[1], device=sample.device) if basis is None else basis
        sample = (sample - self.centre) @ basis
        # Planes through the centre tell only direction. A constant coordinate moves them off it.
        scale = sample.double().norm(dim=1).median().item() or 1.0
        height = 2 / sample.shape[1] ** 0.5
        rotation = _learn_rotation(pad(sample / scale, (0, 1), value=height), seed)
        self.projection, self.offsets = basis @ rotation[:-1] / scale, height * rotation[-1]
        self._codes = _Codes(empty_tiles(0), np.zeros((0, BITS // 2), np.uint8), empty_tiles(0))
        self._hash_new_items()

    def project(self, vectors: Tensor) -> Tensor:
        """(n, 256) of unit length. Their signs are the codes."""
        return normalize(torch.addmm(self.offsets, vectors - self.centre, self.projection))

    def best(self, weights: Tensor, ks: list[int], graded: int = 0) -> list[np.ndarray]:
        """For each row of (q, 256) weights, the rising rows of about the k items that project furthest on it.

        The first `graded` queries are scanned by the sizes of their weights as well as by their signs.
        """
        codes, values = self._hash_new_items(), weights.cpu().numpy()
        count, queries = len(codes.levels), sign_scan.pack_queries(values, graded)
        sampled, wanted = min(count, SAMPLED), np.minimum(ks, count)
        places = wanted * SHORTLIST * sampled // count + 2
        found: dict[int, np.ndarray] = {}
        left = np.arange(len(ks))
        while len(left):
            limits = sign_scan.limits_for(codes.sample, sampled, queries[left], places[left])
            for query, rows in zip(
                left.tolist(), sign_scan.rows_within(codes.tiles, queries[left], limits), strict=True
            ):
                found[query] = rows[: rows.searchsorted(count)]
            left, places = left[[len(found[query]) < wanted[query] for query in left.tolist()]], 4 * places
        best = []
        for query, k in enumerate(wanted):
            sums = sign_scan.weigh_levels(codes.levels.take(found[query], 0), values[query])
            best.append(found[query][np.sort(np.argpartition(-sums, k - 1)[:k])])
        return best

    def candidates(self, queries: Tensor, k: int) -> list[np.ndarray]:
        return self.best(self.project(queries), [k * self.rerank + 32] * len(queries), graded=len(queries))

    def _hash_new_items(self) -> _Codes:
        old, count = self._codes, len(self._codes.levels)
        if count == len(self):
            return old
        tiles, levels = empty_tiles(len(self)), np.empty((len(self), BITS // 2), np.uint8)
        tiles[: len(old.tiles)], levels[:count] = old.tiles, old.levels
        for block in self.vectors.blocks(count):
            rows = np.arange(count, count + len(block))
            new = self.project(block).mul_(LEVELS_PER_UNIT).add_(8).clamp_(0, 15).byte().cpu().numpy()
            tiles[places_of(rows)] = sign_scan.pack_words(new >= 8)
            levels[rows] = new[:, : BITS // 2] | new[:, BITS // 2 :] << 4
            count += len(block)
        rows = np.random.default_rng(0).choice(count, min(count, SAMPLED), replace=False)
        sample = empty_tiles(len(rows))
        sample[places_of(np.arange(len(rows)))] = tiles[places_of(rows)]
        self._codes = _Codes(tiles, levels, sample)
        return self._codes


def _learn_rotation(points: Tensor, seed: int) -> Tensor:
    """(d, 256): the main axes, turned so that the points lie near the corners of a cube."""
    points = normalize(points)
    axes = torch.linalg.eigh((points.T @ points).double()).eigenvectors[:, -BITS:].float()
    points = points @ axes
    random = torch.randn(BITS, axes.shape[1], generator=torch.Generator().manual_seed(seed))
    rotation = torch.linalg.qr(random).Q.T.to(points)
    # With few dimensions, learning would pile the many planes onto the same few gaps.
    for _ in range(ROTATION_STEPS if 4 * len(rotation) > BITS else 0):
        left, _, right = torch.linalg.svd(points.T @ (points @ rotation).sign(), full_matrices=False)
        rotation = left @ right
    return axes @ rotation
