import numpy as np
import pytest
import torch

from retrieval.index import join as joining
from retrieval.index.join import join
from retrieval.models.vectors import unit

DEVICES = [None, torch.device("cpu"), pytest.param(torch.device("cuda"), marks=pytest.mark.cuda)]


def clustered(count, seed=0):
    rng = np.random.default_rng(seed)
    return unit(rng.normal(size=(40, 24))[rng.integers(40, size=count)] + 0.5 * rng.normal(size=(count, 24)))


def exact(vectors, k, queries, among):
    cosines = vectors[queries].astype(float) @ vectors[among].T
    cosines[queries[:, None] == among] = -np.inf
    return -np.sort(-cosines)[:, :k]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(("count", "k"), [(3, 5), (70, 1), (700, 9)])
def test_a_small_join_is_exact(monkeypatch, device, across, count, k):
    for name, size in {"LEFTS": 40, "RIGHTS": 100, "DEVICE_BLOCK": 10_000}.items():
        monkeypatch.setattr(joining, name, size)
    vectors, rows = clustered(count + 4), np.random.default_rng(1).permutation(count + 4)[:count]
    queries, among = (rows[: count // 3], rows[count // 3 :]) if across else (rows, rows)
    cosines, found = join(vectors, k, queries, among if across else None, device)
    assert found.shape == (len(queries), min(k, len(among) - (not across)))
    np.testing.assert_allclose(cosines, exact(vectors, found.shape[1], queries, among), atol=1e-5)
    np.testing.assert_allclose(cosines, (vectors[queries, None] * vectors[found]).sum(2), atol=1e-5)
    assert np.isin(found, among).all()
    assert all(len({own, *row}) == len(row) + 1 for own, row in zip(queries, found, strict=True))


@pytest.mark.parametrize("count", [0, 1])
def test_a_lone_vector_has_no_neighbours(count):
    assert join(clustered(count), 3).rows.shape == (count, 0)


@pytest.mark.parametrize("across", [False, True])
def test_cells_find_nearly_all_neighbours_and_with_every_probe_all(monkeypatch, across):
    monkeypatch.setattr(joining, "EXACT_PAIRS", 0)
    vectors, rows = clustered(2000), np.arange(2000)
    queries, among = (rows[:500], rows[500:]) if across else (rows, rows)
    truth = exact(vectors, 5, queries, among)
    for probes, least in ((4, 0.95), (10**6, 1)):
        cosines, _ = join(vectors, 5, queries, among if across else None, probes=probes)
        assert np.mean(cosines >= truth[:, -1:] - 1e-5) >= least


def test_equal_vectors_do_not_all_meet(monkeypatch):
    monkeypatch.setattr(joining, "EXACT_PAIRS", 0)
    monkeypatch.setattr(joining, "RIGHTS", 16)
    vectors, rows = clustered(1).repeat(4000, 0), np.arange(4000)
    meetings = joining._cell_meetings(vectors, rows, rows, True, 4)
    assert sum(len(lefts) * len(rights) for lefts, rights in meetings) < 4000**2 / 10
    assert (join(vectors, 3).rows >= 0).all()
