"""Taking batches from the host through a stage of the network, and the results back.

cuDNN makes its plans anew for each thread and each shape, at about a second a time. So one lasting thread
queues all the work on a GPU, and batches are padded to a few sizes. What fails there steps down: from a
compiled backbone to a plain one, from a graph to eager launches, and from a batch to its halves.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor

from retrieval.common import devices
from retrieval.errors import first_line
from retrieval.models.pipeline.graphs import Stage, capture

log = logging.getLogger(__name__)

BATCH_SIZES = 1, 16, devices.LARGEST_BATCH
# On an H200, compiling the backbone took 21 s, and then saved this share of a batch's time.
COMPILE_SECONDS, COMPILE_SAVING = 25.0, 0.28
TIMED_BATCHES = 32
REPLAY_ERROR = 0.02  # A replay launches the same kernels, so it should differ by nothing.


class Runner:
    """Calls `stage` on `device`, for any number of threads. The stage's weights must stay where they are.

    `compiled` makes the same stage with a backbone compiled for a batch of pixels, if the job repays that.
    If not even one image fits on the device, the error goes to the caller.
    """

    def __init__(
        self, stage: Stage, device: torch.device, compiled: Callable[[Tensor], Stage] | None = None
    ) -> None:
        device = devices.numbered(device)
        self.stage, self.device, self._compiled = stage, device, compiled
        self._launchers: dict[int, Launcher] = {}
        self._may_capture = True
        self._savings: deque[float] = deque(maxlen=TIMED_BATCHES)
        self._idle_since = 0.0
        self._thread = _device_thread(device, os.getpid()) if devices.is_accelerator(device) else None

    def __call__(self, *inputs: Tensor, remaining: int = 0) -> list[Tensor]:
        """From host tensors to host tensors. `remaining` counts the job's images after this batch."""
        if self._thread is None:
            return list(self.stage(*inputs))
        if self.device.type == "cuda":  # On the caller's thread, so that the device's only queues the upload.
            with devices.selected(self.device):
                inputs = tuple(part.pin_memory() for part in inputs)
        # The caller does the waiting too, so the next batch is queued before the device ends this one.
        downloads = self._thread.submit(self._queue, inputs, remaining).result()
        results = [torch.cat(parts) for parts in zip(*(x.wait() for x in downloads), strict=True)]
        self._note_time(downloads[0])
        return results

    @torch.no_grad()
    def _queue(self, inputs: Sequence[Tensor], remaining: int) -> list["Download"]:
        count = len(inputs[0])
        if sum(self._savings.copy()) / TIMED_BATCHES * remaining / BATCH_SIZES[-1] > COMPILE_SECONDS:
            self._compile()
        while True:
            size = min(next(x for x in BATCH_SIZES if x >= count), devices.largest_batch(self.device))
            try:
                parts = zip(*(x.split(size) for x in inputs), strict=True) if count > size else [inputs]
                return [self._launch(some, size) for some in parts]
            except RuntimeError as error:
                if not (devices.is_out_of_memory(error) and self._step_down(size)):
                    raise
            torch.cuda.empty_cache()  # Only now that the error has let go of the stage's tensors.

    def _launch(self, inputs: Sequence[Tensor], size: int) -> "Download":
        if size not in self._launchers:
            self._launchers[size] = Launcher(self.stage, [_padded(x, size, self.device) for x in inputs])
        launcher, start = self._launchers[size], time.perf_counter()
        launcher.calls += 1
        if launcher.calls == 2 and self._may_capture:
            # Graphs run in turn, and their results are copied out in turn, so they can share their memory.
            pool = next((other.graph.pool() for other in self._launchers.values() if other.graph), None)
            self._may_capture = launcher.try_graph(inputs, pool)
        is_typical = size == BATCH_SIZES[-1] and launcher.calls > 2
        return Download(launcher(inputs), len(inputs[0]), start if is_typical else None)

    def _step_down(self, size: int) -> bool:
        """Give up what holds memory. False if nothing is left to give up."""
        has_graphs = any(launcher.graph for launcher in self._launchers.values())
        self._launchers, self._compiled = {}, None
        if has_graphs:
            log.warning("The GPU is short of memory, so the network runs without a CUDA graph.")
            self._may_capture = False
            return True
        tried = (
            size if size > 1 else devices.largest_batch(self.device)
        )  # Proposals pad one image to so many.
        if tried > 1:
            devices.limit_batches(self.device, tried // 2)
        return tried > 1

    def _note_time(self, download: "Download") -> None:
        """Time that the device spends waiting for its next batch is not shortened by compiling."""
        now, since = time.perf_counter(), self._idle_since
        if (start := download.start) is not None:
            self._savings.append(COMPILE_SAVING * (now - max(start, since)) - max(0.0, start - since))
        self._idle_since = now

    def _compile(self) -> None:
        make, launcher = self._compiled, self._launchers.get(BATCH_SIZES[-1])
        if make is None or launcher is None:
            return
        log.info("Compiling the backbone, which this many images repay.")
        self._compiled = None
        try:
            stage = make(launcher.inputs[0])
        except Exception as error:  # It needs a C compiler, and each of its parts has its own errors.
            log.warning("The backbone stays uncompiled: %s.", first_line(error))
        else:
            self._launchers[BATCH_SIZES[-1]] = Launcher(stage, launcher.inputs)


class Launcher:
    """A stage at one size of batch, with fixed inputs. It runs eagerly until it has a graph."""

    def __init__(self, stage: Stage, inputs: list[Tensor]) -> None:
        self.stage, self.inputs, self.calls = stage, inputs, 0
        self.graph: Any = None
        self.outputs: list[Tensor] = []

    def __call__(self, given: Sequence[Tensor]) -> Iterable[Tensor]:
        for fixed, part in zip(self.inputs, given, strict=True):
            fixed[: len(part)].copy_(part, non_blocking=True)
        if not self.graph:
            return self.stage(*self.inputs)
        self.graph.replay()
        return self.outputs

    def try_graph(self, given: Sequence[Tensor], pool: Any) -> bool:
        """Capture one, and keep it if it gives the eager result for a batch that it was not captured on."""
        try:
            graph, outputs = capture(self.stage, self.inputs, pool)
            if graph:
                expected = self(given)
                graph.replay()
                devices.require_agreement(outputs, expected, REPLAY_ERROR)
        except RuntimeError as error:  # A graph keeps its memory, which a small GPU may not have.
            log.warning("The network runs without a CUDA graph: %s.", first_line(error))
            return False
        self.graph, self.outputs = graph, outputs
        return True


class Download:
    """Results on their way to the host. `start` is when they were queued, if their time is typical."""

    def __init__(self, outputs: Iterable[Tensor], count: int, start: float | None) -> None:
        outputs, self.count, self.start = list(outputs), count, start
        self._parts = [part.to("cpu", non_blocking=True, copy=True) for part in outputs]
        self._arrival = torch.cuda.Event(blocking=True) if outputs[0].is_cuda else None
        if self._arrival:
            self._arrival.record()

    def wait(self) -> list[Tensor]:
        """In pinned memory, which is scarce, so copy what is to be kept."""
        if self._arrival:
            self._arrival.synchronize()
        return [part[: self.count] for part in self._parts]


def _padded(part: Tensor, size: int, device: torch.device) -> Tensor:
    """Zeros for `size` rows, laid out as these are."""
    layout = torch.contiguous_format if part.is_contiguous() or part.ndim != 4 else torch.channels_last
    return torch.empty(size, *part.shape[1:], dtype=part.dtype, device=device, memory_format=layout).zero_()


@cache
def _device_thread(device: torch.device, _process: int) -> ThreadPoolExecutor:
    """A new thread starts on GPU 0, whichever is its rank's. A fork gets a thread of its own."""
    select = (lambda: torch.cuda.set_device(device)) if device.type == "cuda" else None
    return ThreadPoolExecutor(1, f"retrieval {device}", select)
