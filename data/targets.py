"""The labels of a batch, as tensors."""

from typing import NamedTuple

from torch import Tensor


class Targets(NamedTuple):
    labels: Tensor  # (batch, classes), 0 or 1
    present: Tensor  # (batch, most labels of an image): the same as class numbers; -1 marks padding
    boxes: Tensor  # (batch, objects, 4), as fractions of the image
    box_labels: Tensor  # (batch, objects); -1 marks padding
    all_boxed: bool  # whether every label has a box; known on the host, so that no step waits to ask
