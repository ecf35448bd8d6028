"""Every Hamming metric, beside the loop with one argsort a query that hashing papers use for mAP alone.

python benchmarks/evaluation.py [--queries 5000] [--items 100000]
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from retrieval.evaluation.metrics import score_hamming, score_similarity
from retrieval.models.encoding import pack_codes
from retrieval.search.threads import default_threads


def labelled_signs(count: int, bits: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes of -1 and 1 that follow their labels, with noise."""
    rng = np.random.default_rng(0)
    labels = (rng.random((count, classes)) < 1 / classes).astype(np.float32)
    labels[np.arange(count), rng.integers(0, classes, count)] = 1
    values = labels @ rng.normal(size=(classes, bits)) + rng.normal(0, 0.7, (count, bits))
    return np.sign(values).astype(np.float32), labels


def usual_map(
    queries: np.ndarray, items: np.ndarray, query_labels: np.ndarray, item_labels: np.ndarray, threads: int
) -> float:
    def average_precision(query: int) -> float:
        relevant = item_labels @ query_labels[query] > 0
        ranks = np.flatnonzero(relevant[np.argsort(-(items @ queries[query]))]) + 1
        return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return float(np.mean(list(pool.map(average_precision, range(len(queries))))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"queries": 5000, "items": 100_000, "bits": 64, "classes": 21}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, threads = parser.parse_args(), default_threads()
    drawn = labelled_signs(options.queries + options.items, options.bits, options.classes)
    (queries, items), labels = (np.split(array, [options.queries]) for array in drawn)

    def by_codes(count: int) -> float:
        return score_hamming(pack_codes(queries[:count]), pack_codes(items), labels[0][:count], labels[1]).map

    def by_scores(count: int) -> float:
        with threadpool_limits(1):
            return score_similarity(lambda rows: queries[rows] @ items.T, labels[0][:count], labels[1]).map

    def by_loop(count: int) -> float:
        return usual_map(queries[:count], items, *labels, threads)

    print(f"{options.queries:,} queries, {options.items:,} codes of {options.bits} bits, {threads} threads")
    for name, run in {
        "score_hamming": by_codes,
        "score_similarity": by_scores,
        "argsort loop": by_loop,
    }.items():
        run(2)
        start = time.perf_counter()
        result = run(options.queries)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"{name:18} {seconds:6.2f} s   mAP {result:.4f}   process peak so far {peak:.0f} MB")


if __name__ == "__main__":
    main()
