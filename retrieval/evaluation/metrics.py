"""Ranking metrics for Hamming codes and for real-valued scores. No torch.

An item is relevant to a query if they share a label. Every figure is its exact expectation over the orders
of tied items, so the order of the database cannot move it. Queries with no relevant item have no AP; they
are counted, and left out of every mean.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.errors import InputError
from retrieval.evaluation.kernels import entries_of, measure_hamming, measure_sorted, order_keys
from retrieval.evaluation.ties import MEASURES, rank_tables
from retrieval.index.kernels.bits import as_words

CUTOFFS = (10, 100, 1000, 5000)
CURVE_POINTS = 64
RADII = 3  # Papers print radius 2.
JOBS_PER_THREAD = 4  # in each block, so that a thread that comes late still gets its part
BLOCK_SCORES = 2**22  # asked for at once, whatever the number of queries

Scorer = Callable[[slice], np.ndarray]
"""From a slice of the queries to their (queries, items) scores; higher is closer."""


@dataclass(frozen=True)
class Scores:
    """Each query's metrics. The rows of queries with no relevant item are NaN."""

    items: int  # ranked for each query
    cutoffs: np.ndarray  # (cutoffs,) ascending; the last is the whole ranking
    curve_ranks: np.ndarray  # (points,)
    relevant: np.ndarray  # (queries,) counts
    measures: np.ndarray  # (queries, cutoffs, MEASURES)
    curves: np.ndarray  # (queries, points): relevant items expected within each of curve_ranks
    near: np.ndarray  # (queries, RADII or 0, 2): the items, and the relevant ones, at each Hamming distance

    @staticmethod
    def concatenate(parts: Sequence["Scores"]) -> "Scores":
        """Of successive runs of queries against the same items."""
        names = "relevant", "measures", "curves", "near"
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in names
        }
        return replace(parts[0], **joined)

    def each(self, measure: str = "map_over_relevant", k: int | None = None) -> np.ndarray:
        """(queries,) one of MEASURES, over the whole ranking or at one of the cut-offs asked for."""
        position = -1 if k is None or k >= self.items else self.cutoffs.tolist().index(k)
        return self.measures[:, position, MEASURES.index(measure)]

    def mean(self, measure: str = "map_over_relevant", k: int | None = None) -> float:
        """The mean of `each` over the queries that have a relevant item; NaN if none has."""
        values = self.each(measure, k)[self.relevant > 0]
        return float(values.mean()) if len(values) else float("nan")

    @property
    def map(self) -> float:
        """Mean average precision over the whole ranking, where the three denominators agree."""
        return self.mean()

    @property
    def ndcg(self) -> float:
        return self.mean("ndcg")

    def within(self, radius: int) -> dict[str, float]:
        """Precision and recall within a Hamming radius. A query with nothing that near counts as 0."""
        scored = self.relevant > 0
        found, hits = self.near[scored, : radius + 1].sum(1).T
        return {
            "precision": float((hits / found.clip(1)).mean()),
            "recall": float((hits / self.relevant[scored]).mean()),
        }

    def summary(self) -> dict[str, Any]:
        """The means, ready for JSON. With no query to average over, they are None."""
        scored = self.relevant > 0
        counts = {"queries": int(scored.sum()), "queries_without_relevant": int((~scored).sum())}
        if not scored.any():
            return {"map": None, "weighted_map": None, "ndcg": None, **counts, "at": {}, "curve": None}
        curves = self.curves[scored]
        return {
            "map": self.map,
            "weighted_map": self.mean("weighted_map"),
            "ndcg": self.ndcg,
            **counts,
            "at": {str(k): {name: self.mean(name, k) for name in MEASURES} for k in self.cutoffs[:-1]},
            **({"radius": {str(r): self.within(r) for r in range(RADII)}} if self.near.size else {}),
            "curve": {
                "ranks": self.curve_ranks.tolist(),
                "precision": (curves.mean(axis=0) / self.curve_ranks).round(6).tolist(),
                "recall": (curves / self.relevant[scored, None]).mean(axis=0).round(6).tolist(),
            },
        }


def score_hamming(
    query_codes: np.ndarray,
    item_codes: np.ndarray,
    query_labels: np.ndarray,
    item_labels: np.ndarray,
    cutoffs: Sequence[int] = CUTOFFS,
    left_out: np.ndarray | None = None,
    threads: int | None = None,
) -> Scores:
    """Score the ranking of packed (n, bytes) codes by Hamming distance, against (n, classes) labels.

    `left_out` names for each query one item that is not ranked (itself), or -1.

    >>> codes = np.array([[0b000], [0b001], [0b011]], np.uint8)
    >>> round(score_hamming(codes[:1], codes, np.array([[1]]), np.array([[1], [0], [1]])).map, 4)
    0.8333
    """
    for codes, labels in ((query_codes, query_labels), (item_codes, item_labels)):
        if codes.dtype != np.uint8 or codes.shape != (len(labels), query_codes.shape[-1]):
            raise InputError(
                f"Codes must be packed uint8, of one length, with a row for each of the {len(labels)} rows "
                f"of labels; got {codes.dtype} of shape {codes.shape}."
            )
    scoring = _Scoring(query_labels, item_labels, cutoffs, left_out, RADII)
    queries, items = as_words(query_codes), np.ascontiguousarray(as_words(item_codes).T)
    run_together(
        lambda rows: measure_hamming(
            queries[rows], items, *scoring.arguments(rows), scoring.scores.near[rows]
        ),
        even_slices(len(queries), threads or default_threads()),
    )
    return scoring.scores


