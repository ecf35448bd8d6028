"""The SVM beside scikit-learn's, and the two LSH indexes beside exact search, on generated vectors.

python benchmarks/feedback_parts.py
"""

from collections.abc import Callable

import numpy as np
import torch
from feedback_scale import photographs
from measuring import median_seconds
from sklearn.svm import SVC

from retrieval.common.linalg import squared_distances
from retrieval.feedback.e2lsh import E2LSH
from retrieval.feedback.sign_hash import SignHash
from retrieval.feedback.svm.machine import KernelSVM

SAMPLES, ITEMS, QUERIES, NEIGHBOURS = 350, 50_000, 48, 100


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    return 1e3 * median_seconds(work, repeats, seconds=0)


def compare_svms(vectors: np.ndarray, truth: np.ndarray) -> None:
    rows = np.append(np.flatnonzero(truth)[: SAMPLES // 3], np.flatnonzero(~truth))[:SAMPLES]
    points, labels = vectors[rows].astype(np.float64), truth[rows]
    ours, theirs = KernelSVM(cost=10, gamma=1), SVC(C=10, gamma=1)
    exact = SVC(C=10, gamma=1, tol=1e-8).fit(points, labels).decision_function(vectors[:2000])
    error = np.abs(ours.fit(points, labels).decision_function(vectors[:2000]).numpy() - exact).max()
    cold, peer = (milliseconds(lambda svm=svm: svm.fit(points, labels), 21) for svm in (ours, theirs))
    before = ours.fit(points[:-5], labels[:-5]).coefficients

    def refit() -> None:
        ours.coefficients = before
        ours.fit(points, labels, warm_start=True)

    print(
        f"SVM on {SAMPLES} samples, kernel included: {cold:.1f} ms, {milliseconds(refit, 21):.1f} ms "
        f"warm after 5 more; scikit-learn {peer:.1f} ms; largest difference {error:.0e}"
    )


def compare_indexes(vectors: torch.Tensor) -> None:
    queries, items = vectors[:QUERIES], vectors[QUERIES:]
    exact = squared_distances(items, queries).topk(NEIGHBOURS, 0, largest=False).indices.T
    for name, index in {"E2LSH, K=20, L=30": E2LSH(items), "SignHash": SignHash(items)}.items():
        found = index.search(queries, NEIGHBOURS)
        recall = np.mean([np.isin(best, near.ids).mean() for best, near in zip(exact, found, strict=True)])
        measured = np.mean([len(rows) for rows in index.candidates(queries, NEIGHBOURS)]) / len(items)
        each = milliseconds(lambda index=index: index.search(queries, NEIGHBOURS), 1) / QUERIES
        print(
            f"{name}: recall {recall:.3f}, measures {measured:.1%} of {len(items):,}, {each:.2f} ms a query"
        )


if __name__ == "__main__":
    vectors, contents = photographs(ITEMS + QUERIES, "float32", seed=0)
    compare_svms(vectors, (contents == 20).any(1))
    compare_indexes(torch.from_numpy(vectors))
