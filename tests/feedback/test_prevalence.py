"""The default strategy on categories from rare to common."""

import numpy as np
import pytest

from retrieval import FeedbackSearch
from retrieval.evaluation.tasks.feedback_simulation import Protocol, judge, simulate
from retrieval.feedback.space import Space


@pytest.fixture(scope="module")
def scenes():
    """Two objects and noise in each vector. Object n of 300 is in about 1 / (3n + 6) of them."""
    random = np.random.default_rng(0)
    popularity = 1 / (np.arange(300) + 2)
    contents = random.choice(300, (4000, 2), p=popularity / popularity.sum())
    looks = random.normal(size=(300, 1, 96)) + 0.8 * random.normal(size=(300, 5, 96))
    vectors = looks[contents, random.integers(5, size=(4000, 2))].sum(1) + random.normal(size=(4000, 96))
    return Space(vectors), lambda *objects: np.isin(contents, objects).any(1)


def taught(space, truth, protocol, **options):
    searches = [FeedbackSearch(space, seed, **options) for seed in range(5)]
    for seed, search in enumerate(searches):
        simulate(search, truth, protocol, np.random.default_rng(seed))
    return searches


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("objects", [(0, 1), (1,), (8,), (60,)], ids=["30%", "12%", "4%", "0.6%"])
def test_the_order_and_the_count_are_right_however_common_the_category(scenes, objects, pool):
    space, truth, protocol = scenes[0], scenes[1](*objects), Protocol(1, 0, rounds=8, judged=False)
    ours, textbook = (
        np.median([judge(search, truth) for search in taught(space, truth, protocol, **options)], 0)
        for options in ({"pool": pool, "pool_size": 768}, {"strategy": "exhaustive"})
    )
    assert ours[0] > textbook[0] - 0.03
    assert 0.7 < ours[2] < 1.4


def test_picked_examples_and_easy_negatives_do_not_make_a_category_common(scenes):
    space, truth = scenes[0], scenes[1](8)
    counts = [judge(search, truth)[2] for search in taught(space, truth, Protocol(rounds=0, judged=False))]
    assert 0.5 < np.median(counts) < 2


def test_chances_add_up_to_the_count_and_rise_with_the_share_that_is_relevant(scenes):
    chances, hits = [], []
    for objects in (0, 1), (1,), (3,), (8,):
        truth = scenes[1](*objects)
        for search in taught(scenes[0], truth, Protocol(1, 0, rounds=5, judged=False)):
            assert ((search.chances() > search.calibration.threshold) == (search.scores() > 0)).all()
            chances.append(np.delete(search.chances(), [*search.labels]))
            hits.append(np.delete(truth, [*search.labels]))
    chances, hits = np.concatenate(chances), np.concatenate(hits)
    assert chances.sum() == pytest.approx(hits.sum(), rel=0.3)
    rates = [hits[np.digitize(chances, [0.1, 0.4, 0.8]) == place].mean() for place in range(4)]
    assert rates[0] < 0.1 < rates[1] < 0.5 < rates[2] < rates[3]
