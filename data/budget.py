"""One budget of memory for all the pictures that a process is decoding, on however many threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MOST_BYTES = 10**9  # A picture that needs more has the whole budget to itself.
UNCOUNTED = 2**23  # A smaller one never waits.


class Budget:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._free, self._queue, self._freed = MOST_BYTES, threading.Lock(), threading.Condition()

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
        try:
            yield
        finally:
            with self._freed:
                self._free += size
                self._freed.notify()


DECODING = Budget()
if hasattr(os, "register_at_fork"):  # The threads that hold it are not in the child.
    os.register_at_fork(after_in_child=DECODING.reset)
