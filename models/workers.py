"""Processes that read and decode files, as threads cannot feed a GPU past Python's lock. No torch.

Each is a new interpreter that runs this module, so a caller's script needs no `__main__` guard and nothing
of CUDA is inherited. Pixels come down a pipe straight into their batch, which needs no room in /dev/shm.
A worker ends when its input does, however its parent ends.
"""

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

PIPE_BYTES = 2**18


class Workers:
    """Does what `reader` does with paths, for up to `count` threads at once."""

    def __init__(self, reader: Reader, count: int) -> None:
        command = sys.executable, "-P", "-m", __name__
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pipesize": PIPE_BYTES}
        # In a session of its own, a worker leaves Ctrl-C to its parent.
        self.processes = [
            subprocess.Popen(command, env=environment, start_new_session=True, **pipes) for _ in range(count)
        ]
        self._idle: SimpleQueue[tuple[Any, Reader | None]] = SimpleQueue()
        for process in self.processes:
            self._idle.put((process, reader))  # The reader goes along with the first task alone.

    def __call__(self, paths: Sequence[Any], squares: np.ndarray) -> list[Read | ImageError]:
        process, reader = self._idle.get()
        try:
            pickle.dump((reader, list(map(os.fspath, paths))), process.stdin)
            process.stdin.flush()
            process.stdout.readinto(squares.data)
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


def _serve() -> None:
    tasks, results = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the pixels.
    with suppress(EOFError, BrokenPipeError), results:
        reader, paths = pickle.load(tasks)
        while True:
            squares = np.zeros((len(paths), reader.side, reader.side, 3), np.uint8)
            reads = reader(paths, squares)
            results.write(squares.data)
            pickle.dump(reads, results)
            results.flush()
            _, paths = pickle.load(tasks)


if __name__ == "__main__":
    _serve()
