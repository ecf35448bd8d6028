"""The one scan of 256-bit sketches on the CPU, for feedback's shortlists and for the default search.

A query is (4, 4) uint64: its signs, and three planes of bits that say what a wrong sign costs, from 0 to 7.
"""

from typing import Any

import numpy as np

from retrieval.common.compiling import kernel
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.kernels import sliced
from retrieval.index.kernels.bits import CACHE_LINE, popcount, prefetch
from retrieval.index.kernels.sliced import TILE

BITS, WORDS = 256, 4
SKETCHES_PER_THREAD = 200_000
ROWS_AHEAD = 16  # of a shortlist, whose levels are on their way from memory


Shortlist = tuple[np.ndarray, np.ndarray]


def pack_queries(weights: np.ndarray, graded: int) -> np.ndarray:
    """From (q, 256) weights. In the first `graded`, a wrong sign costs its weight's size.

    In the rest it costs 1, which is the Hamming distance and three times as quick.
    """
    sizes = np.abs(weights)
    steps = 0.4 * np.sqrt(np.square(sizes).mean(1, keepdims=True)) + 1e-30
    levels = np.rint(sizes / steps).clip(max=7).astype(np.uint8)
    levels[graded:] = 1
    planes = np.stack([weights > 0, levels & 1 > 0, levels & 2 > 0, levels & 4 > 0], 1)
    return np.packbits(planes, axis=2, bitorder="little").view(np.uint64)


