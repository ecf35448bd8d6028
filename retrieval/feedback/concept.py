"""What a search has learned, in a form that scores any other vectors of the same kind."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from retrieval.common.devices import choose_device
from retrieval.common.files import expanded, write_whole
from retrieval.errors import DamageError, InputError
from retrieval.feedback.learning.guide import Guidance
from retrieval.feedback.learning.regions import RegionModel, Regions
from retrieval.feedback.svm.frame import Frame
from retrieval.feedback.svm.kernels import Kernel
from retrieval.feedback.vectors import Vectors

FORMAT, VERSION = "retrieval-concept", 3


@dataclass(frozen=True)
class Concept:
    frame: Frame
    kernel: Kernel
    points: Tensor  # (m, d), in the frame
    coefficients: Tensor  # (m,)
    bias: float
    regions: RegionModel | None = None
    trend: Tensor | None = None  # linear weights of the points' last coordinates, which are the main axes
    guidance: Guidance | None = None  # It belongs to one collection, so `score` and `save` leave it out.

    def score(self, vectors: Any, regions: Any = None) -> np.ndarray:
        """(n,) float32, above zero where the item is judged relevant."""
        items = Vectors(vectors, self.points.device, len(self.frame.centre))
        scores = items.map(self.outputs)
        if self.regions is not None and regions is not None:
            scores = self.regions.blend(
                scores, Regions(regions, len(items), items.device), np.arange(len(items))
            )
        return scores.cpu().numpy()

    def outputs(self, vectors: Tensor) -> Tensor:
        points, (support, coefficients) = self.frame(vectors), self._support
        return self.completed(self.kernel(points, support) @ coefficients, points)

    def completed(self, sums: Tensor, points: Tensor) -> Tensor:
        """The outputs at these points, in place of their weighted sums of kernel values."""
        if self.trend is not None:
            sums.addmv_(points[:, -len(self.trend) :], self.trend)
        return sums.add_(self.bias)

    @cached_property
    def _support(self) -> tuple[Tensor, Tensor]:
        used = self.coefficients.nonzero()[:, 0]
        return self.points[used], self.coefficients[used]

    def save(self, path: str | Path) -> None:
        """Write a safetensors file. It holds the vectors of the items that were learned from."""
        parts = {"": self, "frame.": self.frame, "kernel.": self.kernel, "regions.": self.regions}
        values = {
            prefix + name: value
            for prefix, part in parts.items()
            if part
            for name, value in vars(part).items()
        }
        tensors = {name: x.cpu().contiguous() for name, x in values.items() if isinstance(x, Tensor)}
        plain = {name: x for name, x in values.items() if isinstance(x, int | float | str)}
        plain["version"] = VERSION
        try:
            write_whole(
                expanded(path),
                save(tensors, {FORMAT: json.dumps(plain | {"checksum": checksum(plain | tensors)})}),
            )
        except OSError as error:
            raise InputError(f"Cannot save the concept to {path}: {error.strerror}.") from error

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "cpu") -> "Concept":
        device = choose_device(device)
        try:
            with safe_open(expanded(path), "pt") as file:
                values = json.loads(file.metadata()[FORMAT])
                values |= {name: file.get_tensor(name).to(device, copy=True) for name in file.keys()}  # noqa: SIM118
            if values["version"] in (2, VERSION) and values.pop("checksum") != checksum(values):
                raise ValueError("its checksum differs")
            if values["version"] in (1, 2, VERSION):  # 2 has no trend, and 1 no checksum.
                frame, kernel, regions = (
                    {name.removeprefix(prefix): x for name, x in values.items() if name.startswith(prefix)}
                    for prefix in ("frame.", "kernel.", "regions.")
                )
                svm = values["points"], values["coefficients"], values["bias"]
                by_regions = RegionModel(**regions) if regions else None
                return cls(Frame(**frame), Kernel(**kernel), *svm, by_regions, values.get("trend"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamageError(
                f"{path} is not a saved concept, or is damaged. Save it again from its search."
            ) from error
        raise InputError(f"{path} has format version {values['version']}, not {VERSION}. Upgrade retrieval.")


def checksum(values: dict[str, Any]) -> int:
    total = 0
    for name, value in sorted(values.items()):
        is_tensor = isinstance(value, Tensor)
        content = [list(value.shape), zlib.crc32(value.cpu().contiguous().numpy())] if is_tensor else value
        total = zlib.crc32(json.dumps([name, content]).encode(), total)
    return total
