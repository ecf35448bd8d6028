"""Every way of searching, in one table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from retrieval.common.threads import default_threads, even_slices, run_together
from retrieval.index.flat import FlatHammingIndex
from retrieval.index.topk import highest_first
from retrieval.models.encoding import Encoding
from retrieval.search.combined import combined
from retrieval.search.likeliest import by_classes, by_texts
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher

REGION_BLOCK = 2048  # regions whose float32 copies stay in the cache

Search = Callable[[Searcher, Request], list[Matches]]  # one list of at most k, or one for each class


def _default(searcher: Searcher, asked: Request) -> list[Matches]:
    from retrieval.search.fused import by_fused_score

    if asked.box is not None and (words := asked.picture.words):
        return [searcher.words.by_box(words, asked.box, asked.k, searcher.rows_in(asked.allowed))]
    if not searcher.encoding.ranking_codes.shape[1]:
        return _appearance(searcher, asked)
    return [by_fused_score(searcher, asked.picture, asked.k, asked.allowed)]


def _appearance(searcher: Searcher, asked: Request) -> list[Matches]:
    rows, distances = searcher.embeddings.nearest(
        asked.picture.embeddings[0], asked.k, searcher.rows_in(asked.allowed)
    )
    best = highest_first(-distances, asked.k)
    return [Matches(rows[best], -distances[best])]


def _semantic(searcher: Searcher, asked: Request) -> list[Matches]:
    code, among = asked.picture.semantic_codes[0], searcher.rows_in(asked.allowed)
    rows, distances = searcher.semantic_codes.nearest(code, asked.k, among)
    return [_by_code(searcher, asked, rows, distances, searcher.bits)]


def _category(searcher: Searcher, asked: Request) -> list[Matches]:
    lists, regions = [], asked.picture.region_table[asked.regions()]
    for label, code in zip(regions.labels.tolist(), regions.codes, strict=True):
        column = searcher.trained_class(label).column
        among = None if asked.allowed is None else np.flatnonzero(asked.allowed[column.rows])
        places, distances = column.codes.nearest(code, asked.k, among)
        found = _by_code(searcher, asked, column.rows[places], distances, searcher.category_bits)
        lists.append(
            found._replace(objects=column.objects[column.rows.searchsorted(found.rows)], label=label)
        )
    return lists


def _labels(searcher: Searcher, asked: Request) -> list[Matches]:
    lists: list[Matches] = []
    for label in asked.picture.region_table.labels[asked.regions()].tolist():
        wanted = searcher.trained_class(label).at(asked.min_score)
        lists += (
            found._replace(label=label) for found in by_classes(searcher, asked._replace(wanted=[wanted]))
        )
    return lists


def _clusters(searcher: Searcher, asked: Request) -> list[Matches]:
    if not len(own := asked.regions()):
        return []
    clusters, features, lists = searcher.clusters(), asked.picture.region_features(own), []
    images = searcher.regions.image_index
    for label, regions in clusters.answering(features, asked.nearest_clusters, asked.reach).items():
        members = np.flatnonzero(clusters.memberships == label)
        members = members if asked.allowed is None else members[asked.allowed[images[members]]]
        scores = _closest(searcher.encoding, members, features[regions])
        # Several regions of one image, one for each class at most, may lie in one cluster.
        ranked = highest_first(scores, asked.k * len(clusters.labels))
        best = ranked[np.sort(np.unique(images[members[ranked]], return_index=True)[1])[: asked.k]]
        named = asked.picture.region_table.labels[own[regions]].tolist()
        lists.append(Matches(images[members[best]], scores[best], members[best], label, asked=named))
    return lists


class Way(NamedTuple):
    """A way of searching by a picture."""

    run: Search
    grouped: bool = False  # It gives a list for each class of the query, and so needs a model.
    needs_category_codes: bool = False
    scores_chances: bool = False  # Its scores are the chances of classes.


SEARCHES = {
    "default": Way(_default),
    "category": Way(_category, grouped=True, needs_category_codes=True),
    "semantic": Way(_semantic),
    "labels": Way(_labels, grouped=True, scores_chances=True),
    "clusters": Way(_clusters, grouped=True),
    "appearance": Way(_appearance),
}


def offered(category_bits: int) -> list[str]:
    """The searches that a model with category codes of this length can serve."""
    return [name for name, way in SEARCHES.items() if category_bits or not way.needs_category_codes]


def search_for(asked: Request) -> Search:
    if not asked.pictures:
        return by_texts if asked.texts else by_classes
    by_picture = SEARCHES[asked.by].run
    return partial(combined, by_picture) if asked.texts or asked.pictures[1:] else by_picture


def _by_code(
    searcher: Searcher, asked: Request, rows: np.ndarray, distances: np.ndarray, bits: int
) -> Matches:
    """The k least distances. Learned codes tie heavily, and then the sketches decide."""
    looks = FlatHammingIndex(searcher.encoding.sketches.take(rows, 0)).distances(asked.picture.sketches[0])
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
