"""The one pipeline from pictures to results, in which reading, the network and the caller all overlap.

On a CPU, each thread takes a few pictures through every stage. For a GPU, workers decode into large
batches, and a few threads pass those to the device's `Runner` and pack its results.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from retrieval.common import devices
from retrieval.common.progress import progress_bar
from retrieval.common.ranks import launched_as
from retrieval.common.threads import default_threads, within_quota
from retrieval.data.images import ImageError
from retrieval.models.pipeline.inputs import Crop, Picture, Read, Reader
from retrieval.models.pipeline.runner import BATCH_SIZES
from retrieval.models.pipeline.workers import HAS_WORKERS, Workers

Result = TypeVar("Result")
Pictures = Sequence[Picture | Crop]
Reading = Callable[[Pictures], tuple[list[Read | ImageError], np.ndarray]]

CPU_BATCH = 4  # A few images at a time keep the activations in the core's cache.
MOST_THREADS = 16  # More would only wait for Python's lock.
GPU_THREADS = 6  # Each has one batch in hand, so this bounds the memory for pixels.
MOST_WORKERS, FILES_A_TASK = 32, 16
LEAST_FILES_FOR_WORKERS = 256  # Threads decode fewer before a process has started.
AHEAD = 8  # batches for each thread, which go on while the caller is busy with a result


class Batch(NamedTuple):
    reads: list[Read | ImageError]  # one for each picture
    decoded: list[Read]  # those that were neither known nor unreadable
    pixels: Tensor  # theirs: (decoded, 3, side, side) uint8 on the host, until the work on the batch ends
    remaining: int  # the pictures of the job after these


def stream(
    work: Callable[[Batch], Result],
    pictures: Pictures,
    side: int,
    device: torch.device,
    known: Container[str] = (),
    progress: str | None = None,
) -> Generator[Result, None, None]:
    """`work` on each batch of the pictures, in order. Close it if you stop early.

    Each file is opened once, and is not decoded if its digest is `known`. `progress` labels a bar.
    """
    with _reading(Reader(side, known), pictures, device) as read:

        def read_and_work(rows: slice) -> Result:
            reads, squares = read(pictures[rows])
            decoded = {row: x for row, x in enumerate(reads) if isinstance(x, Read) and x.frame is not None}
            if len(decoded) < len(reads):
                squares = squares[list(decoded)]
            pixels = torch.from_numpy(squares).permute(0, 3, 1, 2)
            return work(Batch(reads, list(decoded.values()), pixels, len(pictures) - rows.stop))

        yield from map_batches(read_and_work, len(pictures), device, progress)


@contextmanager
def _reading(reader: Reader, pictures: Pictures, device: torch.device) -> Iterator[Reading]:
    """For a GPU, each batch is read by all the cores, in processes if the job is one of many files."""
    cores = min(MOST_WORKERS, max(1, default_threads() // launched_as().local_world_size))
    step = min(FILES_A_TASK, 1 + len(pictures) // (4 * cores))
    is_shared = devices.is_accelerator(device) and len(pictures) > 1

    def in_parts(
        read_part: Callable[[slice], list[Read | ImageError]], count: int
    ) -> list[Read | ImageError]:
        parts = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        return [one for part in pool.map(read_part, parts) for one in part]

    def in_threads(some: Pictures) -> tuple[list[Read | ImageError], np.ndarray]:
        squares = np.empty((len(some), reader.side, reader.side, 3), np.uint8)
        if not is_shared:
            return reader(some, squares), squares
        return in_parts(lambda part: reader(some[part], squares[part]), len(some)), squares

    def in_workers(some: Pictures) -> tuple[list[Read | ImageError], np.ndarray]:
        first = first_rows[threading.get_ident()]
        reads = in_parts(lambda part: workers(some[part], first + part.start), len(some))
        return reads, workers.squares[first : first + len(some)]

    is_long = is_shared and len(pictures) >= LEAST_FILES_FOR_WORKERS
    if not (HAS_WORKERS and is_long and all(isinstance(picture, (str, Path)) for picture in pictures)):
        with ThreadPoolExecutor(cores) as pool:
            yield in_threads
        return
    rows = GPU_THREADS * BATCH_SIZES[-1]
    first_rows = defaultdict[int, int](
        iter(range(0, rows, BATCH_SIZES[-1])).__next__
    )  # Each thread has its own.
    with closing(Workers(reader, cores, rows)) as workers, ThreadPoolExecutor(cores) as pool:
        yield in_workers


def map_batches(
    work: Callable[[slice], Result], count: int, device: torch.device, progress: str | None = None
) -> Generator[Result, None, None]:
    """`work` on successive slices of range(count), in order and without gradients.

    Each thread takes a whole batch through every stage with its share of torch's threads, which
    wastes less than having all threads share each small operation.
    """
    size, workers = CPU_BATCH, within_quota(min(torch.get_num_threads(), MOST_THREADS))
    if devices.is_accelerator(device):
        size, workers = BATCH_SIZES[-1], GPU_THREADS
    batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    workers, work = min(workers, len(batches)), torch.no_grad()(work)
    is_over_quota = workers and within_quota(torch.get_num_threads()) < torch.get_num_threads()
    in_threads = workers > 1 or is_over_quota  # The caller's own thread keeps its setting.
    results = _in_threads(work, batches, workers) if in_threads else (work(rows) for rows in batches)
    with progress_bar(progress, count) as advance, closing(results):
        for rows, result in zip(batches, results, strict=True):
            advance(rows.stop - rows.start)
            yield result


def _in_threads(
    work: Callable[[slice], Result], batches: list[slice], workers: int
) -> Generator[Result, None, None]:
    threads = torch.get_num_threads()
    share = max(1, within_quota(threads) // workers)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=devices.use_threads, initargs=(share,))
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
