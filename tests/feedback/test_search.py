import doctest
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from retrieval import FeedbackSearch, InputError
from retrieval.evaluation.tasks.feedback_simulation import Protocol, simulate
from retrieval.feedback import search as search_module
from retrieval.feedback.learning import learner
from retrieval.feedback.space import Space

VARIANTS = {
    "default": {},
    "pool": {"pool": True, "pool_size": 256},
    "paper": {"strategy": "paper", "neighbours": 30},
    "exhaustive": {"strategy": "exhaustive"},
    "random": {"strategy": "random"},
}
every_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def ap(search, truth):
    return average_precision_score(truth[search.rank()], -np.arange(len(truth)))


@every_variant
def test_a_category_is_learned_and_the_ranking_covers_everything(clusters, teach, options):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors, **options), truth)
    ranking, labels = search.rank().tolist(), search.labels
    positives, negatives = ([item for item in labels if labels[item] is x] for x in (True, False))
    assert sorted(ranking) == list(range(len(vectors)))
    assert (ranking[: len(positives)], ranking[-len(negatives) :]) == (positives, negatives)
    assert len(labels) == 38
    assert ap(search, truth) > 0.9
    assert len(set(search.rank(900))) == 900


def test_the_exhaustive_search_is_tongs(clusters, teach):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors, strategy="exhaustive", normalize=False, gamma=0.02, cost=3), truth)
    rows = [*search.labels]
    expected = SVC(C=3, gamma=0.02, tol=1e-8).fit(vectors[rows], truth[rows]).decision_function(vectors)
    np.testing.assert_allclose(search.scores(), expected, atol=1e-4)
    expected[rows] = np.inf
    assert search.suggest(5).tolist() == abs(expected).argsort()[:5].tolist()


def test_the_papers_loop_stays_among_the_positives_neighbours(clusters, teach):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors, strategy="paper", neighbours=10, normalize=False), truth, rounds=2)
    positives = [item for item, relevant in search.labels.items() if relevant]
    pool = search.rank(500, within_pool=True)[len(positives) :]
    assert 10 < len(pool) <= 10 * len(positives)
    assert np.isin(pool, cdist(vectors[positives], vectors).argsort(1)[:, :20]).all()
    assert search.suggest(5).tolist() == pool[abs(search.scores(pool)).argsort()[:5]].tolist()


@pytest.mark.parametrize("dimensions", [3, 48])
def test_a_large_collection_moves_to_a_pool_that_keeps_the_exact_top(
    clusters, teach, monkeypatch, dimensions
):
    monkeypatch.setitem(learner.QUICK, "cpu", 1e6)
    vectors, truth = clusters(20_000, dimensions, noise=dimensions**0.5 / 5)
    space = Space(vectors, device="cpu")
    pooled, exact = teach(FeedbackSearch(space), truth), FeedbackSearch(space, pool=False)
    exact.label(pooled.labels)
    assert len(pooled.rank(20_000, within_pool=True)) < 3200
    assert truth[pooled.rank(300)].mean() > truth[exact.rank(300)].mean() - 0.05
    assert dimensions < 10 or np.isin(exact.rank(300), pooled.rank(300)).mean() > 0.9
    np.testing.assert_allclose(pooled.scores(), exact.scores(), atol=1e-5)


def test_labels_do_not_crowd_the_pool(clusters):
    vectors, truth = clusters(8000, noise=0.5, parts=1)
    search = FeedbackSearch(vectors, pool=True, pool_size=256)
    search.label({item: truth[item] for item in [*np.flatnonzero(truth)[:330], *range(100)]})
    assert truth[search.rank(truth.sum(), within_pool=True)].mean() > 0.99


