"""Clocks, memory and tables for every benchmark. No torch, which would count as a case's memory."""

import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

# Ways to do one job, ours first: a name, and a call that returns its answer or the reason why it cannot run.
# They are yielded one at a time, so that our memory is read before a peer has been built.
Contenders = Iterator[tuple[str, Callable[[], Any] | str]]


def clock() -> float:
    """Seconds, once the work queued on the GPU is done."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def once(call: Callable[..., Result], *arguments: object) -> tuple[float, Result]:
    """The seconds that one call takes, and what it returns."""
    start = clock()
    result = call(*arguments)
    return clock() - start, result


def laps(call: Callable[[Any], object], arguments: Iterable[object]) -> np.ndarray:
    """The seconds of one call for each argument."""
    return np.array([once(call, argument)[0] for argument in arguments])


def median_seconds(call: Callable[[], object], repeats: int = 3, seconds: float = 0.15) -> float:
    """Of at least `repeats` calls that last at least `seconds` together."""
    time.sleep(0.02)  # another library's threads may still be spinning
    times: list[float] = []
    while len(times) < repeats or sum(times) < seconds:
        times.append(once(call)[0])
    return float(np.median(times))


def peak_bytes() -> int:
    """The most memory that this process has held, mapped files included."""
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's figure
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def duration(seconds: float) -> str:
    """Three figures and a unit, such as 14.2 ms."""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1000 * seconds, "ms")
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: object) -> None:
    """Start a Markdown table."""
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)
