"""Several processes, called ranks, that do one job together. One process is the case of a single rank.

Inside `process_group()`, all ranks make the same calls of `gather`, `from_first`, `in_shares` and `wait`,
in the same order. They go through gloo, on the host. Only a group of two or more imports torch.
"""

import atexit
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from retrieval.errors import InputError

Value = TypeVar("Value")

LONGEST_WAIT = timedelta(days=7)  # for the slowest rank; one that dies ends the wait at once
TIME_TO_REPORT = 3  # seconds; a launcher kills every rank as soon as one has ended


class World(NamedTuple):
    """Where a process stands among all the ranks, and among those of its machine."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1


ALONE = World()
_world = ContextVar("world", default=ALONE)


def world() -> World:
    """ALONE outside `process_group()`."""
    return _world.get()


def launched_as() -> World:
    """The rank and world size that torchrun, or a launcher that sets its variables, gave this process."""
    if "RANK" not in os.environ:
        return ALONE
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    return World(*(int(os.environ.get(name, alone)) for name, alone in zip(names, ALONE, strict=True)))


def join() -> None:
    """Connect to the other ranks, if there are any. The connection lasts as long as the process."""
    if launched_as().world_size > 1:
        from torch import distributed

        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
            atexit.register(_leave)


def _leave() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def process_group() -> Iterator[World]:
    """Share work among the ranks within this block. Only the first logs its progress.

    The first rank to fail raises its error, and the others exit with status 1 and no message.
    """
    here = launched_as()
    if here == world() or here.world_size == 1:
        yield world()
        return
    join()
    logger = logging.getLogger("retrieval")
    level, token = logger.level, _world.set(here)
    logger.setLevel(logging.ERROR if here.rank else level)
    try:
        yield here
        wait()
    except Exception as error:
        if not _first_to_fail():
            time.sleep(TIME_TO_REPORT)
            raise SystemExit(1) from error
        if isinstance(error, RuntimeError) and "by peer" in str(error):  # gloo has no type for it.
            raise InputError("Another rank has stopped. Run the same command again to resume.") from error
        raise
    finally:
        logger.setLevel(level)
        _world.reset(token)


def _first_to_fail() -> bool:
    from torch import distributed

    key = f"retrieval/failures/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    try:
        return distributed.distributed_c10d._get_default_store().add(key, 1) == 1
    except distributed.DistError:  # The store has gone with its host, whose own end says why.
        return False


def own_device(name: str | None) -> str | None:
    """The device that this rank takes for `name`: the GPU of its local rank, where CUDA is meant."""
    here = launched_as()
    if here.world_size == 1 or name not in (None, "cuda"):
        return name
    import torch

    if torch.cuda.is_available():  # Plain "cuda" then means this one, and None may still step down.
        torch.cuda.set_device(index := here.local_rank % torch.cuda.device_count())
        return name and f"cuda:{index}"
    return name


def wait() -> None:
    """Return when every rank has come this far."""
    if world().world_size > 1:
        from torch import distributed

        distributed.barrier()


def gather(value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    return gather_in(None, value) if world().world_size > 1 else [value]


def gather_in(group: Any, value: Value) -> list[Value]:
    """The same within any process group; None is that of all ranks."""
    from torch import distributed

    values: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(values, value, group)
    return values


def from_first(work: Callable[[], Value]) -> Value:
    """Only the first rank does the work, and every rank gets its result."""
    values: list[Any] = [work() if world().rank == 0 else None]
    if world().world_size > 1:
        from torch import distributed

        distributed.broadcast_object_list(values, src=0)
    return values[0]


def share_of(count: int, rank: int, ranks: int, unit: int = 1) -> slice:
    """One rank's run of range(count), which starts at a multiple of `unit` and may be empty."""
    units = -(-count // unit)
    start, stop = (min(count, -(-units * part // ranks) * unit) for part in (rank, rank + 1))
    return slice(start, stop)


def in_shares(work: Callable[[slice], Value], count: int, unit: int = 1) -> list[Value]:
    """Each rank works on its run of range(count), and gets the results of all the runs, in order."""
    rows = share_of(count, world().rank, world().world_size, unit)
    own = [work(rows)] if rows.stop > rows.start or world().rank == 0 else []
    return [result for results in gather(own) for result in results]
