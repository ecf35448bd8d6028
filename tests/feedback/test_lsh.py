import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.stats import norm

from retrieval.feedback.e2lsh import E2LSH, collision_chance
from retrieval.feedback.sign_hash import SignHash


def recall(index, vectors, queries, k=20):
    exact = cdist(queries, vectors).argsort(1)[:, :k]
    return np.mean([np.isin(x, y.ids).mean() for x, y in zip(exact, index.search(queries, k), strict=True)])


@pytest.mark.parametrize("distance", [0.3, 1, 2, 4, 12])
def test_collision_rates_match_the_theory(distance):
    theory = quad(lambda t: 2 * norm.pdf(t, scale=distance) * (1 - t / 4), 0, 4)[0]  # Datar et al.
    assert collision_chance(distance, 4) == pytest.approx(theory)
    pair = torch.tensor([[5.0, 1, -2], [5 + 0.6 * distance, 1, -2 + 0.8 * distance]])
    index = E2LSH(pair, projections=3, tables=20_000, width=4)
    same = torch.eq(*index.positions(pair).floor())
    assert same.float().mean() == pytest.approx(theory, abs=0.007)
    assert same.all(1).float().mean() == pytest.approx(theory**3, abs=0.012)


def test_the_fitted_width_finds_the_chosen_share_at_the_radius():
    sphere = torch.nn.functional.normalize(torch.randn(500, 200, generator=torch.Generator().manual_seed(0)))
    indexes = (E2LSH(3 * sphere, radius=3, recall=0.8, seed=seed) for seed in range(30))
    assert np.mean([len(x.candidates(torch.zeros(1, 200), 1)[0]) / 500 for x in indexes]) == pytest.approx(
        0.8, abs=0.05
    )


def test_candidates_are_the_items_that_share_a_bucket(clusters):
    vectors = torch.from_numpy(clusters(400)[0])
    index = E2LSH(vectors, projections=6, tables=5, neighbours=10)
    slices = index.positions(vectors).floor()
    for query, found in enumerate(index.candidates(vectors[:30], 1)):
        assert found.tolist() == (slices == slices[query]).all(2).any(1).nonzero()[:, 0].tolist()


def test_probes_find_more_with_few_tables(clusters):
    vectors, _ = clusters()
    plain, probed = (E2LSH(vectors, 12, 3, neighbours=20, recall=0.3, probes=probes) for probes in (0, 30))
    assert recall(probed, vectors, vectors[:40]) > recall(plain, vectors, vectors[:40]) + 0.3


def test_nothing_beyond_the_radius_is_returned(clusters):
    vectors, _ = clusters()
    (found,) = E2LSH(vectors, radius=5.5).search(vectors[:1], 1000)
    assert 1 < len(found.ids) <= (cdist(vectors[:1], vectors) <= 5.5).sum()
    assert found.distances.max() <= 5.5


@pytest.mark.parametrize("kind", [E2LSH, SignHash])
@pytest.mark.parametrize(("dimensions", "scale"), [(2, 1e4), (70, 1e-4)])
def test_an_index_finds_neighbours_at_any_scale_and_takes_more_items(clusters, kind, dimensions, scale):
    vectors = (clusters(3000, dimensions)[0] + 3) * scale
    index = kind(vectors[:1001])
    index.add(vectors[1001:2500])
    index.add(torch.from_numpy(vectors[2500:]))
    assert len(index) == 3000
    assert recall(index, vectors, vectors[::100]) > 0.9
    (found,) = index.search(vectors[-1:], 5)
    assert found.ids[0] == 2999
    np.testing.assert_allclose(found.distances, cdist(vectors[-1:], vectors[found.ids])[0], rtol=1e-4)


@pytest.mark.parametrize("kind", [E2LSH, SignHash])
def test_a_few_equal_items_come_back_in_order(kind):
    assert kind(np.ones((3, 4))).search(np.ones((1, 4)), 10)[0].ids.tolist() == [0, 1, 2]
