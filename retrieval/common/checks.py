"""Checks of numbers that users give."""

from numbers import Real

import numpy as np

from retrieval.errors import InputError


def whole_number(name: str, value: int, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < float("inf"):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
