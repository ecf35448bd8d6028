"""Processes that read and decode files, as threads cannot feed a GPU past Python's lock. No torch.

Each is a new interpreter that runs this module, so a caller's script needs no `__main__` guard and nothing
of CUDA is inherited. They decode straight into an unnamed file in memory, which only Linux has; it takes no
room in /dev/shm, of which containers have little. A worker ends when its input does, however its parent ends.
"""

import mmap
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from retrieval.data.images import ImageError
from retrieval.data.images.budget import DECODING
from retrieval.errors import InputError
from retrieval.models.pipeline.inputs import Read, Reader

HAS_WORKERS = hasattr(os, "memfd_create")


class Workers:
    """Does what `reader` does with paths, for `count` threads at once, into rows of its own `squares`."""

    def __init__(self, reader: Reader, count: int, rows: int) -> None:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        self.processes: list[subprocess.Popen] = []
        self._idle: SimpleQueue[tuple[Any, Reader | None]] = SimpleQueue()
        with os.fdopen(shared := os.memfd_create("squares"), "wb") as file:
            file.truncate(rows * reader.side**2 * 3)
            self.squares = _squares_in(shared, reader.side)
            for _ in range(count):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(shared)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[shared],
                    env=environment,
                    start_new_session=True,  # It leaves Ctrl-C to its parent.
                )
                self.processes.append(process)
                self._idle.put((process, reader))  # The reader goes along with the first task alone.

    def __call__(self, paths: Sequence[Any], first_row: int) -> list[Read | ImageError]:
        process, reader = self._idle.get()
        try:
            pickle.dump((reader, list(map(os.fspath, paths)), first_row), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            raise InputError(
                f"A process that decodes pictures ended with status {process.wait()} while it had "
                f"{len(paths)} files, from {paths[0]} on. It may have run out of memory; if it happens "
                "at the same files again, take them out."
            ) from None
        finally:
            self._idle.put((process, None))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            with suppress(OSError), process:  # This closes its pipes and waits for it.
                pass


def _squares_in(file: int, side: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(file, 0), np.uint8).reshape(-1, side, side, 3)


def _serve(shared: int) -> None:
    tasks, results = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the results.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    DECODING.share(shared)
    with suppress(EOFError, BrokenPipeError), results:
        reader, paths, start = pickle.load(tasks)
        squares = _squares_in(shared, reader.side)
        while True:
            pickle.dump(reader(paths, squares[start : start + len(paths)]), results)
            results.flush()
            _, paths, start = pickle.load(tasks)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
