"""Locality-sensitive hashing for Euclidean distance (Datar et al.), with multi-probe (Lv et al.)."""

import math
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from retrieval.common.checks import positive_number, whole_number
from retrieval.common.linalg import squared_distances
from retrieval.errors import InputError
from retrieval.feedback.neighbours import NeighbourIndex


def collision_chance(distance: float, width: float) -> float:
    """The chance that one projection puts two points this far apart in the same slice."""
    if not distance:
        return 1.0
    ratio = width / distance
    return math.erf(ratio / math.sqrt(2)) + math.sqrt(2 / math.pi) * math.expm1(-(ratio**2) / 2) / ratio


def width_for(distance: float, recall: float, projections: int, tables: int) -> float:
    """The width at which a point this far from the query shares a bucket with it with chance `recall`."""
    needed = (1 - (1 - recall) ** (1 / tables)) ** (1 / projections)
    return distance * brentq(lambda width: collision_chance(1, width) - needed, 1e-9, 1e12)


def _distinct(rows: Tensor, count: int) -> Tensor:
    if 32 * len(rows) < count:
        return rows.unique()
    return rows.new_zeros(count, dtype=torch.bool).index_fill_(0, rows, True).nonzero()[:, 0]


class E2LSH(NeighbourIndex):
    """L `tables`, each keyed by K `projections` of the form floor((a·x + c) / width).

    Unless it is given, the width is that which finds a share `recall` of the points at the `radius`
    or, with no radius, at the usual distance of the last of so many `neighbours`. Nothing beyond a
    given radius is returned. `probes` more buckets beside the query's own are read in each table.
    """

    def __init__(
        self,
        vectors: Any,
        projections: int = 20,
        tables: int = 30,
        radius: float | None = None,
        width: float | None = None,
        probes: int = 0,
        neighbours: int = 100,
        recall: float = 0.9,
        seed: int = 0,
    ) -> None:
        super().__init__(vectors)
        shape = whole_number("tables", tables, least=1), whole_number("projections", projections, least=1)
        self.probes = whole_number("probes", probes, least=0)
        self.radius = None if radius is None else positive_number("radius", radius)
        if not 0 < recall < 1:
            raise InputError(f"recall must lie between 0 and 1, not {recall!r}.")
        sample = self.vectors.take(self.vectors.sample_rows())
        self.centre = sample.mean(0)
        if width is None:
            reach = self.radius or self._reach(
                sample - self.centre, whole_number("neighbours", neighbours, 1)
            )
            width = width_for(reach, recall, projections, tables)
        self.width = positive_number("width", width)
        random, device = torch.Generator().manual_seed(seed), sample.device
        self.directions = torch.randn(sample.shape[1], tables * projections, generator=random).to(device)
        self.offsets = torch.rand(shape, generator=random).to(device)
        # A key is a random sum of slice numbers, modulo 2⁶⁴, so all tables share one sorted array.
        self.multipliers = torch.randint(-(2**62), 2**62, shape, generator=random).to(device)
        self.salts = torch.randint(-(2**62), 2**62, shape[:1], generator=random).to(device)
        self._buckets = self.salts[:0], self.salts[:0]  # sorted keys, and the item of each
        self._hash_new_items()

    def positions(self, vectors: Tensor) -> Tensor:
        """(n, tables, projections), in widths. Their whole parts are the hash values."""
        projected = (vectors - self.centre) @ self.directions / self.width
        return projected.unflatten(1, self.offsets.shape) + self.offsets

    def candidates(self, queries: Tensor, k: int) -> list[np.ndarray]:
        keys, items = self._hash_new_items()
        wanted = self._probe_keys(self.positions(queries))
        starts = torch.searchsorted(keys, wanted.flatten())
        sizes = torch.searchsorted(keys, wanted.flatten(), right=True) - starts
        bucket = torch.repeat_interleave(sizes)
        places = torch.arange(len(bucket), device=keys.device) + (starts + sizes - sizes.cumsum(0))[bucket]
        members = items[places].split(sizes.view(len(queries), -1).sum(1).tolist())
        return [_distinct(some, len(self)).cpu().numpy() for some in members]

    def _reach(self, sample: Tensor, neighbours: int) -> float:
        place = min(len(sample) - 1, math.ceil(neighbours * len(sample) / len(self)))
        distances = squared_distances(sample[:256], sample).kthvalue(place + 1).values.sqrt()
        return distances.median().item() or sample.norm(dim=1).max().item() or 1.0

    def _keys(self, positions: Tensor) -> Tensor:
        return (positions.floor().long() * self.multipliers).sum(2) + self.salts

    def _probe_keys(self, positions: Tensor) -> Tensor:
        """(q, tables, 1 + probes): the query's bucket, then the nearest across one or two boundaries."""
        keys = self._keys(positions)[..., None]
        if not self.probes:
            return keys
        fractions = positions - positions.floor()
        costs = torch.minimum(fractions, 1 - fractions).square()
        moves = torch.where(fractions < 0.5, -self.multipliers, self.multipliers)
        first, second = torch.triu_indices(costs.shape[2], costs.shape[2], 1, device=costs.device)
        costs, moves = (torch.cat([x, x[..., first] + x[..., second]], 2) for x in (costs, moves))
        nearest = costs.topk(min(self.probes, costs.shape[2]), largest=False).indices
        return torch.cat([keys, keys + moves.gather(2, nearest)], 2)

    def _hash_new_items(self) -> tuple[Tensor, Tensor]:
        keys, items = self._buckets
        hashed = len(keys) // len(self.salts)
        if hashed < len(self):
            new_keys = [self._keys(self.positions(x)).flatten() for x in self.vectors.blocks(hashed)]
            new_items = torch.arange(hashed, len(self), device=keys.device).repeat_interleave(len(self.salts))
            keys, order = torch.cat([keys, *new_keys]).sort()
            self._buckets = keys, torch.cat([items, new_items])[order]
        return self._buckets
