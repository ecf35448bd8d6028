import doctest
from itertools import chain, permutations, product

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from retrieval.errors import InputError
from retrieval.evaluation import metrics
from retrieval.evaluation.metrics import score_hamming, score_similarity
from retrieval.evaluation.protocols import Protocols
from retrieval.evaluation.ties import MEASURES


def naive(shared, k):
    """MEASURES for one ranking with no ties, from each item's count of shared labels."""
    top, relevant = shared[:k], sum(r > 0 for r in shared)
    ranks = [i + 1 for i, r in enumerate(top) if r > 0]
    precisions = sum((n + 1) / rank for n, rank in enumerate(ranks))

    def dcg(values):
        return sum((2.0**r - 1) / np.log2(i + 2) for i, r in enumerate(values[:k]))

    return [
        precisions / max(len(ranks), 1),
        precisions / min(k, relevant),
        precisions / relevant,
        sum(sum(top[:rank]) / rank for rank in ranks) / max(len(ranks), 1),
        dcg(shared) / dcg(sorted(shared, reverse=True)),
        sum(top) / k,
        len(ranks) / k,
        len(ranks) / relevant,
    ]


def problem(seed, queries, items, bits=16, classes=6, density=0.3):
    rng = np.random.default_rng(seed)
    signs = [rng.random((n, bits)) < 0.5 for n in (queries, items)]
    labels = [rng.random((n, classes)) < density for n in (queries, items)]
    distances = (signs[0][:, None] != signs[1]).sum(axis=2)
    return [np.packbits(side, axis=1, bitorder="little") for side in signs], labels, distances


def test_docstring_example():
    assert doctest.testmod(metrics) == (0, 2)


def test_values_worked_on_paper():
    # The ranking shares 2, 0, 1, 0, 1 labels with the query.
    items = np.array([[1, 1], [0, 0], [1, 0], [0, 0], [0, 1]])
    scores = score_similarity(lambda _: np.array([[5, 4, 3, 2, 1]]), np.array([[1, 1]]), items, [4])
    assert scores.map == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)
    assert scores.mean("weighted_map") == pytest.approx((2 + 3 / 3 + 4 / 5) / 3)
    assert scores.mean("map_over_retrieved", 4) == pytest.approx(5 / 6)
    assert scores.mean("map_over_relevant", 4) == pytest.approx(5 / 9)
    assert scores.mean("acg", 4) == 0.75
    assert scores.mean("ndcg", 4) == pytest.approx(3.5 / (3.5 + 1 / np.log2(3)))


@pytest.mark.parametrize("seed", range(12))
def test_ties_give_the_mean_over_every_order(seed):
    codes, labels, distances = problem(seed, 1, 7, bits=2, classes=4, density=0.45)
    labels[0][0, :3] = labels[1][0, 0] = True
    shared = (labels[0] & labels[1]).sum(axis=1)
    groups = [shared[distances[0] == distance].tolist() for distance in range(3)]
    orders = [list(chain(*parts)) for parts in product(*map(permutations, groups))]
    cutoffs = range(1, 8)
    expected = np.array([np.mean([naive(order, k) for order in orders], axis=0) for k in cutoffs])
    for scores in (
        score_hamming(*codes, *labels, cutoffs),
        score_similarity(lambda rows: -distances[rows], *labels, cutoffs),
    ):
        np.testing.assert_allclose(scores.measures[0], expected, atol=1e-12)
        np.testing.assert_allclose(scores.curves[0], expected[:, MEASURES.index("precision")] * cutoffs)


