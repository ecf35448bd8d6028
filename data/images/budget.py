"""One budget of memory for all the pictures that a job is decoding, on however many threads or workers."""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

MOST_BYTES = 10**9  # A picture that needs more has the whole budget to itself.
UNCOUNTED = 2**23  # A smaller one never waits.


class Budget:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._free, self._queue, self._freed = MOST_BYTES, threading.Lock(), threading.Condition()
        self._file: int | None = None

    def share(self, file: int) -> None:
        """In a worker with one thread: keep to one budget with all the others that have this file open."""
        self._file = file

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        size = 0 if size <= UNCOUNTED else min(size, MOST_BYTES)
        if size:
            with (
                self._queue,
                self._freed,
            ):  # One waits at a time, so small pictures cannot starve a large one.
                self._freed.wait_for(lambda: self._free >= size)
                self._free -= size
        # A worker that holds a part must not wait for another, or two could wait for each other.
        is_first = size and self._free + size == MOST_BYTES
        try:
            with _locked_bytes(self._file, size) if is_first and self._file is not None else nullcontext():
                yield
        finally:
            with self._freed:
                self._free += size
                self._freed.notify()


@contextmanager
def _locked_bytes(file: int, size: int) -> Iterator[None]:
    """The file's first bytes stand for the budget's, and the system frees those of a worker that dies."""
    from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, lockf

    starts = range(0, MOST_BYTES - size + 1, size)
    lockf(file, LOCK_EX, 1, MOST_BYTES)  # One waits at a time here too.
    try:
        for start in starts:
            with suppress(BlockingIOError, PermissionError):
                lockf(file, LOCK_EX | LOCK_NB, size, start)
                break
        else:
            lockf(file, LOCK_EX, size, random.SystemRandom().choice(starts))
        lockf(file, LOCK_UN, 1, MOST_BYTES)
        yield
    finally:
        lockf(file, LOCK_UN)


DECODING = Budget()
if hasattr(os, "register_at_fork"):  # The threads that hold it are not in the child.
    os.register_at_fork(after_in_child=DECODING.reset)
