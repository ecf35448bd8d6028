from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.csgraph import floyd_warshall

from retrieval import Collection
from retrieval.models.encoding import Encoding, RegionTable
from retrieval.models.vectors import unit
from retrieval.search import clusters
from retrieval.search.clusters import Clusters, neighbour_graph


def regions(points, labels):
    """An encoding with one object in each image."""
    count, nothing = len(points), np.empty((len(points), 0))
    table = RegionTable(
        np.arange(count), np.int32(labels), np.ones(count, np.float32), nothing, nothing, nothing
    )
    return replace(Encoding.of_vectors(points), region_table=table)


def moons(count, seed=0):
    """Two interlocking arcs, lifted onto the sphere. No straight line parts them."""
    rng = np.random.default_rng(seed)
    angles, labels = rng.uniform(0, np.pi, count), rng.integers(2, size=count)
    arcs = np.stack([np.cos(angles) + labels, np.sin(angles) * (1 - 2 * labels) + labels / 2], 1)
    return np.c_[arcs + rng.normal(0, 0.02, arcs.shape), np.full(count, 5)], labels


def test_clusters_follow_the_graph_and_not_straight_lines():
    points, labels = moons(600)
    fitted = Clusters.fit(regions(points, labels))
    straight = (unit(points) @ unit(points[fitted.centres]).T).argmax(1)
    assert (fitted.memberships != labels).mean() < (straight != labels).mean() / 2
    np.testing.assert_allclose(points[fitted.centres, 0], [0, 1], atol=0.3)  # The middle of each arc.


def test_distances_are_shortest_paths_in_a_connected_graph():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 4
    fitted = Clusters.fit(regions(np.eye(6)[labels] + rng.normal(0, 0.05, (120, 6)), labels))
    paths = floyd_warshall(neighbour_graph(fitted.nodes).toarray())
    assert np.isfinite(paths).all()
    np.testing.assert_allclose(fitted.from_centres, paths[:, fitted.centres], atol=1e-5)
    np.testing.assert_array_equal(fitted.memberships, labels)


def test_the_nearest_clusters_within_their_threshold_answer():
    points, labels = moons(300)
    fitted = Clusters.fit(regions(points, labels))
    asked = unit(np.r_[points[fitted.centres[::-1]], [[0, 0, -1]]])
    assert fitted.answering(asked, nearest=1, reach=1) == {1: [0], 0: [1]}
    assert fitted.answering(asked[:1], nearest=2, reach=1) == {1: [0]}
    assert list(fitted.answering(asked[:1], nearest=2, reach=50)) == [1, 0]


def test_centres_move_as_regions_arrive(monkeypatch):
    monkeypatch.setattr(clusters, "MOST_NODES", 400)
    points, labels = moons(600)
    order = np.argsort(points[:, 0] - labels)  # Each arc arrives from its left end.
    points, labels = points[order], labels[order]
    early = Clusters.fit(regions(points[:200], labels[:200]))
    extended = Clusters.fit(regions(points[:210], labels[:210]), early)
    assert (extended.centres.tolist(), len(extended.memberships)) == (early.centres.tolist(), 210)
    late = Clusters.fit(regions(points, labels), extended)
    assert (points[late.centres, 0] > points[early.centres, 0] + 0.4).all()
    assert (late.memberships == labels).mean() > 0.9


@pytest.mark.parametrize("labels", [[3], [3, 3], [0, 5], [1] * 30])
def test_few_or_equal_regions(labels):
    fitted = Clusters.fit(regions(np.ones((len(labels), 4)), labels))
    assert set(fitted.answering(unit(np.ones((1, 4))), 1, 1)) <= set(labels)
    assert len(fitted.memberships) == len(labels)


def test_a_collection_saves_its_clusters_and_brings_them_up_to_date(photos, album, fill, monkeypatch):
    centres = photos.snapshot().clusters().centres
    with monkeypatch.context() as patched:
        patched.setattr(clusters, "neighbour_graph", None)
        np.testing.assert_array_equal(Collection.open(photos.folder).snapshot().clusters().centres, centres)
    photos.add(fill(album, range(12)))
    assert len(photos.snapshot().clusters().memberships) == sum(photos.counts().values())
    next(photos.folder.glob("arrays-*/clusters*")).write_bytes(b"damaged")
    assert len(Collection.open(photos.folder).snapshot().clusters().memberships) == sum(
        photos.counts().values()
    )
