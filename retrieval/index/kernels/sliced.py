"""256-bit sketches, bit-sliced: a row holds one bit of 512 sketches, so one operation serves them all.

Costs are summed by carry-save adders (Harley and Seal), which need no population count. The vectors are
LLVM's portable ones, which it splits to fit any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import void
from numba.core import cgutils

from retrieval.common.compiling import kernel
from retrieval.index.kernels.bits import CACHE_LINE, aligned_bytes, emit_prefetch, intrinsic, popcount

BITS, WORDS = 256, 8
TILE = 64 * WORDS  # sketches
GROUP = 16  # rows that are added at once
DIGITS = 11  # of a cost, which is at most 7 for each bit
ROWS = BITS + 1  # The last is all zeros, and fills up a group.


def to_tiles(sketches: np.ndarray) -> np.ndarray:
    """(n, 32) uint8 as (tiles, ROWS, WORDS) uint64, padded with zeros."""
    count = -(-len(sketches) // TILE)
    tiles = aligned_bytes(count * ROWS * CACHE_LINE).view(np.uint64).reshape(count, ROWS, WORDS)
    _transpose(np.ascontiguousarray(sketches).view(np.uint64), tiles)
    return tiles


def programs_for(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query and each binary digit of its costs: the rows to add, and how many groups they fill.

    A row is listed as twice its number, plus one if the query has that bit set.
    """
    planes = np.unpackbits(queries.view(np.uint8), axis=2, bitorder="little")
    listed = np.where(planes[:, 1:], 2 * np.arange(BITS) + planes[:, :1], 2 * BITS)
    return np.sort(listed), -(-planes[:, 1:].sum(2, dtype=np.int64) // GROUP)


@kernel
def within(
    tiles: np.ndarray, programs: np.ndarray, groups: np.ndarray, limits: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Lists in `rows` the sketches that cost no more than each query's limit. Gives the counts."""
    counts, over = np.zeros(len(limits), np.int64), np.empty(WORDS, np.uint64)
    for tile in range(len(tiles)):
        for query in range(len(limits)):
            _exceeding(tiles[tile], programs[query], groups[query], 2**DIGITS - 1 - limits[query], over)
            for word in range(WORDS):
                passing = ~over[word]
                while passing:
                    lowest = passing & (~passing + np.uint64(1))
                    rows[query, counts[query]] = TILE * tile + 64 * word + popcount(lowest - np.uint64(1))
                    counts[query] += 1
                    passing ^= lowest
    return counts


@intrinsic
def _exceeding(_context: Any, tile: Any, program: Any, groups: Any, start: Any, over: Any) -> Any:
    """Sets the bits in `over` of the sketches whose cost, added to `start`, does not fit in DIGITS."""
    word = ir.IntType(64)
    vector = ir.VectorType(word, WORDS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, listed, lengths, result = (
            context.make_array(signature.args[x])(context, builder, values[x]).data for x in (0, 1, 2, 4)
        )
        rows = builder.bitcast(rows, vector.as_pointer())

        def filled(bit: Any) -> Any:
            value = builder.neg(builder.and_(bit, word(1)))
            first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WORDS)(None))

        def wrong(place: Any) -> Any:
            entry = builder.load(builder.gep(listed, [place]))
            address = builder.gep(rows, [builder.lshr(entry, word(1))])
            emit_prefetch(builder, address, range(ROWS * CACHE_LINE, ROWS * CACHE_LINE + 1))
            return builder.xor(builder.load(address, align=8), filled(entry))

        def carry_of(digit: int, first: Any, count: int) -> Any:
            """Adds `count` listed rows at this digit. Gives what is left over, `count` times as heavy."""
            if count == 1:
                return wrong(first)
            half = count // 2
            left, right = (carry_of(digit, builder.add(first, word(x)), half) for x in (0, half))
            slot = digits[digit + half.bit_length() - 1]
            either = builder.xor(held := builder.load(slot), left)
            builder.store(builder.xor(either, right), slot)
            return builder.or_(builder.and_(held, left), builder.and_(either, right))

        digits = [
            cgutils.alloca_once_value(builder, filled(builder.lshr(values[3], word(x))))
            for x in range(DIGITS + 1)
        ]
        for digit in range(3):
            with cgutils.for_range(builder, builder.load(builder.gep(lengths, [word(digit)]))) as loop:
                carry = carry_of(
                    digit, builder.add(builder.mul(loop.index, word(GROUP)), word(digit * BITS)), GROUP
                )
                for slot in digits[digit + GROUP.bit_length() - 1 :]:
                    builder.store(builder.xor(held := builder.load(slot), carry), slot)
                    carry = builder.and_(held, carry)
        builder.store(builder.load(digits[-1]), builder.bitcast(result, vector.as_pointer()), align=8)

    return void(tile, program, groups, start, over), generate


@kernel
def _transpose(sketches: np.ndarray, tiles: np.ndarray) -> None:
    """Each square of 64 sketches and 64 bits is turned over by swapping ever smaller corners."""
    square = np.empty(64, np.uint64)
    tiles[:, BITS] = 0
    for first in range(0, len(tiles) * TILE, 64):
        for word in range(BITS // 64):
            for row in range(64):
                square[row] = sketches[first + row, word] if first + row < len(sketches) else np.uint64(0)
            size, mask = 32, np.uint64(2**32 - 1)
            while size:
                for start in range(0, 64, 2 * size):
                    for row in range(start, start + size):
                        swapped = (square[row] >> np.uint64(size) ^ square[row + size]) & mask
                        square[row] ^= swapped << np.uint64(size)
                        square[row + size] ^= swapped
                size //= 2
                mask ^= mask << np.uint64(size)
            tiles[first // TILE, 64 * word : 64 * word + 64, first % TILE // 64] = square