@every_variant
def test_results_depend_on_the_labels_and_not_on_the_way_there(clusters, teach, options):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors, seed=3, **options), truth)
    before = search.suggest(7).tolist(), search.rank(60).tolist(), search.rank().tolist()
    first = next(iter(search.labels))
    for detour in ({first: False}, {first: None}, dict.fromkeys(search.suggest(9), True)):
        search.label(detour)
        search.skip(search.suggest(2))
        assert search.rank().tolist() != before[2]
        assert (search.undo(), search.undo()) == (True, True)
    direct = FeedbackSearch(torch.from_numpy(vectors), seed=3, **options)
    direct.label(search.labels)
    for other in (search, direct):
        assert (other.suggest(7).tolist(), other.rank(60).tolist(), other.rank().tolist()) == before


@every_variant
@pytest.mark.parametrize("count", [1, 3, 23])
def test_a_small_collection_can_be_labelled_to_the_end(clusters, options, count):
    search = FeedbackSearch(clusters(count)[0], **options)
    while len(asked := search.suggest(5)):
        assert len(set(asked) - set(search.labels)) == min(5, count - len(search.labels))
        search.label({item: item % 2 == 0 for item in asked})
    assert (search.rank(500) % 2).tolist() == sorted(np.arange(count) % 2)
    assert search.estimate().low == search.estimate().high == (count + 1) // 2


@every_variant
def test_no_labels_and_labels_of_one_kind(clusters, options):
    vectors, truth = clusters(noise=0.3)
    search, item = FeedbackSearch(vectors, **options), int(truth.argmax())
    assert (search.undo(), len(search.predicted()), search.rank(3).tolist()) == (False, 0, [0, 1, 2])
    assert set(search.suggest(5)) != set(FeedbackSearch(vectors, seed=1, **options).suggest(5))
    with pytest.raises(InputError, match="Label an item first"):
        search.concept()
    search.label({item: True})
    assert truth[search.rank(25)].all()
    assert len(set(search.suggest(5)) - {item}) == 5
    search.label({item: False})
    assert truth[search.rank()[-25:]].all()
    assert len(set(search.suggest(5)) - {item}) == 5
    assert not len(search.predicted())


@every_variant
def test_duplicates_with_opposite_labels(clusters, teach, options):
    vectors, truth = (np.concatenate([x, x]) for x in clusters(400))
    search = teach(FeedbackSearch(vectors, **options), truth)
    search.label({int(truth.argmax()) + 400: False})
    assert ap(search, truth) > 0.75
    alike = FeedbackSearch(np.ones((40, 5)), **options)
    alike.label({3: True, 1: False})
    assert alike.rank().tolist() == [3, 0, 2, *range(4, 40), 1]


