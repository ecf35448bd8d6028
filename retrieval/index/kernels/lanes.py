"""Hamming distances to a block of codes at once, in vector registers.

A block is (words, LANES): word w of every code lies in one row, so that a lane sums its own code's distance
and nothing crosses lanes. The vectors are LLVM's portable ones, which it splits to fit any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from retrieval.index.kernels.bits import CACHE_LINE, aligned_bytes, as_words, emit_prefetch, intrinsic

LANES = 256
PREFETCH_AHEAD = 4096  # bytes


def lane_words(codes: np.ndarray) -> np.ndarray:
    """(n, bytes) codes as the narrowest words that can also hold a distance."""
    return as_words(codes, np.min_scalar_type(8 * codes.shape[1] + 1).itemsize)


def to_blocks(codes: np.ndarray) -> np.ndarray:
    """(n, bytes) codes as (blocks, words, LANES), zero-padded, starting on a cache line."""
    words = lane_words(np.pad(codes, ((0, -len(codes) % LANES), (0, 0))))
    rows = words.reshape(-1, LANES, words.shape[1]).transpose(0, 2, 1)
    blocks = aligned_bytes(words.nbytes).view(words.dtype).reshape(rows.shape)
    blocks[:] = rows
    return blocks


def from_blocks(blocks: np.ndarray, count: int, width: int) -> np.ndarray:
    """The (count, width) codes that `to_blocks` was given."""
    words = np.ascontiguousarray(blocks.transpose(0, 2, 1)).reshape(-1, blocks.shape[1])
    return words.view(np.uint8)[:count, :width]


@intrinsic
def any_closer(
    _context: Any, blocks: Any, block: Any, queries: Any, query: Any, limit: Any, distances: Any, marks: Any
) -> Any:
    """Whether any code of blocks[block] is closer to queries[query] than `limit`.

    If so, the (LANES,) `distances` are written, and the closer lanes' bits are set in (LANES / 64,) `marks`.
    """
    word = ir.IntType(blocks.dtype.bitwidth)
    vector, mask = ir.VectorType(word, LANES), ir.IntType(LANES)
    # Every second line is enough: the processor fetches its neighbour.
    ahead = range(PREFETCH_AHEAD, PREFETCH_AHEAD + LANES * word.width // 8, 2 * CACHE_LINE)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, values[position])

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        name = f"llvm.ctpop.v{LANES}i{word.width}"
        count_bits = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
        words = builder.extract_value(array(0).shape, 1)
        rows = builder.gep(
            builder.bitcast(array(0).data, vector.as_pointer()), [builder.mul(values[1], words)]
        )
        query_words = builder.gep(array(2).data, [builder.mul(values[3], words)])
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, words) as loop:
            address = builder.gep(rows, [loop.index])
            # The first query of a batch reads from memory, in an order that hardware prefetching misses.
            with builder.if_then(cgutils.is_null(builder, values[3])):
                emit_prefetch(builder, address, ahead)
            row = builder.load(address, align=1)
            differing = builder.xor(row, spread(builder.load(builder.gep(query_words, [loop.index]))))
            builder.store(builder.add(builder.load(total), builder.call(count_bits, [differing])), total)

        sums = builder.load(total)
        closer = builder.bitcast(
            builder.icmp_unsigned("<", sums, spread(builder.trunc(values[4], word))), mask
        )
        found = builder.icmp_unsigned("!=", closer, mask(0))
        with builder.if_then(found):
            builder.store(sums, builder.bitcast(array(5).data, vector.as_pointer()), align=1)
            builder.store(closer, builder.bitcast(array(6).data, mask.as_pointer()), align=1)
        return found

    return types.boolean(blocks, types.intp, queries, types.intp, types.intp, distances, marks), generate
