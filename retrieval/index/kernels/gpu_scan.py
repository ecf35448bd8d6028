"""The exact Hamming top k in Triton: one pass over the codes, then a second over a few blocks of them.

A block that is ahead of another in (least distance, number) holds a code that is ahead of all the other's
in (distance, row). So the k nearest codes lie in the k best blocks. Nothing here waits for the device.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from retrieval.index.kernels import bits

TILE = 1024  # codes that a program reads
BLOCKS = (16, 64, 256, TILE)  # few sizes, because each is compiled when first used
QUERIES_PER_PROGRAM = tl.constexpr(32)  # they meet a tile while it is in cache
MOST_QUERIES = 2**15  # in a launch: a grid's second side is under 2¹⁶
SCRATCH_KEYS = 2**25  # held by the queries of one batch together
ROW_BITS = tl.constexpr(bits.ROW_BITS)


def nearest_rows(planes: Tensor, count: int, queries: Tensor, k: int) -> Tensor:
    """(queries, k) sorted hits among the first `count` codes, for 1 <= k <= count.

    `planes` is (words, a multiple of TILE) and `queries` is (queries, words), both contiguous int32.
    """
    # The two passes give count / block and k × block keys, whose sum is least when they are equal.
    block = min(BLOCKS, key=lambda size: count / size + k * size)
    blocks, words = math.ceil(count / block), len(planes)
    kept = min(k, blocks)
    narrow = (32 * words + 1) * blocks < 2**31  # such keys are selected in half the time
    codes, sizes, found = (planes, planes.stride(0), count), (words, block, TILE // block), []
    with torch.cuda.device_of(planes):
        for some in queries.split(min(MOST_QUERIES, max(1, SCRATCH_KEYS // (blocks + kept * block)))):
            keys = planes.new_empty((len(some), blocks), dtype=torch.int32 if narrow else torch.int64)
            grid = math.ceil(count / TILE), math.ceil(len(some) / QUERIES_PER_PROGRAM.value)
            _block_keys[grid](*codes, some, len(some), keys, blocks, *sizes)
            best = keys.topk(kept, largest=False, sorted=False).indices
            hits = best.new_empty((len(some), kept * block))
            _block_hits[math.ceil(kept * block / TILE), len(some)](*codes, some, best, kept, hits, *sizes)
            found.append(hits.topk(k, largest=False).values)
    return found[0] if len(found) == 1 else torch.cat(found)


@triton.jit
def popcount(words: tl.tensor) -> tl.tensor:
    """The set bits of each int32. LLVM makes one instruction of this, and the interpreter can run it."""
    x = words.to(tl.uint32, bitcast=True)
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    x = (x + (x >> 4)) & 0x0F0F0F0F
    return ((x * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _distances(
    planes: tl.tensor,
    stride: tl.int64,
    count: tl.int64,
    rows: tl.tensor,
    query: tl.tensor,
    WORDS: tl.constexpr,
) -> tl.tensor:
    """From one query to the codes in these int64 rows. Padding is further than any code."""
    total = tl.zeros(rows.shape, tl.int32)
    for word in range(WORDS):
        total += popcount(tl.load(planes + rows) ^ tl.load(query + word))
        planes += stride
    return tl.where(rows < count, total, 32 * WORDS + 1)


@triton.jit(do_not_specialize=["count", "query_count", "blocks"])
def _block_keys(
    planes: tl.tensor,
    stride: tl.int64,
    count: tl.int64,
    queries: tl.tensor,
    query_count: tl.int32,
    keys: tl.tensor,
    blocks: tl.int64,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    PER_TILE: tl.constexpr,
) -> None:
    """keys[query, block] sorts by the block's least distance, then by its number."""
    numbers = tl.program_id(0).to(tl.int64) * PER_TILE + tl.arange(0, PER_TILE)
    rows = numbers[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    first = tl.program_id(1).to(tl.int64) * QUERIES_PER_PROGRAM
    for query in range(first, tl.minimum(first + QUERIES_PER_PROGRAM, query_count)):
        least = tl.min(_distances(planes, stride, count, rows, queries + query * WORDS, WORDS), 1)
        tl.store(keys + query * blocks + numbers, least.to(tl.int64) * blocks + numbers, numbers < blocks)


@triton.jit(do_not_specialize=["count", "kept"])
def _block_hits(
    planes: tl.tensor,
    stride: tl.int64,
    count: tl.int64,
    queries: tl.tensor,
    best: tl.tensor,
    kept: tl.int64,
    hits: tl.tensor,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    PER_TILE: tl.constexpr,
) -> None:
    """hits[query] has a hit for every code of the `kept` blocks in best[query]."""
    query, lanes = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK)[None, :]
    places = (tl.program_id(0).to(tl.int64) * PER_TILE + tl.arange(0, PER_TILE))[:, None]
    rows = tl.load(best + query * kept + places, places < kept, 0) * BLOCK + lanes
    distances = _distances(planes, stride, count, rows, queries + query * WORDS, WORDS).to(tl.int64)
    tl.store(hits + (query * kept + places) * BLOCK + lanes, distances << ROW_BITS | rows, places < kept)
