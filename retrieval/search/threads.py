"""Plain threads for kernels that release the GIL. Unlike numba's own pool, they survive a fork."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numba

Job = TypeVar("Job")
Result = TypeVar("Result")


def default_threads() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def even_slices(count: int, parts: int) -> list[slice]:
    """range(count) cut into at most `parts` slices of nearly equal length."""
    parts = max(1, min(parts, count))
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def run_together(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`work` on every job at once: the first in this thread and each other in its own."""
    if len(jobs) <= 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(len(jobs) - 1) as pool:
        others = [pool.submit(work, job) for job in jobs[1:]]
        return [work(jobs[0]), *(other.result() for other in others)]
