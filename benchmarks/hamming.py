"""HammingIndex beside its peers in the same run. Every answer is checked against a peer's.

python benchmarks/hamming.py [--codes 1000000] [--threads N]
python benchmarks/hamming.py --device cuda --codes 100000000
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from measuring import Contenders, duration, median_seconds, once, print_header, print_row

from retrieval import HammingIndex, InputError
from retrieval.common.threads import default_threads

BATCH, TOP = 256, 100
TITLES = "Codes", "Bits", "Queries", "k", "HammingIndex", "Best peer", "Which", "Ratio"
Search = Callable[[np.ndarray, int], np.ndarray]  # queries and k give distances


def random_codes(count: int, bits: int) -> np.ndarray:
    words = np.random.default_rng(0).bit_generator.random_raw(-(-count * bits // 64))
    return words.view(np.uint8)[: count * bits // 8].reshape(count, -1)


def repeating_codes(count: int, bits: int) -> np.ndarray:
    """A stand-in for learned codes: noisy copies of 300 centres, with a long tail of popularity."""
    rng = np.random.default_rng(0)

    def draw(rows: np.ndarray, size: int, skew: float) -> np.ndarray:
        weights = rng.permutation(np.arange(1, len(rows) + 1) ** -skew)
        return rng.choice(rows, size, p=weights / weights.sum())

    centres = draw(rng.random((300, bits)) < 0.5, count // 6, skew=1.0)
    distinct = np.unique(np.packbits(centres ^ (rng.random(centres.shape) < 0.05), axis=1), axis=0)
    return draw(distinct, count, skew=0.7)


def indexed(codes: np.ndarray, **options: object) -> Search:
    index = HammingIndex(8 * codes.shape[1], **options)
    index.add(codes)
    return lambda queries, k: index.search(queries, k)[0]


def faiss_flat(codes: np.ndarray, use_heap: bool) -> Search:
    import faiss

    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.use_heap = use_heap
    index.add(codes)
    return lambda queries, k: index.search(queries, k)[0]


def plain_torch(codes: np.ndarray, device: str) -> Search:
    """Bits counted by shifts and masks on 64-bit words, then one topk."""
    import torch

    planes = torch.from_numpy(codes.view(np.int64)).to(device).T.contiguous()

    def popcount(x: torch.Tensor) -> torch.Tensor:
        x -= (x >> 1).bitwise_and_(0x5555555555555555)
        x = (x >> 2).bitwise_and_(0x3333333333333333).add_(x.bitwise_and_(0x3333333333333333))
        x.add_(x >> 4).bitwise_and_(0x0F0F0F0F0F0F0F0F)
        return x.mul_(0x0101010101010101).bitwise_right_shift_(56).short()

    def search(queries: np.ndarray, k: int) -> np.ndarray:
        found = []
        for some in torch.from_numpy(queries.view(np.int64)).to(device).split(max(1, 2**27 // len(codes))):
            distances = sum(popcount(x[:, None] ^ plane) for x, plane in zip(some.T, planes, strict=True))
            found.append(distances.topk(k, largest=False).values)
        return torch.cat(found).cpu().numpy()

    return search


def searches(
    codes: np.ndarray, device: str, threads: int | None = None
) -> Iterator[tuple[str, Search | str]]:
    """Ours, then each peer or the reason why it cannot run."""
    yield "HammingIndex", indexed(codes, device=device, threads=threads)
    if device != "cpu":
        yield "torch", plain_torch(codes, device)
        try:
            on_gpu: Search | str = indexed(codes, device=device, backend="faiss")
        except InputError:
            on_gpu = "faiss-gpu is not installed"
        yield "faiss GpuIndexBinaryFlat", on_gpu
    elif not find_spec("faiss"):
        yield "faiss IndexBinaryFlat", "faiss is not installed"
    else:
        yield "faiss IndexBinaryFlat, heap", faiss_flat(codes, use_heap=True)
        yield "faiss IndexBinaryFlat, counting", faiss_flat(codes, use_heap=False)


def contenders(codes: int, queries: int, device: str) -> Contenders:
    """The top 100 of random 64-bit codes."""
    drawn = random_codes(queries + codes, 64)
    for name, search in searches(drawn[queries:], device):
        yield name, search if isinstance(search, str) else partial(search, drawn[:queries], TOP)


def reading_seconds(size: int, device: str) -> float:
    """The limit for one query: to read this many bytes of the device's memory once."""
    import torch

    return median_seconds(torch.ones(size // 4, device=device).sum, repeats=20)


def compare(
    kind: str, drawn: np.ndarray, cases: list[tuple[int, int]], threads: int, device: str = "cpu"
) -> list[float]:
    """Print a row for each number of queries and k, and return our times."""
    queries, codes, times = drawn[:BATCH], drawn[BATCH:], []
    (_, ours), *peers = (each for each in searches(codes, device, threads) if callable(each[1]))
    for count, k in cases:
        found, theirs = ours(queries[:count], k), {}
        times.append(median_seconds(partial(ours, queries[:count], k)))
        for name, peer in peers:
            first, distances = once(peer, queries[:count], k)
            np.testing.assert_array_equal(found, distances)
            theirs[name] = first if first > 2 else median_seconds(partial(peer, queries[:count], k))
        best = min(theirs, key=theirs.get)
        ratio = f"{theirs[best] / times[-1]:.1f}"
        print_row(
            kind, 8 * codes.shape[1], count, k, duration(times[-1]), duration(theirs[best]), best, ratio
        )
    return times


def report_multi_hash(drawn: np.ndarray) -> None:
    """faiss's multi-index hash. With four tables and f flips it is exact up to distance 4f + 3."""
    import faiss

    queries, codes = drawn[:BATCH], drawn[BATCH:]
    exact, hashed = indexed(codes)(queries, TOP), faiss.IndexBinaryMultiHash(64, 4, 16)
    hashed.add(codes)
    print(f"\n{len(np.unique(codes.view(np.uint64))):,} of the repeating codes are distinct.")
    for flips in (0, 1):
        hashed.nflip = flips
        right = (hashed.search(queries, TOP)[0] == exact).all(axis=1).mean()
        taken = duration(median_seconds(partial(hashed.search, queries, TOP)))
        print(f"IndexBinaryMultiHash, {flips} flips, k={TOP}: {taken}, exact for {right:.0%} of queries")


def report_cpu(count: int, threads: int) -> None:
    import faiss

    faiss.omp_set_num_threads(threads)
    every_k = [(BATCH, 10), (BATCH, TOP), (BATCH, 1000), (1, TOP)]
    compare("random", random_codes(BATCH + count, 64), every_k, threads)
    for bits in (16, 32, 128, 256):
        compare("random", random_codes(BATCH + count, bits), [(BATCH, TOP), (1, TOP)], threads)
    repeating = repeating_codes(BATCH + count, 64)
    compare("repeating", repeating, every_k, threads)
    report_multi_hash(repeating)
    print(f"Reading the 256-bit codes once takes {duration(reading_seconds(32 * count, 'cpu'))}.")


def report_gpu(count: int, device: str) -> None:
    cases = [(1, TOP), (1, 1000), (BATCH, TOP)]
    one_query = compare("random", random_codes(BATCH + count, 64), cases, 1, device)[0]
    compare("random", random_codes(BATCH + count, 256), cases[:1], 1, device)
    print(
        f"\nTop {TOP} of {count:,} 64-bit codes, one query: {duration(one_query)} (the aim at 100 million "
        f"on an H100: under 1 ms). Reading them once takes {duration(reading_seconds(8 * count, device))}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codes", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    print(f"{options.codes:,} codes on {f'{options.threads} threads' if on_cpu else options.device}")
    print_header(*TITLES)
    if on_cpu:
        report_cpu(options.codes, options.threads)
    else:
        report_gpu(options.codes, options.device)


if __name__ == "__main__":
    main()
