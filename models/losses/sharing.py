"""What a loss needs to see a whole batch of which this rank holds a share.

Within `sharing`, each rank's loss is an estimate of the whole batch's, and the estimates' sum, weighted by
the sizes of the shares, is exactly that loss, in value and in gradient. A plain mean over images is such an
estimate already. Outside `sharing`, nothing here changes anything.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, distributed
from torch.nn import functional

from retrieval.data.targets import Share

_current: ContextVar[tuple[Share, Any] | None] = ContextVar("share", default=None)


@contextmanager
def sharing(share: Share, group: Any = None) -> Iterator[None]:
    """Every rank of the process group must compute the same losses within this block."""
    token = _current.set((share, group) if share.fraction < 1 else None)
    try:
        yield
    finally:
        _current.reset(token)


def whole_batch(values: Tensor) -> Tensor:
    """The rows of all ranks. Every rank then computes the same loss, and learns through its own rows."""
    if (current := _current.get()) is None:
        return values
    share, group = current
    padding = (0, 0) * (values.ndim - 1) + (share.start, share.size - share.stop)
    own = functional.pad(values.float(), padding)
    # A sum, unlike a gather, takes shares of unequal size.
    whole = own.detach().clone()
    distributed.all_reduce(whole, group=group)
    return (whole + (own - own.detach()) / share.fraction).to(values.dtype)


def divisor(weights: Tensor, least: float = 1) -> Tensor:
    """What a weighted sum over this rank's images is divided by, to give the whole batch's weighted mean."""
    total = weights.sum()
    if (current := _current.get()) is None:
        return total.clamp(min=least)
    share, group = current
    total = total.detach().float()
    distributed.all_reduce(total, group=group)
    return total.clamp(min=least) * share.fraction
