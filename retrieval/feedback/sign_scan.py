"""Scans of 256-bit codes, and of the 4-bit levels that refine them, on the CPU.

A tile holds 64 codes as (8, 4, 8) uint64: eight codes at a time, word by word. So a scan reads
straight through memory and vectorises across codes.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils
from torch import Tensor

from retrieval.common.compiling import kernel
from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.bits import CACHE_LINE, aligned_bytes, emit_prefetch, intrinsic, popcount

BITS, WORDS, TILE, LANES = 256, 4, 64, 8
TILES_PER_THREAD = 2**14  # a shorter scan ends before a second thread has started
ROWS_AHEAD = 16  # of a shortlist, whose levels are on their way from memory

Shortlist = tuple[np.ndarray, np.ndarray]


def empty_tiles(count: int, device: torch.device) -> Tensor:
    tiles = _unset(-(-count // TILE) * TILE * BITS // 8, device).view(torch.int64).zero_()
    return tiles.view(-1, TILE // LANES, WORDS, LANES)


def empty_levels(count: int, device: torch.device) -> Tensor:
    return _unset(count * BITS // 2, device).view(count, BITS // 2)


def _unset(size: int, device: torch.device) -> Tensor:
    if device.type == "cpu" and size:
        return torch.from_numpy(aligned_bytes(size))
    return torch.empty(size, dtype=torch.uint8, device=device)


def places_of(rows: Tensor) -> tuple:
    """The index that picks the (len(rows), 4) words of these codes out of tiles."""
    return rows // TILE, rows % TILE // LANES, slice(None), rows % LANES


def pack_signs(levels: Tensor) -> Tensor:
    """(n, 256) uint8 levels as (n, 4) int64 words, with a bit set for each level of 8 or more."""
    # The product gathers one bit from each of eight bytes into the top byte.
    eights = (levels.view(torch.int64) >> 3 & 0x0101010101010101) * 0x0102040810204080
    return (eights >> 56).byte().view(torch.int64)


def pack_queries(weights: np.ndarray, graded: int) -> np.ndarray:
    """(q, 4, 4): the signs of (q, 256) weights, then three planes of bits for their sizes.

    A wrong sign costs its weight's size in the first `graded` queries. In the rest it costs 1,
    which is the Hamming distance and three times as quick.
    """
    sizes = np.abs(weights)
    steps = 0.4 * np.sqrt(np.square(sizes).mean(1, keepdims=True)) + 1e-30
    levels = np.rint(sizes / steps).clip(max=7).astype(np.uint8)
    levels[graded:] = 1
    planes = np.stack([weights > 0, levels & 1 > 0, levels & 2 > 0, levels & 4 > 0], 1)
    return np.packbits(planes, axis=2, bitorder="little").view(np.uint64)


def shortlists(
    tiles: Tensor, levels: Tensor, queries: np.ndarray, limits: np.ndarray, weights: np.ndarray
) -> list[Shortlist]:
    """For each query, the rising rows whose codes cost no more than its limit, and their weighted levels."""
    words, pairs = tiles.numpy().view(np.uint64), levels.numpy()

    def scan(part: slice) -> list[Shortlist]:
        masks = np.empty((len(queries), part.stop - part.start), np.int64)
        _mark(words[part], queries, limits, masks)
        found = [_marked_rows(mask) + part.start * TILE for mask in masks]
        found = [rows[: rows.searchsorted(len(pairs))] for rows in found]
        return [(rows, _weigh(pairs, rows, x)) for rows, x in zip(found, weights, strict=True)]

    parts = run_together(
        scan, even_slices(len(words), min(default_threads(), len(words) // TILES_PER_THREAD))
    )
    return [
        (np.concatenate([rows for rows, _ in pieces]), np.concatenate([sums for _, sums in pieces]))
        for pieces in zip(*parts, strict=True)
    ]


def _tile_test(planes: int) -> Any:
    """(tiles, tile, queries, query, limit) -> a bit for each code within the limit.

    With no planes, a wrong sign costs 1. Written as LLVM vectors, which suit any processor,
    because the plain loop is not vectorised.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, lanes = ir.IntType(64), ir.VectorType(ir.IntType(64), LANES)
        count_bits = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lanes, [lanes]), f"llvm.ctpop.v{LANES}i64"
        )

        def start_of(position: int, size: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            return builder.gep(array.data, [builder.mul(arguments[position + 1], word(size))])

        tile, query = start_of(0, WORDS * TILE), start_of(2, 4 * WORDS)

        def spread(value: Any) -> Any:
            first = builder.insert_element(lanes(None), value, word(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        def query_word(row: int, column: int) -> Any:
            return spread(builder.load(builder.gep(query, [word(row * WORDS + column)])))

        mask = word(0)
        for start in range(0, TILE, LANES):
            wrong = []
            for column in range(WORDS):
                address = builder.bitcast(
                    builder.gep(tile, [word(start * WORDS + column * LANES)]), lanes.as_pointer()
                )
                wrong.append(builder.xor(builder.load(address, align=8), query_word(0, column)))
            cost = lanes(None)
            for plane in range(planes, 0, -1) or [0]:
                cost = builder.add(cost, cost)
                for column, bits in enumerate(wrong):
                    weighed = builder.and_(bits, query_word(plane, column)) if plane else bits
                    cost = builder.add(cost, builder.call(count_bits, [weighed]))
            within = builder.bitcast(builder.icmp_signed("<=", cost, spread(arguments[4])), ir.IntType(LANES))
            mask = builder.or_(mask, builder.shl(builder.zext(within, word), word(start)))
        return mask

    return intrinsic(
        lambda _, tiles, tile, queries, query, limit: (int64(tiles, int64, queries, int64, int64), generate)
    )


_graded_test, _hamming_test = _tile_test(3), _tile_test(0)


@kernel
def limits_for(tiles: np.ndarray, count: int, queries: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each query, the least cost within which lie `places` of these `count` codes."""
    limits = np.empty(len(queries), np.int64)
    for number, query in enumerate(queries):
        tally = np.zeros(7 * BITS + 1, np.int64)
        for row in range(count):
            cost = 0
            for word in range(WORDS):
                wrong = tiles[row // TILE, row % TILE // LANES, word, row % LANES] ^ query[0, word]
                for plane in range(3):
                    cost += popcount(wrong & query[1 + plane, word]) << plane
            tally[cost] += 1
        limits[number] = np.searchsorted(tally.cumsum(), places[number])
    return limits


@kernel
def _mark(tiles: np.ndarray, queries: np.ndarray, limits: np.ndarray, masks: np.ndarray) -> None:
    graded = np.array([query[2:].any() or (~query[1]).any() for query in queries])
    for tile in range(len(tiles)):
        for number in range(len(queries)):
            if graded[number]:
                masks[number, tile] = _graded_test(tiles, tile, queries, number, limits[number])
            else:
                masks[number, tile] = _hamming_test(tiles, tile, queries, number, limits[number])


@kernel
def _marked_rows(masks: np.ndarray) -> np.ndarray:
    count = 0
    for mask in masks:
        count += popcount(mask)
    rows, count = np.empty(count, np.int64), 0
    for tile, mask in enumerate(masks):
        while mask:
            rows[count] = tile * TILE + popcount(~mask & (mask - 1))
            count += 1
            mask &= mask - 1
    return rows


@intrinsic
def _prefetch_levels(_context: Any, levels: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = context.make_array(levels)(context, builder, arguments[0]).data
        offset = builder.mul(arguments[1], arguments[1].type(BITS // 2))
        emit_prefetch(builder, builder.gep(start, [offset]), range(0, BITS // 2, CACHE_LINE))

    return void(levels, int64), generate


@kernel(fastmath=True)
def _weigh(levels: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sums of these rows of (n, 128) bytes, whose low halves are the first 128 levels."""
    sums = np.empty(len(rows), np.float32)
    for number, row in enumerate(rows):
        _prefetch_levels(levels, rows[min(number + ROWS_AHEAD, len(rows) - 1)])
        total = np.float32(0)
        for place in range(BITS // 2):
            low, high = np.int32(levels[row, place] & 15), np.int32(levels[row, place] >> 4)
            total += weights[place] * np.float32(low) + weights[place + BITS // 2] * np.float32(high)
        sums[number] = total
    return sums
