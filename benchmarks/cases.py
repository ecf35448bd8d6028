"""Running a case: its inputs are made in one process, and it is measured in another."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from measuring import Contenders, median_seconds, once, peak_bytes

SLOW = 1.0  # seconds; a call that takes longer is timed once after its first
QUICK = 0.1  # one that takes less is timed anew, when caches and compiled kernels have settled
RETRIEVAL = sys.executable, "-c", "from retrieval.cli.app import main; main()"


class Finished(NamedTuple):
    """A command that has run."""

    output: str
    peak: int  # bytes


class Timing(NamedTuple):
    name: str
    first: float  # seconds, with whatever is loaded or built on first use
    seconds: float  # the median of later calls
    peak: int  # bytes, of the process or of the command that it ran
    on_gpu: int  # the most bytes that tensors held there
    added: int  # what the first call added to the process's peak, or a command's whole peak


class LeftOut(NamedTuple):
    name: str
    reason: str


def run_command(*arguments: object) -> Finished:
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        peak = wait_for_peak(process)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Finished(output, peak)


def wait_for_peak(process: subprocess.Popen) -> int:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)


def command(*arguments: object) -> Callable[[], Finished]:
    """A call that runs `retrieval` with these arguments."""
    return lambda: run_command(*RETRIEVAL, *arguments)


def time_each(contenders: Callable[..., Contenders], *inputs: object) -> list[Timing | LeftOut]:
    return list(_timings(contenders(*inputs)))


def _gpu_peak() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() if torch is not None and torch.cuda.is_initialized() else 0


def _forget_peaks() -> None:
    with suppress(OSError):  # Only Linux can.
        Path("/proc/self/clear_refs").write_text("5")
    if _gpu_peak():
        sys.modules["torch"].cuda.reset_peak_memory_stats()


def _timings(contenders: Contenders) -> Iterator[Timing | LeftOut]:
    for name, call in contenders:
        if isinstance(call, str):
            yield LeftOut(name, call)
            continue
        _forget_peaks()
        held = peak_bytes()
        first, answer = once(call)
        ran = answer if isinstance(answer, Finished) else None
        added = ran.peak if ran else max(0, peak_bytes() - held)
        del answer
        seconds = median_seconds(call, repeats=3 if first < SLOW else 1)
        if seconds < QUICK:
            seconds = median_seconds(call, repeats=15)
        yield Timing(name, first, seconds, ran.peak if ran else peak_bytes(), _gpu_peak(), added)
