"""Settings of the whole interpreter, which only a process that is ours alone may change."""

import atexit
import gc
import os
import warnings

from retrieval.common.threads import within_quota


def own_process() -> None:
    """Call it before torch or NumPy is imported."""
    # Importing torch makes a million objects, and walking them for garbage costs a command a second.
    gc.set_threshold(100_000)
    # At exit, collect once, so that whatever is still open is closed. Python would go on to do it again.
    atexit.register(gc.freeze)
    atexit.register(gc.collect)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # The image reader has its own limits and messages.
    if (allowed := within_quota(cores := os.cpu_count() or 1)) < cores:
        os.environ.setdefault("OMP_NUM_THREADS", str(allowed))
