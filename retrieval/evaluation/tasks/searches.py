"""The searches task: every search of a collection, on images that the model has never seen."""

import time
from typing import Any

import numpy as np
from omegaconf import DictConfig

from retrieval.common.checks import whole_number
from retrieval.data.splits import Splits
from retrieval.evaluation.metrics import score_similarity
from retrieval.evaluation.report.page import print_table
from retrieval.evaluation.tasks.hashing import held_out, load_model, require_shared_label
from retrieval.search.clusters import Clusters
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher
from retrieval.search.ways import SEARCHES, offered

_COLUMNS = {
    "map": "mAP",
    "precision": "P@{k}",
    "ndcg": "NDCG@{k}",
    "labels_covered": "labels met",
    "answered": "answered",
    "milliseconds": "ms",
}


def compare_searches(cfg: DictConfig, splits: Splits) -> dict[str, Any]:
    k = whole_number("task.k", cfg.task.k, least=1)
    options = {
        "nearest_clusters": whole_number("task.clusters", cfg.task.clusters, 1),
        "reach": float(cfg.task.reach),
    }
    model = load_model(cfg)
    images, trained_on = held_out(splits.query, model.trained_on, model.name)
    require_shared_label(images.labels, images.labels.sum(0, keepdims=True) > 1)
    rows = model.encode(list(images.paths), cache=cfg.cache, progress=True, regions=True).searchable(
        model.thresholds
    )
    start = time.perf_counter()
    clusters = Clusters.fit(rows)
    clustering = time.perf_counter() - start
    searcher = Searcher(rows, model.category_bits, lambda: model.ranking, lambda: clusters)
    kinds = offered(model.category_bits)
    metrics: dict[str, Any] = {
        "source": model.name,
        "fingerprint": model.fingerprint,
        "images": len(rows),
        "trained_on_queries": trained_on,
        "k": k,
        "clustering_seconds": clustering,
        "searches": {by: score_search(searcher, images.labels, by, k, **options) for by in kinds},
    }
    print(f"{model.name}: {len(rows):,} unseen images, each against the others")
    table = {by: [figures[name] for name in _COLUMNS] for by, figures in metrics["searches"].items()}
    print_table(["Search", *(title.format(k=k) for title in _COLUMNS.values())], table)
    print(f"Drawing the clusters took {clustering:.2f} s.")
    return metrics


def score_search(searcher: Searcher, labels: np.ndarray, by: str, k: int, **options: Any) -> dict[str, float]:
    """Each image as a query against the others, by (n, classes) true labels.

    In mAP, what a search does not return comes last, in random order. The figures at k count it as a miss.
    """
    count, search = len(labels), SEARCHES[by].run
    firsts = np.full((count, min(k, count - 1)), -1)

    def scorer(queries: slice) -> np.ndarray:
        scores = np.zeros((queries.stop - queries.start, count), np.float32)
        for place, row in enumerate(range(count)[queries]):
            ranking = in_turn(search(searcher, Request(count, by, [searcher.encoding[[row]]], **options)))
            ranking = ranking[ranking != row]
            scores[place, ranking] = count - np.arange(len(ranking))
            firsts[row, : len(ranking[:k])] = ranking[:k]
        return scores

    scores = score_similarity(scorer, labels, labels, [k], left_out=np.arange(count))
    scored = np.flatnonzero(scores.relevant > 0)
    met = labels[scored, None] & labels[firsts[scored]] & (firsts[scored, :, None] >= 0)
    discounts = 1 / np.log2(np.arange(firsts.shape[1]) + 2)
    # The best image for any query is itself, or one as good, and it is left out.
    ideal = [np.sort(labels[:, labels[row]].sum(1))[::-1][1 : len(discounts) + 1] for row in scored]
    seconds = []
    for row in scored[:: max(1, len(scored) // 200)]:
        query, start = searcher.encoding[[row]], time.perf_counter()
        search(searcher, Request(k, by, [query], **options))
        seconds.append(time.perf_counter() - start)
    return {
        "map": scores.map,
        "precision": float(met.any(2).mean()),
        "ndcg": float(
            np.mean((2.0 ** met.sum(2) - 1) @ discounts / ((2.0 ** np.array(ideal) - 1) @ discounts))
        ),
        "labels_covered": float(np.mean(met.any(1).sum(1) / labels[scored].sum(1))),
        "answered": float(np.mean(firsts[scored, 0] >= 0)),
        "milliseconds": 1000 * float(np.median(seconds)),
    }


def in_turn(lists: list[Matches]) -> np.ndarray:
    """One ranking from the lists of a grouped search: the first of each, then the second, with no repeats."""
    if not lists:
        return np.empty(0, np.int64)
    turns = np.concatenate([np.arange(len(matches.rows)) for matches in lists])
    rows = np.concatenate([matches.rows for matches in lists])[np.argsort(turns, kind="stable")]
    return rows[np.sort(np.unique(rows, return_index=True)[1])]
