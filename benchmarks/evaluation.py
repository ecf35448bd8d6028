"""Every metric, beside the loop with one argsort a query that hashing papers use for mAP alone.

python benchmarks/evaluation.py [--queries 5000] [--items 100000]
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measuring import Contenders, duration, once, peak_bytes, print_header, print_row
from threadpoolctl import threadpool_limits

from retrieval.common.threads import default_threads
from retrieval.evaluation.metrics import score_hamming, score_similarity
from retrieval.models.encoding import Encoding
from retrieval.models.ranking import SharedLabelRanking
from retrieval.models.vectors import pack_codes

LOOP = "argsort loop"


def labelled_signs(count: int, bits: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes of -1 and 1 that follow their labels, with noise."""
    rng = np.random.default_rng(0)
    labels = (rng.random((count, classes)) < 1 / classes).astype(np.float32)
    labels[np.arange(count), rng.integers(0, classes, count)] = 1
    values = labels @ rng.normal(size=(classes, bits)) + rng.normal(0, 0.7, (count, bits))
    return np.sign(values).astype(np.float32), labels


def usual_map(
    scores_of: Callable[[int], np.ndarray], query_labels: np.ndarray, item_labels: np.ndarray
) -> float:
    def average_precision(query: int) -> float:
        relevant = item_labels @ query_labels[query] > 0
        ranks = np.flatnonzero(relevant[np.argsort(-scores_of(query))]) + 1
        return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))

    with threadpool_limits(1), ThreadPoolExecutor(default_threads()) as pool:
        return float(np.mean(list(pool.map(average_precision, range(len(query_labels))))))


def contenders(queries: int, items: int, bits: int = 64, classes: int = 21) -> Contenders:
    """Ranking by Hamming distance."""
    (asked, stored), labels = (np.split(x, [queries]) for x in labelled_signs(queries + items, bits, classes))
    yield "score_hamming", lambda: score_hamming(pack_codes(asked), pack_codes(stored), *labels).map
    yield LOOP, lambda: usual_map(lambda query: stored @ asked[query], *labels)


def by_default_ranking(queries: int, items: int, bits: int = 64, classes: int = 21) -> Contenders:
    """Real-valued queries against ranking codes, fitted to probabilities that follow the labels."""
    truth, rng = labelled_signs(queries + items, bits, classes)[1], np.random.default_rng(1)
    chances = 1 / (1 + np.exp(5 - 8 * truth + 2 * rng.standard_normal(truth.shape, np.float32)))
    ranking = SharedLabelRanking.fit(chances[-5000:], bits, seed=0)
    codes = np.concatenate([ranking.encode(part, part) for part in np.array_split(chances, 20)])
    nothing, labels = np.empty((*chances.shape, 0)), np.split(truth, [queries])
    asked = Encoding.dense(chances, nothing, chances, nothing, {}, codes)[:queries]

    def scorer(rows: slice) -> np.ndarray:
        return ranking.similarity(asked[rows], codes[queries:])

    yield "score_similarity", lambda: score_similarity(scorer, *labels).map
    yield LOOP, lambda: usual_map(lambda query: scorer(slice(query, query + 1))[0], *labels)


def by_dot_product(queries: int, items: int, bits: int = 64, classes: int = 21) -> Contenders:
    """Real vectors on both sides, so that hardly any scores tie."""
    vectors, truth = labelled_signs(queries + items, bits, classes)
    vectors += 0.3 * np.random.default_rng(1).standard_normal(vectors.shape, np.float32)
    (asked, stored), labels = (np.split(x, [queries]) for x in (vectors, truth))

    def ours() -> float:
        with threadpool_limits(1):
            return score_similarity(lambda rows: asked[rows] @ stored.T, *labels).map

    yield "score_similarity", ours
    yield LOOP, lambda: usual_map(lambda query: stored @ asked[query], *labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"queries": 5000, "items": 100_000, "bits": 64, "classes": 21}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = vars(parser.parse_args())
    print(
        "{queries:,} queries, {items:,} codes of {bits} bits,".format(**sizes), default_threads(), "threads"
    )
    print_header("Ranking", "Ours, every metric", "Argsort loop, mAP", "Ratio", "mAP of each", "Peak so far")
    rankings = {"Hamming": contenders, "default": by_default_ranking, "dot product": by_dot_product}
    for name, make in rankings.items():
        for _, call in make(2, 300):  # Kernels are compiled off the clock.
            once(call)
        (ours, our_map), (loop, loop_map) = (once(call) for _, call in make(**sizes))
        figures = f"{loop / ours:.1f}", f"{our_map:.4f}, {loop_map:.4f}", f"{peak_bytes() / 1e6:.0f} MB"
        print_row(name, duration(ours), duration(loop), *figures)


if __name__ == "__main__":
    main()
