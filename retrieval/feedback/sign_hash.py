"""Learned sign hashing: iterative quantisation (Gong and Lazebnik), with exact re-ranking."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from retrieval.common.checks import whole_number
from retrieval.common.devices import CPU, has_triton
from retrieval.common.linalg import itq
from retrieval.common.transfers import moved
from retrieval.feedback.neighbours import NeighbourIndex
from retrieval.index.kernels import sketch_scan
from retrieval.index.kernels.bits import aligned_bytes
from retrieval.index.kernels.sketch_scan import BITS

ROTATION_STEPS = 12
LEVELS_PER_UNIT = 3 * BITS**0.5  # a level is a third of a standard deviation wide
SHORTLIST = 14  # items passed by the signs for each one that the levels keep
SAMPLED = 2**13  # codes that set the limit of a scan


@dataclass(frozen=True)
class _Codes:
    signs: Tensor  # (n, BITS / 8) uint8
    levels: Tensor  # (n, BITS / 2) uint8
    sample: np.ndarray  # the signs of SAMPLED random items, on the host


class SignHash(NeighbourIndex):
    """Each item keeps the signs of 256 learned projections, and their values in four bits: 160 bytes.

    A search scans the signs, narrows its shortlist by the levels, and measures `rerank` times as many
    items as it returns. The projections are learned on the vectors times a `basis`, if one is given.
    The codes lie, and are scanned, on the vectors' device; without Triton, on the CPU.
    """

    def __init__(self, vectors: Any, rerank: int = 2, seed: int = 0, basis: Tensor | None = None) -> None:
        super().__init__(vectors)
        self.rerank = whole_number("rerank", rerank, least=1)
        # Learning is chaotic, so it runs on the host, and every device gets the same planes.
        sample, device = self.vectors.take(self.vectors.sample_rows()).cpu(), self.vectors.device
        centre, basis = sample.mean(0), None if basis is None else basis.cpu()
        sample = sample - centre if basis is None else (sample - centre) @ basis
        # Planes through the centre tell only direction. A constant coordinate moves them off it.
        scale = sample.double().norm(dim=1).median().item() or 1.0
        height = 2 / sample.shape[1] ** 0.5
        points = normalize(pad(sample / scale, (0, 1), value=height))
        # With few dimensions, learning would pile the many planes onto the same few gaps.
        rounds = ROTATION_STEPS if 4 * points.shape[1] > BITS else 0
        rotation = itq(points, BITS, rounds, torch.Generator().manual_seed(seed))
        projection = (rotation[:-1] if basis is None else basis @ rotation[:-1]) / scale
        self.centre, self.projection = moved(centre, device), moved(projection, device)
        self.offsets = moved(height * rotation[-1], device)
        home = device if device.type == "cuda" and has_triton(device) else CPU
        self._codes = _Codes(_unset(0, BITS // 8, home), _unset(0, BITS // 2, home), np.zeros(0))
        self._hash_new_items()

    def project(self, vectors: Tensor) -> Tensor:
        """(n, 256) of unit length. Their signs are the codes."""
        return normalize(torch.addmm(self.offsets, vectors - self.centre, self.projection))

    def best(self, weights: Tensor, ks: list[int], graded: int = 0) -> list[np.ndarray]:
        """For each row of (q, 256) weights, the rising rows of about the k items that project furthest on it.

        The first `graded` queries are scanned by the sizes of their weights as well as by their signs.
        """
        codes, values = self._hash_new_items(), weights.cpu().numpy()
        count, queries = len(codes.levels), sketch_scan.pack_queries(values, graded)
        sampled, wanted = min(count, SAMPLED), np.minimum(ks, count)
        places = wanted * SHORTLIST * sampled // count + 2
        scan = (
            import_module("retrieval.index.kernels.sketch_scan_gpu") if codes.signs.is_cuda else sketch_scan
        )
        best: dict[int, np.ndarray] = {}
        while left := [query for query in range(len(ks)) if query not in best]:
            limits = sketch_scan.limits_for(codes.sample, queries[left], places[left])
            found = scan.shortlists(codes.signs, codes.levels, queries[left], limits, values[left])
            for query, (rows, sums), k in zip(left, found, wanted[left], strict=True):
                if len(rows) >= k:
                    best[query] = rows[np.sort(np.argpartition(-sums, k - 1)[:k])]
            places *= 4
        return [best[query] for query in range(len(ks))]

    def candidates(self, queries: Tensor, k: int) -> list[np.ndarray]:
        return self.best(self.project(queries), [k * self.rerank + 32] * len(queries), graded=len(queries))

    def _hash_new_items(self) -> _Codes:
        old, count = self._codes, len(self._codes.levels)
        if count == len(self):
            return old
        device = old.signs.device
        signs, levels = (_unset(len(self), width, device) for width in (BITS // 8, BITS // 2))
        signs[:count], levels[:count] = old.signs, old.levels
        for block in self.vectors.blocks(count):
            new = self.project(block).mul_(LEVELS_PER_UNIT).add_(8).clamp_(0, 15).byte().to(device)
            # The product gathers the top bit of each of eight levels into the top byte.
            eights = (new.view(torch.int64) >> 3 & 0x0101010101010101) * 0x0102040810204080
            signs[count : count + len(new)] = (eights >> 56).byte()
            levels[count : count + len(new)] = new[:, : BITS // 2] | new[:, BITS // 2 :] << 4
            count += len(new)
        rows = np.random.default_rng(0).choice(count, min(count, SAMPLED), replace=False)
        self._codes = _Codes(signs, levels, signs[moved(rows, device)].cpu().numpy())
        return self._codes


def _unset(count: int, width: int, device: torch.device) -> Tensor:
    if device.type == "cpu" and count:
        return torch.from_numpy(aligned_bytes(count * width)).view(count, width)
    return torch.empty(count, width, dtype=torch.uint8, device=device)
