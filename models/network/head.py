"""What every head takes, gives and learns from.

Dimension names: batch, proposals, classes, bits (of a semantic code) and category bits.
Boxes are x0, y0, x1, y1 as fractions of the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from retrieval.data.batching.targets import Targets
from retrieval.models.network.layers import Embedder


class Features(NamedTuple):
    """All that comes before the head. A part that the head does not read may be empty."""

    fine: Tensor  # (batch, rows, columns, channels)
    coarse: Tensor  # (batch, rows, columns, channels)
    pooled: Tensor  # (batch, channels)
    boxes: Tensor  # (batch, proposals, 4)
    valid: Tensor  # (batch, proposals) bool; False marks padding

    @classmethod
    def of_pooled(cls, pooled: Tensor) -> "Features":
        return cls(*(pooled if name == "pooled" else pooled[:, :0] for name in cls._fields))

    def to(self, device: torch.device, non_blocking: bool = False) -> "Features":
        return Features(*(part.to(device, non_blocking=non_blocking) for part in self))


class Outputs(NamedTuple):
    """Codes are still real-valued: their signs are the bits."""

    probabilities: Tensor  # (batch, classes)
    boxes: Tensor  # (batch, classes, 4)
    embeddings: Tensor  # (batch, width)
    category: Tensor  # (batch, classes, category bits)
    semantic: Tensor  # (batch, sum of the lengths): one code after another
    regions: Tensor  # (batch, classes, width): how each class's region looks; width 0 if the head cannot say


class Evidence(NamedTuple):
    """What a head has seen in images before anything is calibrated or coded."""

    logits: Tensor  # (batch, classes)
    descriptors: Tensor  # (batch, width): the frozen features that embeddings are made from
    appearances: Tensor  # (batch, classes, width): the fused matrix; width 0 where there is none


@dataclass(frozen=True)
class Shape:
    """The sizes that a head is built for."""

    classes: int
    lengths: tuple[int, ...]  # of the semantic codes, ascending
    category_bits: int
    fine_width: int
    coarse_width: int
    pooled_width: int


class Head(nn.Module):
    """Training calls `prepare`, then `predict` and `losses` for each batch, then `finish`."""

    reads: tuple[str, ...]  # the parts of Features that it needs
    ranks_by_probability = False  # whether its default ranking is the chance of a shared label
    thresholds: Tensor  # (classes,): a class is found above its threshold

    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.shape, self.dropout = shape, dropout
        self.embedder = Embedder(shape.pooled_width)
        self.register_buffer("thresholds", torch.full((shape.classes,), 0.5))

    def prepare(self, features: Features, labels: Tensor) -> None:
        """Take statistics from a sample of training images' features, and from all their labels."""
        raise NotImplementedError

    def predict(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        """What the losses need, with a row for each image. No row may depend on another."""
        raise NotImplementedError

    def losses(self, predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        """The weighted terms whose sum is minimised. On any number of ranks, it gets the whole batch."""
        raise NotImplementedError

    def evidence(self, features: Features) -> Evidence:
        raise NotImplementedError

    def training_codes(self, features: Features) -> Tensor:
        """The longest codes, real-valued. They have no bits if they are fitted only in `finish`."""
        return features.pooled[:, :0]

    def finish(self, evidence: Evidence, labels: Tensor, held_logits: Tensor, held_labels: Tensor) -> Tensor:
        """Fit what follows from the trained weights. The held-out logits predate training on those images.

        Returns a sample of the probabilities that images will get, to fit ranking codes to. It may be empty.
        """
        self.embedder.fit(evidence.descriptors)
        return held_logits[:0]

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        """(batch, n, 4) boxes, and (batch, n, classes) scores from 0 to 1 of each being one whole object.

        A head that does not score its proposals locates nothing.
        """
        return features.boxes, features.boxes.new_zeros(*features.valid.shape, self.shape.classes)

    def forward(self, features: Features) -> Outputs:
        raise NotImplementedError
