"""The review's clustering: a centre for each class in a neighbour graph of region features.

Distances are geodesic: shortest paths through the graph. The graph holds at most MOST_NODES regions, and
any other region reaches it through its nearest nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from retrieval.models.encoding import Encoding

MOST_NODES = 2048
NEIGHBOURS = 16
BRIDGE = 10  # times its length, so that no bridge between separate parts is a short cut
CANDIDATES = 8  # the most central nodes of a class, which are tried as its centre in every round
FUZZINESS = 1.5
ROUNDS = 50
REGROW = 1.1  # growth after which the graph is drawn again and the centres move
COVERAGE = 0.99  # the share of a cluster's members that lie within its threshold
BLOCK = 1024


@dataclass(frozen=True)
class Clusters:
    """Of the first len(memberships) objects of some rows."""

    fitted_on: int  # the number of objects when the graph was drawn
    nodes: np.ndarray  # (nodes, width) features
    labels: np.ndarray  # (clusters,) the class of each
    centres: np.ndarray  # (clusters,) objects
    from_centres: np.ndarray  # (nodes, clusters) geodesic distances
    thresholds: np.ndarray  # (clusters,)
    memberships: np.ndarray  # (objects,) the class whose centre is nearest

    @classmethod
    def fit(cls, encoding: Encoding, earlier: "Clusters | None" = None) -> "Clusters":
        """Cluster every object. `earlier`, of the rows before they grew, is extended or refined."""
        regions, count = encoding.region_table, len(encoding.region_table)
        if earlier is not None and count <= REGROW * earlier.fitted_on:
            return earlier._extended(encoding)
        if not count:
            nothing = np.empty((0, 0))
            return cls(0, nothing, regions.labels, regions.image_index, nothing, np.empty(0), regions.labels)
        kept = np.empty(0, np.int64) if earlier is None else earlier.centres
        objects = np.union1d(_sample(regions.labels), kept)
        nodes = encoding.region_features(objects)
        labels, classes = np.unique(regions.labels[objects], return_inverse=True)
        graph = neighbour_graph(nodes)
        sureness = regions.probabilities[objects]
        central = _most_central(graph, classes, sureness)
        centres = np.array([ranked[0] for ranked in central])
        centres[classes[objects.searchsorted(kept)]] = objects.searchsorted(kept)
        centres, distances = refine_centres(graph, centres, central, classes, sureness)
        nearest = distances.argmin(0)
        spreads = [row[(nearest == c) | (classes == c)] for c, row in enumerate(distances)]
        # A cluster of one or two regions has no spread of its own.
        least = np.median(graph.data) if graph.nnz else 1.0
        thresholds = np.array([max(np.quantile(spread, COVERAGE), least) for spread in spreads])
        from_centres = np.ascontiguousarray(distances.T, np.float32)
        fitted = cls(count, nodes, labels, objects[centres], from_centres, thresholds, labels[:0])
        return fitted._extended(encoding)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """(regions, clusters) geodesic distances from (regions, width) features."""
        near, steps = _nearest_nodes(features @ self.nodes.T, NEIGHBOURS)
        return (steps[..., None] + self.from_centres[near]).min(1)

    def answering(self, features: np.ndarray, nearest: int, reach: float) -> dict[int, list[int]]:
        """For each class whose cluster answers, the regions that it answers.

        A region is answered by its `nearest` clusters among those within `reach` times their threshold.
        """
        answers: dict[int, list[int]] = {}
        for region, distances in enumerate(self.distances(features) if len(self.labels) else ()):
            order = np.argsort(distances, kind="stable")
            for cluster in order[distances[order] <= reach * self.thresholds[order]][:nearest]:
                answers.setdefault(int(self.labels[cluster]), []).append(region)
        return answers

    def _extended(self, encoding: Encoding) -> "Clusters":
        joined = [self.memberships]
        for start in range(len(self.memberships), len(encoding.region_table.labels), BLOCK):
            features = encoding.region_features(slice(start, start + BLOCK))
            joined.append(self.labels[self.distances(features).argmin(1)])
        return replace(self, memberships=np.concatenate(joined))


def neighbour_graph(nodes: np.ndarray) -> csr_array:
    """Each node joined to its nearest, both ways. Parts that lie apart are bridged by their closest nodes."""
    count, cosines = len(nodes), nodes @ nodes.T
    np.fill_diagonal(cosines, -2)
    near, steps = _nearest_nodes(cosines, min(NEIGHBOURS, max(count - 1, 1)))
    ends = np.arange(count).repeat(near.shape[1]), near.ravel()
    graph = csr_array((steps.ravel(), ends), shape=(count, count))
    while (parts := connected_components(graph, directed=False))[0] > 1:
        across = np.where(parts[1][:, None] != parts[1], cosines, -2)
        order = np.argsort(-across.max(1), kind="stable")
        starts = order[np.unique(parts[1][order], return_index=True)[1]]
        ends = starts, across[starts].argmax(1)
        graph = graph + csr_array((BRIDGE * _lengths(cosines[ends]), ends), shape=graph.shape)
    return graph.maximum(graph.T)


def refine_centres(
    graph: csr_array,
    centres: np.ndarray,
    central: list[np.ndarray],
    classes: np.ndarray,
    sureness: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fuzzy c-medoids: move each centre to the node of its class with the least weighted squared distance.

    Returns the centres and their (clusters, nodes) distances.
    """
    paths = _paths_from(graph)
    for _ in range(ROUNDS):
        closeness = np.maximum(paths(centres), 1e-6) ** (-2 / (FUZZINESS - 1))
        weights = (closeness / closeness.sum(0)) ** FUZZINESS * sureness
        moved = centres.copy()
        for cluster, centre in enumerate(centres):
            beside = graph.indices[graph.indptr[centre] : graph.indptr[centre + 1]]
            tried = np.r_[centre, central[cluster], beside[classes[beside] == cluster]]
            # Only the class's own regions pull, or a small class's centre would drift to a large class.
            moved[cluster] = tried[(paths(tried) ** 2 @ (weights[cluster] * (classes == cluster))).argmin()]
        if (moved == centres).all():
            break
        centres = moved
    return centres, paths(centres)


