"""One query in one or more collections: its request to each, and their lists as one list of hits."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

from retrieval.collection.export.labels import LabelledImage, LabelledImages
from retrieval.collection.query.labelling import label_images, labelling_classes, locate_objects
from retrieval.collection.query.locating import Locating
from retrieval.collection.query.names import Source
from retrieval.collection.query.pictures import query_pictures
from retrieval.collection.query.query import Query
from retrieval.collection.query.results import Results
from retrieval.collection.query.selection import Selection
from retrieval.collection.records import Hit, Located, hits_of
from retrieval.common.checks import whole_number
from retrieval.errors import InputError
from retrieval.search.classes import ImageClass, WordClass
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.ways import SEARCHES, offered, search_for


class PlacedHit(Hit):
    """A hit and its collection, within which its id counts."""

    collection: Path

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"collection": str(self.collection)}


class Plan:
    """It has a search to call for each collection, and makes `results` of the lists that they give."""

    def __init__(self, query: Query, sources: Sequence[Source], k: int, start: int = 0) -> None:
        self.query, self.start = query, whole_number("start", start, least=0)
        self.end = self.start + whole_number("k", k, least=0)
        self.parts = [Selection(query, x, [other for other in sources if other is not x]) for x in sources]
        state = self.parts[0].snapshot.state
        if SEARCHES[query.by].grouped and not state.classes:
            raise InputError(f"A collection of vectors has no classes, so it has no search by {query.by}.")
        if query.pictures and query.by not in offered(state.category_bits):
            raise InputError("This model hashes whole images and has no category codes. Search by semantic.")
        if sources[1:] and query.ids:
            raise InputError("Each collection has its own ids. To search several, give the image's path.")
        if sources[1:] and query.by == "clusters":
            raise InputError("Each collection has its own clusters. Search one at a time, or in another way.")
        self.pictures = query_pictures(self.parts)
        self._requests = {part: self._request(part) for part in self.parts if part.snapshot.count}
        self.searches = [
            partial(search_for(x), part.snapshot.searcher, x) for part, x in self._requests.items()
        ]

    def results(self, found: Sequence[list[Matches]], placed: bool = False) -> Results:
        """The lists of several collections are merged by the keys that each was sorted by."""
        query, classes = self.query, self.parts[0].snapshot.state.classes
        groups: dict[int | None, list[tuple[bool, float, int, Hit]]] = {}
        for part, lists in zip(self._requests, found, strict=True):
            for matches in (x.at(slice(self.start, None)) if self.start else x for x in lists):
                missed = repeat(False) if matches.held is None else (~matches.held).tolist()
                looks = repeat(0) if matches.looks is None else matches.looks.tolist()
                keys = missed, (-matches.scores).tolist(), looks
                hits = self._hits(part, matches, placed)
                groups.setdefault(matches.label, []).extend(zip(*keys, hits, strict=False))
        ranked = [x for group in groups.values() for x in sorted(group, key=itemgetter(0, 1, 2))[: self.end]]
        if query.min_score is not None:  # The classes have applied it already, if it is their threshold.
            least = query.min_score if query.threshold is None else -math.inf
            ranked = [x for x in ranked if not x[0] and x[3].score >= least]
        results = Results(map(itemgetter(3), ranked), self._labelled, self._located)
        results.grouped = bool(self.pictures) and SEARCHES[query.by].grouped
        results.searched, results.notes = sum(part.count() for part in self.parts), self._notes()
        results.pictures = [picture.objects for picture in self.pictures]
        if query.texts and not self.pictures:
            results.matches = sum(not missed for missed, *_ in ranked)
            enough = (math.prod(x.term.enough for x in asked.texts) for asked in self._requests.values())
            results.matches_well = results.matches > 0 and results[0].score > next(enough)
        for matches in (x for lists in found for x in lists if x.asked):
            results.headings[classes[matches.label or 0]] = " and ".join(classes[n] for n in matches.asked)
        return results

    def _request(self, part: Selection) -> Request:
        query, pictures = self.query, self.pictures
        return Request(
            self.end,
            query.by,
            [picture.encoding for picture in pictures],
            pictures[0].box if pictures else None,
            cast(list[WordClass], part.classes(part.texts)),
            part.classes(x for x in part.wanted if pictures or x not in part.texts),
            part.classes(part.unwanted),
            part.allowed,
            query.threshold,
            query.clusters,
            query.reach,
        )

    def _hits(self, part: Selection, matches: Matches, placed: bool) -> list[Hit]:
        """Unless the search says what matched, a hit shows the class that was asked for, or else its own."""
        snapshot, asked = part.snapshot, self._requests[part]
        shown: ImageClass | None = None
        if matches.objects is None and matches.boxes is None:
            if matches.label is not None:
                shown = snapshot.searcher.trained_class(matches.label)
            elif named := [*(() if self.pictures else asked.texts), *asked.wanted]:
                shown = named[0]
            else:
                picture = asked.pictures[0] if asked.pictures else snapshot.encoding[[]]
                matches = matches._replace(objects=snapshot.searcher.telling_objects(picture, matches.rows))
        hits = hits_of(snapshot, matches, shown)
        if placed:
            hits = [PlacedHit(*hit) for hit in hits]
            for hit in hits:
                vars(hit)["collection"] = snapshot.folder
        return hits

    def _notes(self) -> list[str]:
        part = self.parts[0]
        if not part.ruled_out:
            return part.hints
        read = [*(repr(x.name) for x in part.texts), *(f"without {x.name!r}" for x in part.ruled_out)]
        return [f"The text was read as: {', '.join(read)}. Double quotes keep a phrase whole.", *part.hints]

    def _by_part(self, hits: Sequence[Hit]) -> Iterator[tuple[Selection, list[Hit]]]:
        for part in self.parts:
            folder = part.snapshot.folder
            yield part, [hit for hit in hits if getattr(hit, "collection", folder) == folder]

    def _located(self, hits: Sequence[Hit], locating: Locating) -> list[list[Located]]:
        objects = dict[str, list[Located]]()
        for part, own in self._by_part(hits):
            found = locate_objects(part, labelling_classes(part), [hit.id for hit in own], locating)
            objects |= zip((hit.path for hit in own), found, strict=True)
        return [objects[hit.path] for hit in hits]

    def _labelled(self, hits: Sequence[Hit], locating: Locating | None) -> LabelledImages:
        images, classes = dict[str, LabelledImage](), list[str]()
        for part, own in self._by_part(hits):
            classes, labelled = label_images(part, labelling_classes(part), own, locating=locating)
            images |= {image.path: image for image in labelled}
        return LabelledImages(classes, [images[hit.path] for hit in hits])
