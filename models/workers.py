"""Processes that read and decode files, as threads cannot feed a GPU past Python's lock. No torch.

Each is a new interpreter that runs this module, so a caller's script needs no `__main__` guard and nothing
of CUDA is inherited. Pixels come back through an unnamed file in memory, which only Linux has; it takes no
room in /dev/shm, of which containers have little. A worker ends when its input does, however its parent ends.
"""

import mmap
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from retrieval.data.images import ImageError
from retrieval.errors import InputError
from retrieval.models.inputs import Read, Reader

HAS_WORKERS = hasattr(os, "memfd_create")
FILES_A_TASK = 16


class Workers:
    """Does what `reader` does with up to FILES_A_TASK paths, for `count` threads at once."""

    def __init__(self, reader: Reader, count: int) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        self.processes: list[subprocess.Popen] = []
        self._idle: SimpleQueue[tuple[Any, np.ndarray, Reader | None]] = SimpleQueue()
        for _ in range(count):
            with os.fdopen(shared := os.memfd_create("squares"), "wb"):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(shared)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[shared],
                    env=environment,
                    start_new_session=True,  # It leaves Ctrl-C to its parent.
                )
                self.processes.append(process)
                # The reader goes along with the first task alone.
                self._idle.put((process, _squares_in(shared, reader.side), reader))

    def __call__(self, paths: Sequence[Any], squares: np.ndarray) -> list[Read | ImageError]:
        process, shared, reader = self._idle.get()
        try:
            pickle.dump((reader, list(map(os.fspath, paths))), process.stdin)
            process.stdin.flush()
            reads = pickle.load(process.stdout)
            squares[:] = shared[: len(paths)]
            return reads
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            raise InputError(
                f"A process that decodes pictures ended with status {process.wait()} while it had "
                f"{len(paths)} files, from {paths[0]} on. It may have run out of memory; if it happens "
                "at the same files again, take them out."
            ) from None
        finally:
            self._idle.put((process, shared, None))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            with suppress(OSError), process:  # This closes its pipes and waits for it.
                pass


def _squares_in(file: int, side: int) -> np.ndarray:
    os.ftruncate(file, size := FILES_A_TASK * side * side * 3)
    return np.frombuffer(mmap.mmap(file, size), np.uint8).reshape(FILES_A_TASK, side, side, 3)


def _serve(shared: int) -> None:
    tasks, results = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the results.
    with suppress(EOFError, BrokenPipeError), results:
        reader, paths = pickle.load(tasks)
        squares = _squares_in(shared, reader.side)
        while True:
            pickle.dump(reader(paths, squares[: len(paths)]), results)
            results.flush()
            _, paths = pickle.load(tasks)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
