"""What a search has learned, in a form that scores any other vectors of the same kind."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from retrieval.errors import InputError
from retrieval.feedback.frame import Frame
from retrieval.feedback.kernels import Kernel
from retrieval.feedback.regions import RegionModel, Regions
from retrieval.feedback.vectors import Vectors
from retrieval.files import expanded, replacing
from retrieval.models.devices import choose_device

FORMAT, VERSION = "retrieval-concept", 1


@dataclass(frozen=True)
class Concept:
    frame: Frame
    kernel: Kernel
    points: Tensor  # (m, d), in the frame
    coefficients: Tensor  # (m,)
    bias: float
    regions: RegionModel | None = None

    def score(self, vectors: Any, regions: Any = None) -> np.ndarray:
        """(n,) float32, above zero where the item is judged relevant."""
        items = Vectors(vectors, self.points.device, len(self.frame.centre))
        scores = items.map(self.score_block)
        if self.regions is not None and regions is not None:
            scores = self.regions.blend(
                scores, Regions(regions, len(items), items.device), np.arange(len(items))
            )
        return scores.cpu().numpy()

    def score_block(self, vectors: Tensor) -> Tensor:
        points, coefficients = self._support
        return self.kernel(self.frame(vectors), points) @ coefficients + self.bias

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
        try:
            with replacing(expanded(path)) as temporary:
                temporary.write_bytes(save(tensors, {FORMAT: json.dumps({"version": VERSION, **plain})}))
        except OSError as error:
            raise InputError(f"Cannot save the concept to {path}: {error.strerror}.") from error

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "cpu") -> "Concept":
        device = choose_device(device)
        try:
            with safe_open(expanded(path), "pt") as file:
                values = json.loads(file.metadata()[FORMAT])
                values |= {name: file.get_tensor(name).to(device, copy=True) for name in file.keys()}  # noqa: SIM118
            if values["version"] == VERSION:
                frame, kernel, regions = (
                    {name.removeprefix(prefix): x for name, x in values.items() if name.startswith(prefix)}
                    for prefix in ("frame.", "kernel.", "regions.")
                )
                svm = values["points"], values["coefficients"], values["bias"]
                return cls(
                    Frame(**frame), Kernel(**kernel), *svm, RegionModel(**regions) if regions else None
                )
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a saved concept, or is damaged.") from error
        raise InputError(f"{path} has format version {values['version']}, not {VERSION}. Upgrade retrieval.")