def _most_central(graph: csr_array, classes: np.ndarray, sureness: np.ndarray) -> list[np.ndarray]:
    """Each class's best nodes by degree centrality: the summed probability of neighbours of that class."""
    edges = graph.tocoo()
    alike = classes[edges.row] == classes[edges.col]
    degrees = np.bincount(edges.row, sureness[edges.col] * alike, len(classes)) + sureness
    ranked = np.argsort(-degrees, kind="stable")
    return [ranked[classes[ranked] == cluster][:CANDIDATES] for cluster in range(classes.max() + 1)]


def _paths_from(graph: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    known: dict[int, np.ndarray] = {}

    def paths(sources: np.ndarray) -> np.ndarray:
        if new := sorted(set(sources.tolist()) - known.keys()):
            known.update(zip(new, dijkstra(graph, indices=new), strict=True))
        return np.stack([known[source] for source in sources.tolist()])

    return paths


def _sample(labels: np.ndarray) -> np.ndarray:
    """Objects for the graph, taken from each class in turn so that rare classes keep theirs."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return order[np.argsort(turns, kind="stable")[: max(MOST_NODES, np.count_nonzero(turns == 0))]]


def _nearest_nodes(cosines: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The (regions, count) nearest nodes and the steps to them. It overwrites those cosines."""
    every, near, steps = np.arange(len(cosines)), [], []
    for _ in range(min(count, cosines.shape[1])):  # A few passes of argmax beat one argpartition.
        near.append(cosines.argmax(1))
        steps.append(_lengths(cosines[every, near[-1]]))
        cosines[every, near[-1]] = -2
    return np.stack(near, 1), np.stack(steps, 1)


def _lengths(cosines: np.ndarray) -> np.ndarray:
    """The distances between unit vectors; never 0, which a sparse graph takes for no edge."""
    return np.sqrt(np.maximum(2 - 2 * cosines, 1e-8))
