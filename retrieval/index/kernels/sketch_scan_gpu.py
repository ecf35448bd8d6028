"""`sketch_scan.shortlists` in Triton."""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from retrieval.common.transfers import moved
from retrieval.index.kernels import sketch_scan
from retrieval.index.kernels.gpu_scan import popcount

BITS, WORDS = tl.constexpr(sketch_scan.BITS), tl.constexpr(sketch_scan.WORDS)
MARKED, WEIGHED = 512, 32  # items that a program takes
MOST_MARKS = 2**28  # bytes: one for each item and query of a batch


def shortlists(
    sketches: Tensor, levels: Tensor, queries: np.ndarray, limits: np.ndarray, weights: np.ndarray
) -> list[sketch_scan.Shortlist]:
    count, found = len(levels), []
    batch = max(1, MOST_MARKS // count)
    for start in range(0, len(queries), batch):
        words, some_limits, some_weights = (
            moved(x[start : start + batch], sketches.device)
            for x in (queries.view(np.int64), limits, weights)
        )
        with torch.cuda.device_of(sketches):
            marks = sketches.new_empty(len(words) * count, dtype=torch.bool)
            _mark[(math.ceil(count / MARKED),)](
                sketches.view(torch.int64), count, words, some_limits, len(words), marks, MARKED
            )
            places = marks.nonzero()[:, 0]
            sums = some_weights.new_empty(len(places))
            grid = (math.ceil(len(places) / WEIGHED),)
            _weigh[grid](levels, count, some_weights, places, len(places), sums, WEIGHED)
        numbers, rows = np.divmod(places.cpu().numpy(), count)
        starts = numbers.searchsorted(np.arange(1, len(words)))
        found += list(zip(np.split(rows, starts), np.split(sums.cpu().numpy(), starts), strict=True))
    return found


@triton.jit(do_not_specialize=["count", "query_count"])
def _mark(
    sketches: tl.tensor,
    count: tl.int64,
    queries: tl.tensor,
    limits: tl.tensor,
    query_count: tl.int32,
    marks: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """marks[query, row] says whether the code costs no more than the query's limit."""
    rows = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    for query in range(query_count):
        costs = tl.zeros([ITEMS], tl.int32)
        for word in tl.static_range(WORDS):
            planes = queries + query * 4 * WORDS + word
            wrong = tl.load(sketches + rows * WORDS + word, rows < count, 0) ^ tl.load(planes)
            for plane in tl.static_range(3):
                weighed = wrong & tl.load(planes + (1 + plane) * WORDS)
                costs += (popcount(weighed.to(tl.int32)) + popcount((weighed >> 32).to(tl.int32))) << plane
        tl.store(marks + query * count + rows, costs <= tl.load(limits + query), rows < count)


@triton.jit(do_not_specialize=["count", "place_count"])
def _weigh(
    levels: tl.tensor,
    count: tl.int64,
    weights: tl.tensor,
    places: tl.tensor,
    place_count: tl.int64,
    sums: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """For each place, query × count + row, the sum of that row's levels times that query's weights."""
    numbers = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    place = tl.load(places + numbers, numbers < place_count, 0)[:, None]
    columns = tl.arange(0, BITS // 2)[None, :]
    pairs = tl.load(levels + place % count * (BITS // 2) + columns).to(tl.int32)
    halves = weights + place // count * BITS + columns
    products = tl.load(halves) * (pairs & 15) + tl.load(halves + BITS // 2) * (pairs >> 4)
    tl.store(sums + numbers, tl.sum(products, 1), numbers < place_count)
