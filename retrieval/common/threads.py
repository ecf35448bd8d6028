"""Plain threads for kernels that release the GIL. Unlike numba's own pool, they survive a fork."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_threads() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("NUMBA_NUM_THREADS") or within_quota(cores or 1)))


def within_quota(threads: int) -> int:
    """A container sees every core of its host, but is held to the time of a few."""
    return min([threads, *_quotas()])


@cache
def _quotas() -> list[int]:
    """In cores, of this process's control group and of those above it, in either version of the files."""
    files = [[CGROUPS / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")]]
    with suppress(OSError):
        own = Path(OWN_CGROUP.read_text().rpartition("::/")[2].strip())
        files += [[CGROUPS / group / "cpu.max"] for group in (own, *own.parents)]
    quotas = []
    for parts in files:
        with suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
            quota, period = map(int, " ".join(part.read_text() for part in parts).split())
            quotas += [math.ceil(quota / period)] * (quota > 0)
    return quotas


def even_slices(count: int, parts: int) -> list[slice]:
    """range(count) cut into at most `parts` slices of nearly equal length."""
    parts = max(1, min(parts, count))
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """Kept, because a new thread starts too slowly for a search of a millisecond. A fork gets its own."""
    return ThreadPoolExecutor(os.cpu_count())


def run_together(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`work` on every job at once. The caller takes any job that no thread has begun, so calls may nest."""
    others = [(_pool(os.getpid()).submit(work, job), job) for job in jobs[1:]]
    return [work(jobs[0]), *(work(job) if future.cancel() else future.result() for future, job in others)]


class Lock:
    """A re-entrant lock that does not keep its owner from being copied or pickled."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple]:
        return Lock, ()