def test_real_scores_match_a_loop_and_scikit_learn(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK_SCORES", 1000)
    _, labels, _ = problem(0, 11, 300, density=0.5)
    values = np.random.default_rng(1).normal(size=(11, 300))
    shared = labels[0].astype(int) @ labels[1].T
    scores = score_similarity(lambda rows: values[rows], *labels, [20], threads=2)
    for query in np.flatnonzero(shared.any(axis=1)):
        ranked = shared[query, np.argsort(-values[query])].tolist()
        np.testing.assert_allclose(scores.measures[query], [naive(ranked, 20), naive(ranked, 300)])
        assert scores.each()[query] == pytest.approx(
            average_precision_score(shared[query] > 0, values[query])
        )


@pytest.mark.parametrize(("bits", "classes"), [(12, 5), (64, 64), (100, 374)])
def test_hamming_matches_its_distances_and_tie_aware_ndcg(bits, classes):
    codes, labels, distances = problem(bits, 9, 2500, bits, classes, density=2 / classes)
    labels[0][:, -1] = True
    scores = score_hamming(*codes, *labels, threads=3)
    np.testing.assert_allclose(scores.measures, score_similarity(lambda r: -distances[r], *labels).measures)
    gains = 2.0 ** (labels[0].astype(int) @ labels[1].T) - 1
    assert scores.mean("ndcg", 100) == pytest.approx(ndcg_score(gains, -distances, k=100))


def test_large_ties_agree_with_shuffling():
    codes, labels, distances = problem(3, 1, 3000, bits=3, density=0.2)
    labels[0][0, :2] = True
    shared, rng = (labels[0] & labels[1]).sum(axis=1), np.random.default_rng(0)
    draws = np.array(
        [naive(shared[np.argsort(distances[0] + rng.random(3000))].tolist(), 30) for _ in range(300)]
    )
    error = np.abs(score_hamming(*codes, *labels, [30]).measures[0, 0] - draws.mean(axis=0))
    assert (error < 4 * draws.std(axis=0) / np.sqrt(len(draws))).all()


def test_the_order_of_the_database_moves_nothing():
    codes, labels, _ = problem(4, 20, 500, bits=4)
    order = np.argsort(labels[1][:, 0])
    moved = score_hamming(codes[0], codes[1][order], labels[0], labels[1][order])
    assert moved.summary() == score_hamming(*codes, *labels).summary()


def test_unseen_is_each_query_against_the_others():
    codes, labels, _ = problem(5, 30, 10, bits=6)
    protocols = Protocols(*labels, cutoffs=[10])
    by_codes = protocols.hamming(*codes)
    by_scores = protocols.similarity(
        lambda rows, items: -np.bitwise_count(codes[0][rows] ^ items.T).astype(float), *codes
    )
    for query in range(30):
        others = np.arange(30) != query
        alone = score_hamming(
            codes[0][[query]], codes[0][others], labels[0][[query]], labels[0][others], [10]
        )
        np.testing.assert_allclose(by_codes["unseen"].measures[query], alone.measures[0])
    for name in ("seen", "unseen"):
        np.testing.assert_allclose(by_scores[name].measures, by_codes[name].measures)


def test_queries_with_nothing_to_find_are_counted_and_left_out():
    codes = np.arange(3, dtype=np.uint8)[:, None]
    queries, items = np.array([[1, 0], [0, 1], [0, 0]]), np.array([[1, 0], [0, 0], [0, 0]])
    summary = score_hamming(codes, codes, queries, items).summary()
    assert (summary["map"], summary["queries"], summary["queries_without_relevant"]) == (1, 1, 2)


@pytest.mark.parametrize(("queries", "items"), [(0, 3), (1, 0), (0, 0)])
def test_empty_sides_have_no_figure(queries, items):
    codes, labels, _ = problem(0, queries, items, density=1)
    protocols = Protocols(*labels)
    by_scores = protocols.similarity(lambda rows, side: np.zeros((queries, len(side)))[rows], *codes)
    for scores in (*protocols.hamming(*codes).values(), *by_scores.values()):
        assert scores.summary()["map"] is None


def test_thousands_of_shared_labels_do_not_overflow():
    codes, labels, _ = problem(0, 2, 5, classes=1500, density=1)
    assert score_hamming(*codes, *labels).ndcg == pytest.approx(1)


def test_bad_input_is_named():
    codes, labels, _ = problem(0, 2, 5)
    with pytest.raises(InputError, match="packed uint8"):
        score_hamming(codes[0], codes[1][:4], *labels)
    with pytest.raises(InputError, match="same classes"):
        score_hamming(*codes, labels[0], labels[1][:, :3])
    with pytest.raises(InputError, match="Cut-offs"):
        score_hamming(*codes, *labels, [0])
    with pytest.raises(InputError, match="NaN"):
        score_similarity(lambda _: np.full((2, 5), np.nan), *labels)
    with pytest.raises(InputError, match="shape"):
        score_similarity(lambda _: np.zeros((5, 2)), *labels)


@pytest.mark.parametrize(
    "ascending",
    [
        np.array([-np.inf, -2, -1e-40, 0, 1e-40, 3, np.inf], np.float32),
        np.array([-1e300, -1e299, 1, 1 + 1e-12, 1 + 2e-12, 1e299, 1e300]),
        np.arange(7) + 2**40,
        np.arange(7, dtype=np.float16) - 3,
    ],
)
def test_scores_keep_their_order_and_ties_in_any_type(ascending):
    _, labels, _ = problem(0, 4, 60, density=0.5)
    levels = np.random.default_rng(0).integers(0, 7, (4, 60))
    values = np.asfortranarray(ascending[levels])
    values[:, ::2] = np.where(values == 0, -values, values)[:, ::2]
    thermometers = (2 ** (6 - levels) - 1).astype(np.uint8)
    scores = score_similarity(lambda rows: values[rows], *labels)
    for query, codes in enumerate(thermometers):
        alone = score_hamming(np.zeros((1, 1), np.uint8), codes[:, None], labels[0][[query]], labels[1])
        np.testing.assert_allclose(scores.measures[query], alone.measures[0])


@pytest.mark.parametrize("seed", range(8))
def test_crowded_and_extreme_scores_match_scikit_learn(seed):
    """Clumps of neighbouring floats overfill the buckets, and the extremes stretch them."""
    rng = np.random.default_rng(seed)
    centres = np.array([-np.inf, -3e38, -1, -0.0, 0, 1e-42, 0.5, 7, np.inf], np.float32)[
        seed % 3 :: 1 + seed // 4
    ]
    values = rng.choice(centres, (3, 3000))
    moved = np.isfinite(values) & (values != 0)
    values.view(np.int32)[moved] += rng.integers(0, 700, moved.sum(), np.int32)
    relevant = rng.random((3000, 1)) < [0.002, 0.3, 0.95][seed % 3]
    relevant[0] = True
    scores = score_similarity(lambda rows: values[rows], np.ones((3, 1)), relevant, [50], threads=2)
    ranks = np.array([np.unique(row, return_inverse=True)[1] for row in values])
    for k in (50, None):
        assert scores.mean("ndcg", k) == pytest.approx(
            ndcg_score(relevant.T.repeat(3, 0), ranks, k=k), abs=1e-12
        )
