"""Which pictures are linked as copies: the nearest neighbours of each are verified, nearest first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from retrieval.common.progress import progress_bar
from retrieval.index.join import join
from retrieval.search.duplicates.verifier import Verifier

NEIGHBOURS, BY_LAYOUT = 32, 4  # of each picture, by the model's vectors and by its pattern of light and dark
PATIENCE = 4  # pictures that align with one and are not its copies, after which it is taken for a template
AT_ONCE = 2048  # pairs


class Shortlist(NamedTuple):
    """The picture at place p has the vector `vectors[rows[p]]`."""

    vectors: np.ndarray
    rows: np.ndarray
    k: int


class Links(NamedTuple):
    copies: list[tuple[int, int]]  # enough of them to connect each set
    shots: list[tuple[int, int]]


def components(count: int, links: Any) -> np.ndarray:
    """For each of so many places, a number that it shares with all those that it is linked to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = np.reshape(links, (-1, 2)).astype(np.int64).T
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), False)[1]


def nearest_pairs(shortlist: Shortlist, sides: Sequence[np.ndarray], device: Any) -> tuple[np.ndarray, ...]:
    """The places of one side, or two, and the (places, k) cosines and places of their nearest, or -1.

    With two sides, each place has its nearest on the other.
    """
    vectors, rows, k = shortlist
    places = np.full(len(vectors) + 1, -1, np.int32)
    places[rows] = np.arange(len(rows))
    cosines, found = [], []
    for side, other in zip(sides, sides[::-1] if sides[1:] else [None], strict=True):
        nearest = join(vectors, k, rows[side], None if other is None else rows[other], device)
        rest = (0, 0), (0, k - nearest.rows.shape[1])
        cosines.append(np.pad(nearest.cosines, rest, constant_values=-np.inf))
        found.append(np.pad(places[nearest.rows], rest, constant_values=-1))
    return np.concatenate(sides), np.concatenate(cosines), np.concatenate(found)


def link(
    verifier: Verifier, vectors: np.ndarray, rows: np.ndarray, sides: Sequence[np.ndarray], device: Any
) -> Links:
    """`sides` are the places to compare with each other or, if there are two, those to compare across."""
    readable, count = verifier.read_new(), len(rows)
    sides = [np.intersect1d(side, readable) for side in sides]
    shortlists = (
        Shortlist(vectors, rows, NEIGHBOURS),
        Shortlist(verifier.layouts(), np.arange(count), BY_LAYOUT),
    )
    links, refusals = Links([], []), np.zeros(count, np.int64)
    while True:
        before, ranks = len(links.copies), []
        for shortlist in shortlists:
            places, _, nearest = nearest_pairs(shortlist, sides, device)
            ranks += [(rank, places, column) for rank, column in enumerate(nearest.T)]
        with progress_bar("Comparing" if verifier.progress else None, len(ranks) * len(places)) as advance:
            for _, places, others in sorted(ranks, key=lambda entry: entry[0]):
                pairs, sets = np.stack([places, others], 1), components(count, links.copies)
                for some in np.array_split(pairs, 1 + len(pairs) // AT_ONCE):
                    _verify(verifier, some, sets, refusals, links)
                    advance(len(some))
        # The members of a large set fill each other's lists. One of each set then looks again.
        sets = components(count, links.copies)
        if len(links.copies) == before or np.bincount(sets).max() <= NEIGHBOURS // 4:
            return links
        sides = [side[np.sort(np.unique(sets[side], return_index=True)[1])] for side in sides]


def _verify(
    verifier: Verifier, pairs: np.ndarray, sets: np.ndarray, refusals: np.ndarray, links: Links
) -> None:
    pairs = pairs[(pairs[:, 1] >= 0) & np.not_equal(*sets[pairs].T) & (refusals[pairs].min(1) < PATIENCE)]
    pairs = np.unique(np.sort(pairs[verifier.may_align(pairs)]), axis=0)
    for (first, second), verdict in zip(pairs.tolist(), verifier.verdicts(pairs), strict=True):
        if verdict and verdict.relation == "copies":
            links.copies.append((first, second))
        elif verdict and verdict.agreement > 0.5:
            refusals[[first, second]] += 1
        if verdict and verdict.relation == "shots":
            links.shots.append((first, second))