def score_similarity(
    scorer: Scorer,
    query_labels: np.ndarray,
    item_labels: np.ndarray,
    cutoffs: Sequence[int] = CUTOFFS,
    left_out: np.ndarray | None = None,
    threads: int | None = None,
) -> Scores:
    """Score any real-valued ranking, a block of queries at a time. Equal scores are ties.

    The calling thread scores the next block while the others rank the last, and then joins them.
    """
    scoring = _Scoring(query_labels, item_labels, cutoffs, left_out)
    queries, items = len(query_labels), len(item_labels)
    if not items:
        return scoring.scores

    def scores_from(start: int) -> np.ndarray:
        stop = min(start + step, queries)
        block = np.asarray(scorer(slice(start, stop))) if start < stop else np.empty((0, items))
        if block.shape != (stop - start, items):
            raise InputError(f"The scorer gave shape {block.shape}, not {(stop - start, items)}.")
        if np.isnan(block).any():
            raise InputError("The scorer gave NaN, which has no rank.")
        return block

    def work(block: np.ndarray, start: int, parts: Iterator[slice], thread: int) -> Any:
        following = None if thread else scores_from(start + len(block))
        for part in parts:
            labels, item_labels, *rest = scoring.arguments(slice(start + part.start, start + part.stop))
            entries = entries_of(order_keys(block[part]), labels, item_labels, rest[0])
            entries.sort()
            measure_sorted(entries, labels, *rest)
        return following

    step, threads = max(1, BLOCK_SCORES // items), threads or default_threads()
    block = scores_from(0)
    for start in range(0, queries, step):
        parts = iter(even_slices(len(block), JOBS_PER_THREAD * threads))
        block = run_together(partial(work, block, start, parts), range(threads))[0]
    return scoring.scores


def checked_cutoffs(cutoffs: Sequence[int]) -> list[int]:
    if not all(isinstance(k, int | np.integer) and k > 0 for k in cutoffs):
        raise InputError(f"Cut-offs must be whole numbers above 0, not {list(cutoffs)}.")
    return sorted(set(cutoffs))


class _Scoring:
    """The labels, tables and outputs that both kernels take."""

    def __init__(
        self,
        query_labels: np.ndarray,
        item_labels: np.ndarray,
        cutoffs: Sequence[int],
        left_out: np.ndarray | None,
        radii: int = 0,
    ) -> None:
        if query_labels.ndim != 2 or query_labels.shape[1:] != item_labels.shape[1:]:
            raise InputError(
                "Labels must be (n, classes) with the same classes on both sides, not "
                f"{query_labels.shape} for the queries and {item_labels.shape} for the items."
            )
        queries, items = len(query_labels), len(item_labels)
        self.left_out = np.full(queries, -1) if left_out is None else np.array(left_out, np.int64)
        if self.left_out.shape != (queries,) or (self.left_out >= items).any():
            raise InputError(
                f"left_out must give each of the {queries} queries an item below {items}, or -1."
            )
        self.query_labels = as_words(np.packbits(query_labels > 0, axis=1))
        self.item_labels = np.ascontiguousarray(as_words(np.packbits(item_labels > 0, axis=1)).T)
        self.tables = rank_tables(items)

        ranked = items - int(queries > 0 and (self.left_out >= 0).all())
        ends = np.array([*(k for k in checked_cutoffs(cutoffs) if k < ranked), ranked], np.int64)
        spread = np.linspace(1, max(ranked, 1) ** 0.25, CURVE_POINTS) ** 4
        ranks = np.unique(spread.round().astype(np.int64))
        self.scores = Scores(
            ranked,
            ends,
            ranks,
            relevant=np.zeros(queries, np.int64),
            measures=np.full((queries, len(ends), len(MEASURES)), np.nan),
            curves=np.full((queries, len(ranks)), np.nan),
            near=np.zeros((queries, radii, 2)),
        )

    def arguments(self, rows: slice) -> tuple[Any, ...]:
        scores = self.scores
        inputs = (self.query_labels[rows], self.item_labels, self.left_out[rows])
        outputs = (scores.relevant[rows], scores.measures[rows], scores.curves[rows])
        return *inputs, scores.cutoffs, scores.curve_ranks, self.tables, *outputs
