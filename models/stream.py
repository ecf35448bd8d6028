"""The one pipeline from pictures to results, in which reading, the network and the caller all overlap.

On a CPU, each thread takes a few pictures through every stage. For a GPU, workers decode into large
batches, and a few threads pass those to the device's `Runner` and pack its results.
"""

import threading
from collections import deque
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from retrieval.data.images import ImageError
from retrieval.distributed import launched_as
from retrieval.models import devices
from retrieval.models.inputs import Crop, Picture, Read, Reader
from retrieval.models.runner import BATCH_SIZES
from retrieval.models.workers import FILES_A_TASK, HAS_WORKERS, Workers
from retrieval.progress import progress_bar
from retrieval.search.threads import default_threads

Result = TypeVar("Result")
Reading = Callable[[Sequence[Picture | Crop], np.ndarray], list[Read | ImageError]]

CPU_BATCH = 4  # A few images at a time keep the activations in the core's cache.
MOST_THREADS = 16  # More would only wait for Python's lock.
GPU_THREADS = 6  # Each has one batch in hand, so this bounds the pinned memory.
MOST_WORKERS = 32
LEAST_FILES_FOR_WORKERS = 256  # Threads decode fewer before a process has started.
AHEAD = 8  # batches for each thread, which go on while the caller is busy with a result


class Batch(NamedTuple):
    reads: list[Read | ImageError]  # one for each picture
    decoded: list[Read]  # those that were neither known nor unreadable
    pixels: Tensor  # theirs: (decoded, 3, side, side) uint8 on the host, until the work on the batch ends
    remaining: int  # the pictures of the job after these


def stream(
    work: Callable[[Batch], Result],
    pictures: Sequence[Picture | Crop],
    side: int,
    device: torch.device,
    known: Container[str] = (),
    progress: str | None = None,
) -> Generator[Result, None, None]:
    """`work` on each batch of the pictures, in order. Close it if you stop early.

    Each file is opened once, and is not decoded if its digest is `known`. `progress` labels a bar.
    """
    own = threading.local()  # Each thread fills the same memory again.
    with _reading(Reader(side, known), pictures, device) as read:

        def read_and_work(rows: slice) -> Result:
            count = rows.stop - rows.start
            if len(getattr(own, "squares", ())) < count:
                own.squares = torch.empty(
                    count, side, side, 3, dtype=torch.uint8, pin_memory=device.type == "cuda"
                )
            squares = own.squares[:count]
            reads = read(pictures[rows], squares.numpy())
            decoded = {row: x for row, x in enumerate(reads) if isinstance(x, Read) and x.frame is not None}
            if len(decoded) < len(reads):
                squares = squares[list(decoded)]
            pixels = squares.permute(0, 3, 1, 2)
            return work(Batch(reads, list(decoded.values()), pixels, len(pictures) - rows.stop))

        yield from map_batches(read_and_work, len(pictures), device, progress)


@contextmanager
def _reading(reader: Reader, pictures: Sequence[Picture | Crop], device: torch.device) -> Iterator[Reading]:
    """For a GPU, each batch is read by all the cores, in processes if the job is one of many files."""
    if not devices.is_accelerator(device) or len(pictures) == 1:
        yield reader
        return
    count = min(MOST_WORKERS, max(1, default_threads() // launched_as().local_ranks))
    step = min(FILES_A_TASK, 1 + len(pictures) // (4 * count))
    with ExitStack() as stack:
        read_some: Reading = reader
        are_files = all(isinstance(picture, (str, Path)) for picture in pictures)
        if HAS_WORKERS and are_files and len(pictures) >= LEAST_FILES_FOR_WORKERS:
            read_some = stack.enter_context(closing(Workers(reader, count)))
        pool = stack.enter_context(ThreadPoolExecutor(count))

        def read(some: Sequence[Picture | Crop], squares: np.ndarray) -> list[Read | ImageError]:
            starts = range(0, len(some), step)
            parts = pool.map(lambda at: read_some(some[at : at + step], squares[at : at + step]), starts)
            return [one for part in parts for one in part]

        yield read


def map_batches(
    work: Callable[[slice], Result], count: int, device: torch.device, progress: str | None = None
) -> Generator[Result, None, None]:
    """`work` on successive slices of range(count), in order and without gradients.

    Each thread takes a whole batch through every stage with its share of torch's threads, which
    wastes less than having all threads share each small operation.
    """
    size, workers = CPU_BATCH, min(torch.get_num_threads(), MOST_THREADS)
    if devices.is_accelerator(device):
        size, workers = BATCH_SIZES[-1], GPU_THREADS
    batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    workers, work = min(workers, len(batches)), torch.no_grad()(work)
    results = _in_threads(work, batches, workers) if workers > 1 else (work(rows) for rows in batches)
    with progress_bar(progress, count) as advance, closing(results):
        for rows, result in zip(batches, results, strict=True):
            advance(rows.stop - rows.start)
            yield result


def _in_threads(
    work: Callable[[slice], Result], batches: list[slice], workers: int
) -> Generator[Result, None, None]:
    threads = torch.get_num_threads()

    def start_worker() -> None:
        torch.get_num_threads()  # A thread's first call would undo any earlier setting.
        torch.set_num_threads(max(1, threads // workers))

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=start_worker)
    try:
        # After each small product, NumPy's threads would spin on the cores that are wanted for decoding.
        with threadpool_limits(1, "blas"):
            for batch in batches:
                pending.append(pool.submit(work, batch))
                if len(pending) > AHEAD * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
