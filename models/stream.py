"""Running a job over many images, so that decoding, proposals and the backbone overlap."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Result = TypeVar("Result")

# On a CPU, a few images at a time keep the activations in the core's cache.
CPU_BATCH = 4
# For a GPU, batches shrink until every worker has one to decode.
LEAST_GPU_BATCH, GPU_BATCH = 16, 128
MOST_WORKERS = 16  # More would only wait for Python's lock.


def map_batches(
    work: Callable[[slice], Result], count: int, device: torch.device, progress: str | None = None
) -> Iterator[Result]:
    """`work` on successive slices of range(count), in order and without gradients.

    Each worker thread takes a whole batch through every stage with its share of torch's threads, which
    wastes less than having all threads share each small operation. `progress` labels a progress bar.
    """
    threads = torch.get_num_threads()
    workers = min(threads, MOST_WORKERS)
    size = CPU_BATCH
    if device.type == "cuda":
        workers = max(2, workers)  # One prepares a batch while another waits for the GPU.
        size = min(GPU_BATCH, max(LEAST_GPU_BATCH, -(-count // workers)))
    batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    workers = max(1, min(workers, len(batches)))
    work = torch.no_grad()(work)
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not (progress and console.is_terminal)
    ) as bar:
        task = bar.add_task(progress or "", total=count)
        results = map(work, batches) if workers == 1 else _in_threads(work, batches, workers, threads)
        for result in results:
            bar.advance(task, size)
            yield result


def _in_threads(
    work: Callable[[slice], Result], batches: list[slice], workers: int, threads: int
) -> Iterator[Result]:
    def start_worker() -> None:
        torch.get_num_threads()  # A thread's first call would undo any earlier setting.
        torch.set_num_threads(max(1, threads // workers))

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=start_worker)
    try:
        for batch in batches:
            pending.append(pool.submit(work, batch))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