def test_a_batch_does_not_ask_about_copies(clusters, teach):
    vectors, truth = (np.repeat(x, 4, axis=0) for x in clusters(300))
    assert len(set(teach(FeedbackSearch(vectors), truth, rounds=0, start=20).suggest(5) // 4)) == 5


@pytest.mark.parametrize(("protocol", "parts"), [(Protocol(1, 0, 6), 1), (Protocol(rounds=12, wrong=0.1), 2)])
def test_one_positive_and_wrong_clicks(clusters, protocol, parts):
    vectors, truth = clusters(parts=parts)
    runs = [simulate(FeedbackSearch(vectors), truth, protocol, np.random.default_rng(x)) for x in range(3)]
    assert min(run["ap"][-1] for run in runs) > 0.85


def test_thousands_of_labels_at_once(clusters, monkeypatch):
    vectors, truth = clusters(3000)

    def taught(labels, most):
        monkeypatch.setattr(learner, "MOST_LABELS", most)
        search = FeedbackSearch(vectors)
        search.label(dict(enumerate(truth[:labels])))
        return len(search.concept().points), average_precision_score(truth[2500:], search.scores()[2500:])

    (all_points, of_all), (points, of_telling), (_, of_any) = (
        taught(2500, 2500),
        taught(2500, 256),
        taught(256, 256),
    )
    assert points < all_points / 5
    assert of_telling > max(0.95, of_all - 0.02, of_any)
    assert taught(2500, 128)[0] < 300


@pytest.mark.parametrize("kernel", ["linear", "chi2"])
def test_other_kernels(clusters, teach, kernel):
    runs = [clusters(500, seed=seed) for seed in range(10)]
    searches = [(teach(FeedbackSearch(np.exp(x / 3), kernel=kernel), truth), truth) for x, truth in runs]
    assert np.mean([ap(*run) for run in searches]) > 0.8


def test_length_counts_in_few_dimensions(teach):
    vectors = np.random.default_rng(0).normal(size=(800, 2))
    truth = np.linalg.norm(vectors, axis=1) < 0.5
    assert ap(teach(FeedbackSearch(vectors), truth), truth) > 0.95


def test_one_huge_vector_spoils_nothing(clusters, teach):
    vectors, truth = clusters()
    vectors[np.flatnonzero(~truth)[-1]] = 1e12
    assert ap(teach(FeedbackSearch(vectors), truth), truth) > 0.9


def test_skipped_items_are_ranked_but_not_asked_again(clusters, teach):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors), truth, rounds=1)
    asked, ranking = search.suggest(5), search.rank()
    search.skip(asked)
    assert search.skipped == set(asked)
    assert not set(asked) & set(search.suggest(2000))
    assert (search.rank() == ranking).all()


@every_variant
def test_added_items_join_the_search(clusters, teach, options):
    vectors, truth = clusters()
    search = teach(FeedbackSearch(vectors[:700], **options), truth[:700])
    assert search.add(vectors[700:]).tolist() == list(range(700, 1200))
    whole = FeedbackSearch(vectors, **options)
    whole.label(search.labels)
    assert search.rank().tolist() == whole.rank().tolist()


def test_small_additions_are_copied_and_joined(clusters, teach):
    vectors, truth = clusters(300)
    search, reused = FeedbackSearch(vectors[:100]), np.empty((2, 24), np.float32)
    for start in range(100, 300, 2):
        reused[:] = vectors[start : start + 2]
        search.add(reused)
    assert len(search.space.vectors.parts) == 1
    assert teach(search, truth).rank().tolist() == teach(FeedbackSearch(vectors), truth).rank().tolist()


def test_raw_vectors_may_lie_far_from_the_origin(clusters, teach):
    vectors, truth = clusters()
    near = teach(FeedbackSearch(vectors, normalize=False), truth)
    far = FeedbackSearch(vectors + 1e4, normalize=False, gamma=near.concept().kernel.gamma)
    far.label(near.labels)
    assert abs(far.scores() - near.scores()).mean() < 0.05


@pytest.mark.parametrize("normalize", [True, False])
def test_very_long_vectors_need_no_square_matrix(clusters, teach, monkeypatch, normalize):
    vectors, truth = clusters(200, 600, noise=2)
    square = teach(FeedbackSearch(vectors, pool=True, normalize=normalize), truth, rounds=1)
    monkeypatch.setattr("retrieval.common.linalg.WIDE", 500)
    wide = FeedbackSearch(vectors, pool=True, normalize=normalize)
    wide.label(square.labels)
    assert wide.concept().points.shape[1] == (200 if normalize else 600)
    assert np.corrcoef(wide.concept().score(vectors), square.scores())[0, 1] > 0.97
    assert set(wide.rank(truth.sum())) == set(square.rank(truth.sum()))


