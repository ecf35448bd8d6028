"""A collection's vectors, and all that is worked out from them once and shared by its searches."""

import hashlib
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retrieval.common.devices import CPU, choose_device, with_room
from retrieval.common.linalg import k_means, squared_distances, squared_norms
from retrieval.common.transfers import moved
from retrieval.errors import InputError
from retrieval.feedback.e2lsh import E2LSH
from retrieval.feedback.index_file import IndexFile
from retrieval.feedback.learning.guide import Guide
from retrieval.feedback.learning.regions import Regions
from retrieval.feedback.settings import Settings
from retrieval.feedback.sign_hash import SignHash
from retrieval.feedback.svm.frame import Frame
from retrieval.feedback.svm.kernels import Kernel
from retrieval.feedback.vectors import Ids, Vectors

LANDMARKS = 160
SHARPNESS = 2.0
TREND_AXES = 16
DIGESTED = 256  # vectors
WORTH_A_GPU = 2**21  # values; a CPU scores fewer in the time that a GPU's launches and waits take
WORKING_BYTES, BYTES_AN_ITEM = 2**28, 2**11  # that searches take on a GPU, beside the vectors


def _best_device(vectors: Vectors) -> torch.device:
    if (values := len(vectors) * vectors.dimensions) < WORTH_A_GPU:
        return CPU
    return with_room(vectors.device, WORKING_BYTES + 4 * values + BYTES_AN_ITEM * len(vectors))


class Space:
    """Pass one to several searches in place of the vectors, and they share its statistics and indexes."""

    def __init__(
        self,
        vectors: Any,
        ids: Any = None,
        regions: Any = None,
        device: str | torch.device | None = None,
        index_file: IndexFile | None = None,
    ) -> None:
        """With an `index_file`, a pool's codes are kept there. Vectors that have one were checked before."""
        own = vectors.device if isinstance(vectors, Tensor) else None
        is_checked = bool(index_file and index_file.path.exists())
        self.vectors = Vectors(vectors, choose_device(device or own), finite=is_checked)
        if not (device or own) and self.vectors.device != _best_device(self.vectors):
            self.vectors = Vectors(self.vectors.parts[0], CPU, finite=True)
        if not len(self.vectors):
            raise InputError("There are no vectors to search.")
        self.ids = Ids(ids, len(self.vectors))
        self.regions = None if regions is None else Regions(regions, len(self.vectors), self.vectors.device)
        self.guide: Guide | None = None
        self._index_file = index_file
        self._views: dict[tuple[str, bool, bool], View] = {}
        self._digest: str | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    def add(self, vectors: Any, ids: Any = None, regions: Any = None) -> np.ndarray:
        """Take more items, and return their ids. Statistics and indexes are fitted anew when next needed."""
        count = len(Vectors(vectors, dimensions=self.vectors.dimensions))
        joined = self.ids.joined(ids, count)
        if (regions is None) != (self.regions is None):
            raise InputError("Either every item has regions or none has.")
        if not count:
            return joined.values[:0]
        if self.regions is not None:
            self.regions.add(regions, count)
        self.vectors.add(vectors)
        self.ids, self._views, self._digest = joined, {}, None
        return joined.values[len(self) - count :].copy()

    def digest(self) -> str:
        """Changes with the ids or their order, and when the items are encoded anew."""
        if self._digest is None:
            some = self.vectors.take(np.arange(0, len(self), -(-len(self) // DIGESTED))).cpu().numpy()
            self._digest = hashlib.sha256(self.ids.as_bytes() + some.tobytes()).hexdigest()[:16]
        return self._digest

    def view(self, settings: Settings) -> "View":
        normalize = settings.normalize and settings.kernel != "chi2"
        key = settings.kernel, normalize, normalize and settings.strategy == "default"
        if key not in self._views:
            file = self._index_file
            file = file and file._replace(identity=f"{file.identity} {self.digest()} {key}")
            self._views[key] = View(self.vectors, *key, file)
        return self._views[key]


class View:
    """The collection in one frame, under one kind of kernel. Each part is built when first used.

    Statistics are fitted on the host, to a small sample, so that every device gets the same ones.
    """

    def __init__(
        self, vectors: Vectors, kernel: str, normalize: bool, reweigh: bool, index_file: IndexFile | None
    ) -> None:
        self._index_file = index_file
        self.vectors, self.sample_rows = vectors, vectors.sample_rows()
        sample = vectors.take(self.sample_rows).cpu()
        frame = Frame.fit(sample, normalize, reweigh, movable=kernel == "gaussian")
        self.frame, self.sample = frame.to(vectors.device), frame(sample)
        self.kernel = Kernel(kernel).fitted(self.sample, SHARPNESS)
        self._e2lsh: dict[tuple, E2LSH] = {}

    def take(self, rows: np.ndarray) -> Tensor:
        return self.frame(self.vectors.take(rows))

    @cached_property
    def main_axes(self) -> tuple[int, float]:
        """How many of the points' last coordinates carry a trend, and their mean sum of squares."""
        count = 0 if self.frame.basis is None else min(TREND_AXES, self.sample.shape[1] // 4)
        return count, squared_norms(self.sample[:, -count:]).mean().item() or 1.0

    @cached_property
    def slope(self) -> float:
        """Of the kernel's values against the dot products, among the sample."""
        some, others = self.sample[:256], self.sample[-256:]
        products = (some @ others.T).flatten()
        products -= products.mean()
        return max(
            1e-3, (products @ self.kernel(some, others).flatten() / (products @ products + 1e-30)).item()
        )

    @cached_property
    def points(self) -> Tensor:
        """Every vector in this frame: a copy as large as the collection."""
        return self.vectors.map(self.frame)

    @cached_property
    def norms(self) -> Tensor:
        return torch.cat([squared_norms(x) for x in self.points.split(self.vectors.block)])

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The rows nearest to the centres of k-means, largest cluster first: the collection in brief."""
        centres = k_means(self.sample, self.sample[: max(1, min(LANDMARKS, len(self.sample) // 8))], rounds=5)
        distances = squared_distances(self.sample, centres)
        sizes = distances.argmin(1).bincount(minlength=len(centres))
        nearest = distances.argmin(0)[sizes.argsort(descending=True, stable=True)]
        return self.sample_rows[list(dict.fromkeys(nearest.tolist()))]

    @cached_property
    def sign_hash(self) -> SignHash:
        saved = self._index_file.read() if self._index_file else None
        index = SignHash(self.vectors, basis=self.frame.basis, saved=saved)
        if self._index_file and not saved:
            self._index_file.write(index.tensors())
        return index

    @property
    def is_indexed(self) -> bool:
        return "sign_hash" in vars(self)

    @cached_property
    def decoder(self) -> Tensor:
        """(256, d): an item's hash projections times this are the least-squares guess at its point."""
        projected = self.sign_hash.project(self.vectors.take(self.sample_rows)).cpu()
        projected -= projected.mean(0)
        moments = (projected.T @ projected).double()
        moments.diagonal().add_(0.02 * len(projected) / len(moments))  # for the levels' rounding
        decoder = torch.linalg.solve(moments, (projected.T @ self.sample).double())
        return moved(decoder.float(), self.vectors.device)

    def e2lsh(self, settings: Settings) -> E2LSH:
        names = "projections", "tables", "radius", "probes", "neighbours"
        options = {name: getattr(settings, name) for name in names}
        key = tuple(options.values())
        if key not in self._e2lsh:
            self._e2lsh[key] = E2LSH(self.points, **options)
        return self._e2lsh[key]
