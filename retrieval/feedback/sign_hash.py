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
from retrieval.index.kernels import sketch_scan, sliced
from retrieval.index.kernels.bits import aligned_bytes
from retrieval.index.kernels.sketch_scan import BITS

PLANES = "centre", "projection", "offsets"
ROTATION_STEPS = 12
LEVELS_PER_UNIT = 3 * BITS**0.5  # a level is a third of a standard deviation wide
SHORTLIST = 14  # items passed by the signs for each one that the levels keep
SAMPLED = 2**13  # codes that set the limit of a scan


@dataclass(frozen=True)
class _Codes:
    signs: Tensor  # (n, BITS / 8) uint8
    levels: Tensor  # (n, BITS / 2) uint8
    sample: np.ndarray  # the signs of SAMPLED random items, on the host
    scanned: Any  # the signs as their device's scan reads them

    @classmethod
    def of(cls, signs: Tensor, levels: Tensor) -> "_Codes":
        rows = np.random.default_rng(0).choice(len(signs), min(len(signs), SAMPLED), replace=False)
        scanned = signs if signs.is_cuda else sliced.to_tiles(signs.numpy())
        return cls(signs, levels, signs[moved(rows, signs.device)].cpu().numpy(), scanned)

    def shortlists(
        self, queries: np.ndarray, limits: np.ndarray, weights: np.ndarray
    ) -> list[sketch_scan.Shortlist]:
        scan = import_module("retrieval.index.kernels.sketch_scan_gpu") if self.signs.is_cuda else sketch_scan
        return scan.shortlists(self.scanned, self.levels, queries, limits, weights)


class SignHash(NeighbourIndex):
    """Each item keeps the signs of 256 learned projections, and their values in four bits: 160 bytes.

    A CPU keeps the signs twice, as its scan reads them bit-sliced.

    A search scans the signs, narrows its shortlist by the levels, and measures `rerank` times as many
    items as it returns. The projections are learned on the vectors times a `basis`, if one is given.
    The codes lie, and are scanned, on the vectors' device; without Triton, on the CPU.
    """

    def __init__(
        self,
        vectors: Any,
        rerank: int = 2,
        seed: int = 0,
        basis: Tensor | None = None,
        saved: dict[str, Tensor] | None = None,
    ) -> None:
        """`saved` is the `tensors()` of an index of the same vectors, which spares learning and hashing."""
        super().__init__(vectors)
        self.rerank, device = whole_number("rerank", rerank, least=1), self.vectors.device
        planes = [saved[name] for name in PLANES] if saved else self._learn(seed, basis)
        self.centre, self.projection, self.offsets = (moved(x, device) for x in planes)
        home = device if device.type == "cuda" and has_triton(device) else CPU
        if saved:
            self._codes = _Codes.of(moved(saved["signs"], home), moved(saved["levels"], home))
        else:
            self._codes = _Codes.of(_unset(0, BITS // 8, home), _unset(0, BITS // 2, home))
        self._hash_new_items()

    def tensors(self) -> dict[str, Tensor]:
        codes = self._hash_new_items()
        return {name: getattr(self, name) for name in PLANES} | {"signs": codes.signs, "levels": codes.levels}

    def _learn(self, seed: int, basis: Tensor | None) -> list[Tensor]:
        # Learning is chaotic, so it runs on the host, and every device gets the same planes.
        sample = self.vectors.take(self.vectors.sample_rows()).cpu()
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
        return [centre, projection, height * rotation[-1]]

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
        best: dict[int, np.ndarray] = {}
        while left := [query for query in range(len(ks)) if query not in best]:
            limits = sketch_scan.limits_for(codes.sample, queries[left], places[left])
            found = codes.shortlists(queries[left], limits, values[left])
            for query, (rows, sums), k in zip(left, found, wanted[left], strict=True):
                if len(rows) >= k:
                    best[query] = rows[np.sort(np.argpartition(-sums, k - 1)[:k])]
            places *= 4
        return [best[query] for query in range(len(ks))]

    def sums(self, weights: Tensor) -> np.ndarray:
        """Every item's levels times these 256 weights."""
        values = weights.cpu().numpy()[None]
        queries = sketch_scan.pack_queries(values, graded=0)
        return self._hash_new_items().shortlists(queries, np.array([BITS]), values)[0][1]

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
        self._codes = _Codes.of(signs, levels)
        return self._codes


def _unset(count: int, width: int, device: torch.device) -> Tensor:
    if device.type == "cpu" and count:
        return torch.from_numpy(aligned_bytes(count * width)).view(count, width)
    return torch.empty(count, width, dtype=torch.uint8, device=device)
