"""numba kernels that are compiled once for each machine, also where the package's folder is read-only."""

from collections.abc import Callable
from typing import Any

import numba

from retrieval.common.files import cache_folder


def kernel(function: Callable | None = None, **options: Any) -> Any:
    """`numba.njit`, cached on disk and without Python's lock. Use it bare, or with further options."""
    if function is None:
        return lambda function: kernel(function, **options)
    decorate = numba.njit(cache=True, nogil=True, **options)
    try:
        return decorate(function)
    except RuntimeError:  # numba has found no folder that it may write to.
        numba.config.CACHE_DIR = str(cache_folder("numba"))  # type: ignore[attr-defined]
        return decorate(function)
