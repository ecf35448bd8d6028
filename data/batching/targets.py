"""The labels of a batch, as tensors, and a rank's share of the batch."""

from typing import Any, NamedTuple

from torch import Tensor

from retrieval.common.ranks import World, share_of


class Targets(NamedTuple):
    labels: Tensor  # (batch, classes), 0 or 1
    present: Tensor  # (batch, most labels of an image): the same as class numbers; -1 marks padding
    boxes: Tensor  # (batch, objects, 4), as fractions of the image
    box_labels: Tensor  # (batch, objects); -1 marks padding
    all_boxed: bool  # whether every label has a box; known on the host, so that no step waits to ask
    index: Any = None  # (batch,) int64: each image's place in the training set
    epoch: int = 0  # counted from 0

    @property
    def first(self) -> Tensor:
        """(batch,): the first row that holds the same image. A bank filled through it has no write race."""
        return (self.index[:, None] == self.index).byte().argmax(1)


class Share(NamedTuple):
    """The rows that one rank holds of a batch of `size`."""

    start: int
    stop: int
    size: int

    @classmethod
    def of(cls, size: int, world: World) -> "Share":
        rows = share_of(size, world.rank, world.world_size)
        # Where the images are fewer than the ranks, a rank repeats another's, to keep in step with the rest.
        return cls(min(rows.start, rows.stop - 1), rows.stop, size)

    @property
    def fraction(self) -> float:
        return (self.stop - self.start) / self.size
