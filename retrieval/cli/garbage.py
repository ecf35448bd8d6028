"""Importing torch makes a million objects, and walking them for garbage costs a command a second."""

import atexit
import gc


def collect_seldom() -> None:
    """For a process that is ours alone: it changes the interpreter's settings."""
    gc.set_threshold(100_000)
    # At exit, collect once, so that whatever is still open is closed. Python would go on to do it again.
    atexit.register(gc.freeze)
    atexit.register(gc.collect)
