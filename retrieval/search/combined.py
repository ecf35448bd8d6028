"""Several pictures, or pictures with texts, as one query."""

from collections.abc import Callable

import numpy as np

from retrieval.index.topk import highest_first
from retrieval.search.likeliest import by_texts
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher

CANDIDATES, CANDIDATES_PER_HIT = 2000, 4  # from each part of the query
TEXT_POWER = 0.2


def combined(
    by_picture: Callable[[Searcher, Request], list[Matches]], searcher: Searcher, asked: Request
) -> list[Matches]:
    """An image scores the mean of its scores for the pictures. With texts, it scores

        exp((that score + its cosine with the pictures) / 2 - 1) * chance of the texts ** TEXT_POWER

    The cosine keeps the pictures' look where the default score tells little, as among pictures of people.
    Beside a box it is left out.
    """
    parts = [asked._replace(pictures=[picture]) for picture in asked.pictures]
    allowed, depth = asked.allowed, CANDIDATES + CANDIDATES_PER_HIT * asked.k
    if len(searcher.encoding) > depth:
        proposed = [found for part in parts for found in by_picture(searcher, part._replace(k=depth))]
        allowed = np.zeros(len(searcher.encoding), bool)
        for found in proposed + (by_texts(searcher, asked._replace(k=depth)) if asked.texts else []):
            allowed[found.rows] = True
    count = len(searcher.encoding) if allowed is None else int(np.count_nonzero(allowed))
    groups: dict[int | None, list[Matches]] = {}
    for part in parts:
        for found in by_picture(searcher, part._replace(k=count, allowed=allowed)):
            groups.setdefault(found.label, []).append(found.at(found.rows.argsort()))
    lists, looks = [], np.mean([picture.embeddings[0] for picture in asked.pictures], 0)
    for group in groups.values():  # The lists of one class hold the same rows.
        scores = np.mean([found.scores for found in group], 0, float)
        if asked.texts and len(rows := group[0].rows):
            cosines = np.vecdot(searcher.encoding.column("embeddings", rows)[rows], looks)
            likeness = (scores + cosines) / 2 if asked.box is None else scores
            chances = np.prod([text.chances(rows) for text in asked.texts], 0)
            scores = np.exp(likeness - 1) * chances**TEXT_POWER
        answered = list(dict.fromkeys(label for found in group for label in found.asked))
        whole = group[0]._replace(scores=scores, distances=None, looks=None, asked=answered)
        lists.append(whole.at(highest_first(scores, asked.k)))
    return lists
