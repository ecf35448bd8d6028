"""Ranking by real-valued scores without sorting them all.

Only the relevant items are sorted. The order of the others among themselves moves no metric, so each is just
counted in the gap between two relevant keys that it falls into, or with the key that it ties with.
Indices are unsigned throughout, which spares numba its test for negative ones.
"""

import numpy as np
from numba import uint32, uint64

from retrieval.compiling import kernel

DIGIT = 11  # bits sorted in one pass; three passes cover a key
COARSE_BITS = 10  # the range of the keys is cut into 2^this equal spans
BUCKETS_PER_KEY = 2  # and each span into buckets, by how many keys it holds
WINDOW = 3  # keys compared without a branch; few buckets hold more
LAST_KEY = 2**32 - 1  # only NaN would have it


def order_keys(scores: np.ndarray) -> np.ndarray | None:
    """(queries, items) uint32 that rise as `scores` fall and have the same ties, row by row. None for NaN."""
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(scores, np.float32)
    keys = np.empty(scores.shape, np.uint32)
    if not _write_keys(single.view(np.uint32).ravel(), keys.ravel()):
        return None
    if scores.dtype == np.float32 or np.array_equal(single, scores):
        return keys
    return LAST_KEY - 1 - np.array([np.unique(row, return_inverse=True)[1] for row in scores], np.uint32)


@kernel
def _write_keys(floats: np.ndarray, keys: np.ndarray) -> bool:
    """From the bits of float32 values; both zeros get one key. Says whether all of them were numbers."""
    largest = uint32(0)
    for item in range(len(keys)):
        size = uint32(floats[item] & 0x7FFFFFFF)
        largest = max(largest, size)
        keys[item] = uint32(2**31 + size) if floats[item] >> 31 else uint32(2**31 - size)
    return bool(largest <= 0x7F800000)


@kernel
def sort_by_high_half(entries: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """A radix sort of uint64 entries, which ends in `spare`."""
    mask, places = uint64(2**DIGIT - 1), np.zeros((3, 2**DIGIT), np.uint32)
    for position in range(len(entries)):
        for digit in range(3):
            places[digit, entries[position] >> uint64(32 + DIGIT * digit) & mask] += 1
    for digit in range(3):
        starts, shift, total = places[digit], uint64(32 + DIGIT * digit), 0
        for bucket in range(len(starts)):
            starts[bucket], total = total, total + starts[bucket]
        for position in range(len(entries)):
            value = entries[position] >> shift & mask
            spare[starts[value]] = entries[position]
            starts[value] += 1
        entries, spare = spare, entries
    return entries


@kernel(inline="always")
def _stretched(key: int, least: int, most: int, scale: np.uint32) -> np.uint32:
    """The key's place between `least` and `most`, as a 32-bit fraction."""
    return uint32(uint32(min(max(key, least), most) - least) * scale)


@kernel(inline="always")
def _bucket(fraction: np.uint32, spans: np.ndarray) -> np.uint32:
    span, within = uint64(fraction >> 32 - COARSE_BITS), uint64(uint32(fraction << COARSE_BITS))
    return uint32(spans[span] + (within * uint32(spans[span + uint64(1)] - spans[span]) >> uint64(32)))


@kernel
def count_between(marks: np.ndarray, count: int, keys: np.ndarray) -> np.ndarray:
    """How many `keys` lie before mark 0, at it, between it and mark 1, and so on: (2 count + 1,).

    `marks` has `count` ascending keys and room for WINDOW more.
    """
    marks[count : count + WINDOW] = LAST_KEY
    least, most = marks[0], marks[count - 1]
    scale = uint32(LAST_KEY // max(np.int64(most) - least, 1))
    spans = np.zeros(2**COARSE_BITS + 1, np.uint32)  # the first bucket of each
    for mark in range(count):
        spans[(_stretched(marks[mark], least, most, scale) >> 32 - COARSE_BITS) + 1] += BUCKETS_PER_KEY
    for span in range(1, len(spans)):
        spans[span] += spans[span - 1]
    firsts = np.zeros(spans[-1] + 2, np.uint32)  # the first mark of each bucket
    for mark in range(count):
        firsts[_bucket(_stretched(marks[mark], least, most, scale), spans) + 1] = mark + 1
    passed = uint32(0)
    for bucket in range(len(firsts)):
        firsts[bucket] = passed = max(passed, firsts[bucket])

    counts, places = np.zeros(2 * count + 1, np.uint32), np.empty(1024, np.uint32)
    for start in range(0, len(keys), len(places)):
        tile = keys[start : start + len(places)]
        for item in range(len(tile)):
            places[item] = _stretched(tile[item], least, most, scale)
        for item in range(len(tile)):
            places[item] = firsts[_bucket(places[item], spans)]
        for item in range(len(tile)):
            key, first = tile[item], uint64(places[item])
            place = first
            for ahead in range(WINDOW):
                place += uint64(marks[first + uint64(ahead)] < key)
            if marks[place] < key:
                place = uint64(np.searchsorted(marks[:count], key))
            places[item] = place + place + uint64(marks[place] == key)
        for item in range(len(tile)):
            counts[places[item]] += 1
    return counts