def limits_for(sketches: np.ndarray, queries: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each query, the least cost within which lie `places` of these (n, 32) sketches."""
    costs, limits = np.empty(len(sketches), np.uint32), np.full(len(queries), 7 * BITS)
    for number in np.flatnonzero(places <= len(sketches)):
        _costs(sketches.view(np.uint64).ravel(), queries[number], costs)
        limits[number] = np.partition(costs, places[number] - 1)[places[number] - 1]
    return limits


def shortlists(
    tiles: np.ndarray, levels: Any, queries: np.ndarray, limits: np.ndarray, weights: np.ndarray
) -> list[Shortlist]:
    """For each query, the rising rows that cost no more than its limit, and their weighted 4-bit levels.

    The sketches come as `sliced.to_tiles` gives them.
    """
    pairs, programs = levels.numpy(), sliced.programs_for(queries)

    def scan(part: slice) -> list[Shortlist]:
        rows = np.empty((len(queries), (part.stop - part.start) * TILE), np.uint32)
        counts = sliced.within(tiles[part], *programs, limits, rows)
        found = [
            x[:count].astype(np.int64) + part.start * TILE for x, count in zip(rows, counts, strict=True)
        ]
        found = [rows[: rows.searchsorted(len(pairs))] for rows in found]  # less the last tile's padding
        return [(rows, _weigh(pairs, rows, x)) for rows, x in zip(found, weights, strict=True)]

    pieces = zip(*run_together(scan, even_slices(len(tiles), len(_parts(len(pairs))))), strict=True)
    return [
        (np.concatenate([rows for rows, _ in x]), np.concatenate([sums for _, sums in x])) for x in pieces
    ]


def discounted_within(
    sketches: np.ndarray,
    query: np.ndarray,
    gap_at: np.ndarray,
    codes: np.ndarray,
    factors: Any,
    limit: float,
    mask: np.ndarray | None,
) -> list[np.ndarray]:
    """The rising rows that may have gap_at[distance] × `factors` in the limit, their distances and PQ sums.

    Only the two bytes that matter most decide. The others are taken at their best, so no row is missed.
    """
    products = np.exp(-factors.tables)
    best = (products.min(1) if factors.slope > 0 else products.max(1)).astype(float)
    first, *second = np.argsort(-np.ptp(products, axis=1))[:2].tolist()
    rest = np.float32(factors.slope * np.delete(best, [first, *second]).prod())
    pair = products[first] * rest, products[second[0]] if second else np.ones(256, np.float32)
    signs = tuple(query.view(np.uint64))
    bound = (first, (*second, first)[0]), pair, np.float32(factors.base), np.float32(limit * 1.001 + 1e-9)

    def scan(part: slice) -> tuple[np.ndarray, ...]:
        words = sketches[part].view(np.uint64).ravel()
        allowed = None if mask is None else mask[part]
        rows, *values = _discounted(words, codes[part], allowed, signs, gap_at, factors.tables, *bound)
        return rows + part.start, *values

    return list(map(np.concatenate, zip(*run_together(scan, _parts(len(sketches))), strict=True)))


def cosines_at(vectors: np.ndarray, rows: Any, query: np.ndarray) -> np.ndarray:
    """Of a shortlist, whose vectors lie far apart in memory."""
    parts = even_slices(len(rows), min(default_threads(), len(rows) // 1024))
    return np.concatenate(run_together(lambda part: _dot(vectors, rows[part], query), parts)).clip(-1, 1)


def _parts(count: int) -> list[slice]:
    return even_slices(count, min(default_threads(), count // SKETCHES_PER_THREAD))


@kernel
def _costs(words: np.ndarray, query: np.ndarray, costs: np.ndarray) -> None:
    """Of the first len(costs) sketches. Flat words and tuples let the compiler use vectors."""
    signs = query[0, 0], query[0, 1], query[0, 2], query[0, 3]
    ones = query[1, 0], query[1, 1], query[1, 2], query[1, 3]
    twos = query[2, 0], query[2, 1], query[2, 2], query[2, 3]
    fours = query[3, 0], query[3, 1], query[3, 2], query[3, 3]
    graded = np.uint64(0)
    for word in range(WORDS):
        graded |= ~ones[word] | twos[word] | fours[word]
    if not graded:
        for row in range(len(costs)):
            cost = 0
            for word in range(WORDS):
                cost += popcount(words[row * WORDS + word] ^ signs[word])
            costs[row] = cost
        return
    for row in range(len(costs)):
        cost = 0
        for word in range(WORDS):
            wrong = words[row * WORDS + word] ^ signs[word]
            cost += (
                popcount(wrong & ones[word])
                + 2 * popcount(wrong & twos[word])
                + 4 * popcount(wrong & fours[word])
            )
        costs[row] = cost


@kernel
def _discounted(
    words: np.ndarray,
    codes: np.ndarray,
    mask: np.ndarray | None,
    signs: tuple,
    gap_at: np.ndarray,
    tables: np.ndarray,
    bytes_: tuple,
    pair: tuple,
    base: float,
    limit: float,
) -> tuple:
    rows, count = np.empty(len(codes), np.int64), np.uint64(0)
    distances, sums = np.empty(len(codes), np.uint16), np.empty(len(codes), np.float32)
    first, second = np.uint64(bytes_[0]), np.uint64(bytes_[1])
    for row in range(len(codes)):
        prefetch(words, (row + 128) * WORDS)
        distance = np.uint64(0)
        for word in range(WORDS):  # Unlike `_costs`, it counts while the tables' values are on their way.
            distance += np.uint64(popcount(words[np.uint64(row * WORDS + word)] ^ signs[word]))
        least = gap_at[distance] * (base + pair[0][codes[row, first]] * pair[1][codes[row, second]])
        if mask is not None:  # A branch on the mask alone would often be mispredicted.
            least += np.float32(1e9) * np.float32(not mask[row])
        if least <= limit:
            total = np.float32(0)
            for byte in range(len(tables)):
                total += tables[byte, codes[row, byte]]
            rows[count], distances[count], sums[count] = row, distance, total
            count += np.uint64(1)
    return rows[:count], distances[:count], sums[:count]


@kernel(fastmath=True)
def _dot(vectors: np.ndarray, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
    sums, width = np.empty(len(rows), np.float32), len(query)
    for number, row in enumerate(rows):
        for offset in range(0, width, CACHE_LINE // 4):
            prefetch(vectors, rows[min(number + 4, len(rows) - 1)] * width + offset)
        total = np.float32(0)
        for place in range(width):
            total += vectors[row, place] * query[place]
        sums[number] = total
    return sums


@kernel(fastmath=True)
def _weigh(levels: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sums of these rows of (n, 128) bytes, whose low halves are the first 128 levels."""
    sums = np.empty(len(rows), np.float32)
    for number, row in enumerate(rows):
        for offset in range(0, BITS // 2, CACHE_LINE):
            prefetch(levels, rows[min(number + ROWS_AHEAD, len(rows) - 1)] * (BITS // 2) + offset)
        total = np.float32(0)
        for place in range(BITS // 2):
            low, high = np.int32(levels[row, place] & 15), np.int32(levels[row, place] >> 4)
            total += weights[place] * np.float32(low) + weights[place + BITS // 2] * np.float32(high)
        sums[number] = total
    return sums