@pytest.mark.parametrize("place", ["learning.learner.fit_gram", "svm.tables.moved"])
def test_an_interrupted_round_spoils_nothing(clusters, teach, monkeypatch, place):
    vectors, truth = clusters()
    search, whole = (teach(FeedbackSearch(vectors, **VARIANTS["pool"]), truth, rounds=2) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(f"retrieval.feedback.{place}", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            search.suggest(5)
    assert search.rank(90).tolist() == whole.rank(90).tolist()


def test_regions_count_only_where_they_help(teach):
    random = np.random.default_rng(0)
    truth, noise = random.random(800) < 0.1, random.normal(size=(800, 6, 32)).astype(np.float32)
    regions = noise.copy()
    regions[truth, random.integers(5, size=truth.sum())] += 1.3
    regions[::2, 5] = regions[np.flatnonzero(~truth)[:9]] = 0
    vectors = regions.mean(1)
    plain = teach(FeedbackSearch(vectors), truth, start=10)
    helped, misled = (FeedbackSearch(vectors, regions=x) for x in (regions, noise[::-1]))
    for search in (helped, misled):
        search.label(plain.labels)
    assert ap(helped, truth) > ap(plain, truth) + 0.05
    assert ap(misled, truth) > ap(plain, truth) - 0.01
    np.testing.assert_allclose(helped.scores([5, 0]), helped.scores()[[5, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.label({0: True, 9: True}), "No item has the id 9"),
        (lambda s: s.label({-1: True}), "No item has the id -1"),
        (lambda s: s.label({"1": True}), "No item has the id '1'"),
        (lambda s: s.label({1.5: True}), "whole numbers"),
        (lambda s: s.label({0: True, 1: "no"}), "True, False or None"),
        (lambda s: s.label({1: 0.5}), "True, False or None"),
        (lambda s: s.label([1]), "map ids"),
        (lambda s: s.skip([7]), "No item has the id 7"),
        (lambda s: s.suggest(-1), "whole number"),
        (lambda s: s.add([[1, 2]]), "2 dimensions"),
        (lambda s: s.add([[1, 2, np.inf]]), "row 0 holds NaN"),
        (lambda s: s.add([[1, 2, 3]], ids=[1]), "more than one item"),
        (lambda s: s.add([[1, 2, 3]], regions=np.ones((1, 2, 3))), "regions"),
        (lambda s: s.estimate(), "audit"),
        (lambda s: s.estimate(recall="0.9"), "recall must be"),
        (lambda s: FeedbackSearch(np.eye(2), ids=[1, "a"]), "all whole numbers or all strings"),
        (lambda s: FeedbackSearch(np.eye(2), ids=np.array([1, 2**63], np.uint64)), "as strings"),
        (lambda s: FeedbackSearch(np.eye(2), regions=[np.eye(2), np.eye(2)[:1]]), "same number of regions"),
        (lambda s: FeedbackSearch(np.eye(2), cost=[1]), "cost must be"),
        (lambda s: FeedbackSearch([[0, 1], [np.nan, 1]]), "row 1 holds NaN"),
        (lambda s: FeedbackSearch(torch.tensor([[0, 1], [1, torch.nan]])), "row 1 holds NaN"),
        (lambda s: FeedbackSearch(np.zeros((0, 4))), "no vectors"),
        (lambda s: FeedbackSearch([1, 2]), r"\(n, d\)"),
        (lambda s: FeedbackSearch([[1, 2], [3]]), "same length"),
        (lambda s: FeedbackSearch(np.eye(3), ids=[1, 2]), "3 vectors but 2 ids"),
        (lambda s: FeedbackSearch(np.eye(3), regions=np.eye(3)), "regions must"),
        (lambda s: FeedbackSearch(np.eye(3), strategy="best"), "strategy must"),
        (lambda s: FeedbackSearch(np.eye(3), neighbors=3), "no option 'neighbors'"),
        (lambda s: FeedbackSearch(np.eye(3) - 1, kernel="chi2").suggest(), "histograms"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    search = FeedbackSearch(np.eye(3))
    search.label({2: True})
    with pytest.raises(InputError, match=message):
        call(search)
    assert (search.labels, search.rank().tolist()) == ({2: True}, [2, 0, 1])


def test_the_docstring_runs():
    assert doctest.testmod(search_module) == (0, 3)
