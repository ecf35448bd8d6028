"""Taking batches from the host through a stage of the network, and the results back.

cuDNN makes its plans anew for each thread and each shape, at about a second a time. So one lasting thread
does all the work on a GPU, and batches are padded to a few sizes.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from retrieval.common import devices

log = logging.getLogger(__name__)

Stage = Callable[..., Iterable[Tensor]]

BATCH_SIZES = 1, 16, 128
# On an H200, compiling the backbone took 21 s, and then saved this share of a batch's time.
COMPILE_SECONDS, COMPILE_SAVING = 25.0, 0.28
TIMED_BATCHES = 32


class Runner:
    """Calls `stage` on `device`, for any number of threads. The stage's weights must stay where they are.

    `compiled` makes the same stage with a compiled backbone, for a job that is long enough to repay it.
    """

    def __init__(
        self, stage: Stage, device: torch.device, compiled: Callable[[], Stage] | None = None
    ) -> None:
        self.stage, self.device, self._compiled = stage, device, compiled
        self._launchers: dict[int, Launcher] = {}
        self._savings: deque[float] = deque(maxlen=TIMED_BATCHES)
        self._idle_since = 0.0
        self._thread = _device_thread(device, os.getpid()) if devices.is_accelerator(device) else None

    def __call__(self, *inputs: Tensor, remaining: int = 0) -> list[Tensor]:
        """From host tensors to host tensors. `remaining` counts the job's images after this batch."""
        if self._thread is None:
            return list(self.stage(*inputs))
        if self.device.type == "cuda":  # On the caller's thread, so that the device's only queues the upload.
            inputs = tuple(part.pin_memory() for part in inputs)
        return self._thread.submit(self._run, inputs, remaining).result()

    @torch.no_grad()
    def _run(self, inputs: Sequence[Tensor], remaining: int) -> list[Tensor]:
        size = next(size for size in BATCH_SIZES if size >= len(inputs[0]))
        if size not in self._launchers:
            self._launchers[size] = Launcher(self.stage, [_padded(x, size, self.device) for x in inputs])
        launcher, start = self._launchers[size], time.perf_counter()
        # Graphs never run at once, and their results are copied out at once, so they can share their memory.
        pool = next((other.graph.pool() for other in self._launchers.values() if other.graph), None)
        is_typical = size == BATCH_SIZES[-1] and launcher.is_settled
        results = launcher(inputs, pool)
        if is_typical:
            # Time that the device spends waiting for its next batch is not shortened by compiling.
            busy, idle = time.perf_counter() - start, start - self._idle_since
            self._savings.append(max(0.0, COMPILE_SAVING * busy - idle))
            if sum(self._savings) / TIMED_BATCHES * remaining / size > COMPILE_SECONDS:
                self._compile(size)
        self._idle_since = time.perf_counter()
        return results

    def _compile(self, size: int) -> None:
        make, self._compiled = self._compiled, None
        if make is None:
            return
        log.info("Compiling the backbone, which this many images repay.")
        inputs = self._launchers[size].inputs
        try:
            stage = make()
            stage(*inputs)
        except (
            Exception
        ) as error:  # It needs a C compiler, and each part of torch.compile has its own errors.
            log.warning("The backbone stays uncompiled: %s", _first_line(error))
        else:
            self._launchers[size] = Launcher(stage, inputs)


class Launcher:
    """A stage at one size of batch. It runs eagerly once, and as a CUDA graph if it is called again."""

    def __init__(self, stage: Stage, inputs: list[Tensor]) -> None:
        self.stage, self.inputs, self.calls = stage, inputs, 0
        self.graph: Any = None
        self.outputs: list[Tensor] = []

    @property
    def is_settled(self) -> bool:
        return self.calls > 1

    def __call__(self, given: Sequence[Tensor], pool: Any) -> list[Tensor]:
        count = len(given[0])
        for fixed, part in zip(self.inputs, given, strict=True):
            fixed[:count].copy_(part, non_blocking=True)
        self.calls += 1
        if self.calls == 2:
            try:
                self.graph, self.outputs = capture(self.stage, self.inputs, pool)
            except RuntimeError as error:  # A graph keeps its memory, which a small GPU may not have.
                log.warning("The network runs without a CUDA graph: %s", _first_line(error))
        if self.graph:
            self.graph.replay()
        return _to_host([part[:count] for part in (self.outputs or self.stage(*self.inputs))])


def capture(stage: Stage, inputs: list[Tensor], pool: Any) -> tuple[Any, list[Tensor]]:
    """A CUDA graph of the stage, and the tensors that each replay fills. Other devices have no graphs."""
    if not inputs[0].is_cuda:
        return None, []
    main, side, graph = torch.cuda.current_stream(), _side_stream(inputs[0].device), torch.cuda.CUDAGraph()
    side.wait_stream(main)
    # The outer context also restores the stream when a capture fails.
    with torch.cuda.stream(side):
        for _ in range(2):
            stage(*inputs)
        # Other threads go on pinning memory meanwhile, which the default mode would make an error.
        with _own_workspace(), torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local"):
            outputs = list(stage(*inputs))
    main.wait_stream(side)
    return graph, outputs


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Destroying a graph frees its stream's cuBLAS workspace, so each takes one from the graphs' own memory.

    torch has no public name for this, and does the same for the graphs of torch.compile.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def _padded(part: Tensor, size: int, device: torch.device) -> Tensor:
    """Zeros for `size` rows, laid out as these are."""
    layout = torch.contiguous_format if part.is_contiguous() or part.ndim != 4 else torch.channels_last
    return torch.empty(size, *part.shape[1:], dtype=part.dtype, device=device, memory_format=layout).zero_()


def _to_host(outputs: list[Tensor]) -> list[Tensor]:
    """A batch's one wait, during which the thread sleeps."""
    results = [part.to("cpu", non_blocking=True) for part in outputs]
    if outputs[0].is_cuda:
        torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True)).synchronize()
    return [part.clone() for part in results]  # Callers keep them, and pinned memory is scarce.


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _device_thread(device: torch.device, _process: int) -> ThreadPoolExecutor:
    """A new thread starts on GPU 0, whichever is its rank's. A fork gets a thread of its own."""
    select = (lambda: torch.cuda.set_device(device)) if device.type == "cuda" else None
    return ThreadPoolExecutor(1, f"retrieval {device}", select)
