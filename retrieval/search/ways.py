"""Every way of searching, in one table. A query is the searchable `Encoding` of one image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.errors import InputError
from retrieval.index.flat import FlatHammingIndex
from retrieval.index.topk import highest_first
from retrieval.models.encoding import Encoding
from retrieval.search.matches import Matches
from retrieval.search.searcher import NO_FILTERS, Filters, Searcher

REGION_BLOCK = 2048  # regions whose float32 copies stay in the cache


class Request(NamedTuple):
    query: Encoding
    k: int
    allowed: np.ndarray | None  # a mask of the images
    regions: np.ndarray  # those of the query that a grouped search answers for
    nearest_clusters: int
    reach: float
    floor: float | None


def _default(searcher: Searcher, asked: Request) -> list[Matches]:
    from retrieval.search.fused import by_fused_score

    if not searcher.encoding.ranking_codes.shape[1]:
        return _appearance(searcher, asked)
    return [by_fused_score(searcher, asked.query, asked.k, asked.allowed)]


def _appearance(searcher: Searcher, asked: Request) -> list[Matches]:
    rows, distances = searcher.embeddings.nearest(
        asked.query.embeddings[0], asked.k, searcher.rows_in(asked.allowed)
    )
    best = highest_first(-distances, asked.k)
    return [Matches(rows[best], -distances[best])]


def _semantic(searcher: Searcher, asked: Request) -> list[Matches]:
    code, among = asked.query.semantic_codes[0], searcher.rows_in(asked.allowed)
    rows, distances = searcher.semantic_codes.nearest(code, asked.k, among)
    return [_by_code(searcher, asked, rows, distances, searcher.bits)]


def _category(searcher: Searcher, asked: Request) -> list[Matches]:
    lists, regions = [], asked.query.region_table[asked.regions]
    for label, code in zip(regions.labels.tolist(), regions.codes, strict=True):
        column = searcher.column(label)
        places, distances = column.codes.nearest(code, asked.k, column.within(asked.allowed))
        found = _by_code(searcher, asked, column.rows[places], distances, searcher.category_bits)
        lists.append(
            found._replace(objects=column.objects[column.rows.searchsorted(found.rows)], label=label)
        )
    return lists


def _labels(searcher: Searcher, asked: Request) -> list[Matches]:
    lists = []
    for label in asked.query.region_table.labels[asked.regions].tolist():
        kept = (column := searcher.column(label, asked.floor)).within(asked.allowed)
        best = highest_first(column.probabilities if kept is None else column.probabilities[kept], asked.k)
        best = best if kept is None else kept[best]
        lists.append(Matches(column.rows[best], column.probabilities[best], column.objects[best], label))
    return lists


def _clusters(searcher: Searcher, asked: Request) -> list[Matches]:
    if not len(asked.regions):
        return []
    clusters, features, lists = searcher.clusters(), asked.query.region_features(asked.regions), []
    images = searcher.regions.image_index
    for label, regions in clusters.answering(features, asked.nearest_clusters, asked.reach).items():
        members = np.flatnonzero(clusters.memberships == label)
        members = members if asked.allowed is None else members[asked.allowed[images[members]]]
        scores = _closest(searcher.encoding, members, features[regions])
        # Several regions of one image, one for each class at most, may lie in one cluster.
        ranked = highest_first(scores, asked.k * len(clusters.labels))
        best = ranked[np.sort(np.unique(images[members[ranked]], return_index=True)[1])[: asked.k]]
        named = asked.query.region_table.labels[asked.regions[regions]].tolist()
        lists.append(Matches(images[members[best]], scores[best], members[best], label, asked=named))
    return lists


class Way(NamedTuple):
    run: Callable[[Searcher, Request], list[Matches]]
    grouped: bool = False  # It gives a list for each class of the query, and so needs a model.
    needs_category_codes: bool = False


SEARCHES = {
    "default": Way(_default),
    "category": Way(_category, grouped=True, needs_category_codes=True),
    "semantic": Way(_semantic),
    "labels": Way(_labels, grouped=True),
    "clusters": Way(_clusters, grouped=True),
    "appearance": Way(_appearance),
}


def offered(category_bits: int) -> list[str]:
    """The searches that a model with category codes of this length can serve."""
    return [name for name, way in SEARCHES.items() if category_bits or not way.needs_category_codes]


def search(
    searcher: Searcher,
    query: Encoding,
    by: str,
    k: int,
    filters: Filters = NO_FILTERS,
    nearest_clusters: int = 1,
    reach: float = 1.0,
) -> list[Matches]:
    """One list of at most k; or, for a grouped search, one for each class that answers."""
    if by not in offered(searcher.category_bits):
        raise InputError("This model hashes whole images and has no category codes. Search by semantic.")
    if not len(searcher.encoding):
        return []
    # Naming some of the query's own classes asks about those alone.
    labels = query.region_table.labels.tolist()
    regions = [at for at, x in enumerate(labels) if x in filters.classes] or [
        at for at, x in enumerate(labels) if x not in filters.without
    ]
    allowed = searcher.allowed(filters)
    asked = Request(query, k, allowed, np.array(regions, int), nearest_clusters, reach, filters.floor)
    return SEARCHES[by].run(searcher, asked)


def _by_code(
    searcher: Searcher, asked: Request, rows: np.ndarray, distances: np.ndarray, bits: int
) -> Matches:
    """The k least distances. Learned codes tie heavily, and then the sketches decide."""
    looks = FlatHammingIndex(searcher.encoding.sketches.take(rows, 0)).distances(asked.query.sketches[0])
    best = highest_first(-(distances.astype(np.int32) << 16 | looks), asked.k)
    return Matches(rows[best], 1 - distances[best] / bits, distances=distances[best], looks=looks[best])


def _closest(encoding: Encoding, regions: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Each region's cosine with the nearest of some features."""

    def of(part: slice) -> np.ndarray:
        blocks = np.array_split(regions[part], 1 + (part.stop - part.start) // REGION_BLOCK)
        cosines = (np.vecdot(encoding.region_features(some), features[:, None]) for some in blocks)
        return np.concatenate([block.max(0) for block in cosines])

    parts = even_slices(len(regions), min(default_threads(), len(regions) // REGION_BLOCK))
    return np.concatenate(run_together(of, parts)).clip(-1, 1)
