"""HammingIndex beside faiss, with the same threads in the same run. Every answer is checked against faiss's.

python benchmarks/hamming.py [--codes 1000000] [--threads N]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np

from retrieval import HammingIndex
from retrieval.search.threads import default_threads

BATCH = 256


def random_codes(count: int, bits: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, bits // 8), np.uint8)


def repeating_codes(count: int, bits: int) -> np.ndarray:
    """A stand-in for learned codes: noisy copies of 300 centres, with a long tail of popularity."""
    rng = np.random.default_rng(0)

    def draw(rows: np.ndarray, size: int, skew: float) -> np.ndarray:
        weights = rng.permutation(np.arange(1, len(rows) + 1) ** -skew)
        return rng.choice(rows, size, p=weights / weights.sum())

    centres = draw(rng.random((300, bits)) < 0.5, count // 6, skew=1.0)
    distinct = np.unique(np.packbits(centres ^ (rng.random(centres.shape) < 0.05), axis=1), axis=0)
    return draw(distinct, count, skew=0.7)


def median_ms(call: Callable[[], object], seconds: float = 0.15) -> float:
    """Of at least three calls, after a pause in which faiss's threads stop spinning."""
    time.sleep(0.02)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def compare(kind: str, drawn: np.ndarray, cases: list[tuple[int, int]], threads: int) -> None:
    queries, codes, bits = drawn[:BATCH], drawn[BATCH:], 8 * drawn.shape[1]
    ours, flat = HammingIndex(bits, threads=threads), faiss.IndexBinaryFlat(bits)
    ours.add(codes)
    flat.add(codes)
    for count, k in cases:
        search = partial(ours.search, queries[:count], k)
        np.testing.assert_array_equal(search()[0], flat.search(queries[:count], k)[0])
        own, modes = median_ms(search), []
        for use_heap in (True, False):
            flat.use_heap = use_heap
            modes.append(median_ms(partial(flat.search, queries[:count], k)))
        print(f"| {kind} | {bits} | {count} | {k} | {own:.2f} | {min(modes):.2f} | {min(modes) / own:.1f} |")


def report_multi_hash(drawn: np.ndarray, k: int = 100) -> None:
    """faiss's multi-index hash. With four tables and f flips it is exact up to distance 4f + 3."""
    queries, codes = drawn[:BATCH], drawn[BATCH:]
    exact, hashed = HammingIndex(64), faiss.IndexBinaryMultiHash(64, 4, 16)
    exact.add(codes)
    hashed.add(codes)
    print(f"\n{len(np.unique(codes.view(np.uint64))):,} of the repeating codes are distinct.")
    for flips in (0, 1):
        hashed.nflip = flips
        right = (hashed.search(queries, k)[0] == exact.search(queries, k)[0]).all(axis=1).mean()
        taken = median_ms(partial(hashed.search, queries, k))
        print(f"IndexBinaryMultiHash, {flips} flips, k={k}: {taken:.0f} ms, exact for {right:.0%} of queries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codes", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=default_threads())
    options = parser.parse_args()
    faiss.omp_set_num_threads(options.threads)
    count, every_k = options.codes + BATCH, [(BATCH, 10), (BATCH, 100), (BATCH, 1000), (1, 100)]

    print(
        f"{options.codes:,} codes, {options.threads} threads, faiss {faiss.__version__} in its better mode\n"
    )
    print(
        "| Codes | Bits | Queries | k | HammingIndex, ms | IndexBinaryFlat, ms | Ratio |\n" + "|---" * 7 + "|"
    )
    compare("random", random_codes(count, 64), every_k, options.threads)
    for bits in (16, 32, 128, 256):
        compare("random", random_codes(count, bits), [(BATCH, 100), (1, 100)], options.threads)
    repeating = repeating_codes(count, 64)
    compare("repeating", repeating, every_k, options.threads)
    report_multi_hash(repeating)


if __name__ == "__main__":
    main()
