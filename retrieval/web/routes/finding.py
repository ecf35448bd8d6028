"""The API for browsing and searching."""

import hashlib
import os
from pathlib import PurePath
from typing import Annotated

import fastapi
import numpy as np
from fastapi import APIRouter, Depends, Response

from retrieval.collection.collection import Collection
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.query.names import filter_name
from retrieval.collection.query.query import Query
from retrieval.search.ways import offered
from retrieval.web.picture_cache import Pictures
from retrieval.web.routes.shapes import (
    Count,
    Filters,
    Format,
    Id,
    Json,
    Repeated,
    download,
    exportable,
    hit_json,
    locating_in,
)

MOST_FOLDERS = 2000


def search_routes(photos: Collection, pictures: Pictures, upload_limit: int) -> APIRouter:
    router = APIRouter()

    @router.get("/collection")
    def collection() -> Json:
        """Its size, its classes with their counts, and the searches that it offers."""
        snapshot = photos.snapshot()
        state = snapshot.state
        return {
            "name": as_unicode(photos.folder.name),
            "key": hashlib.sha256(os.fsencode(photos.folder)).hexdigest()[:16],
            "count": snapshot.count,
            "model": state.model,
            "classes": [{"class": name, "count": count} for name, count in snapshot.counts.items()],
            "taught": [
                {"name": name, "class": filter_name(name, state.classes)} for name in photos.taught_searches()
            ],
            "searches": offered(state.category_bits) if state.model else ["appearance"],
            "words": snapshot.has_words,
            "upload_limit": upload_limit,
        }

    @router.get("/filters")
    def choices() -> Json:
        """The folders that hold images, outermost first, and the dates that the images span."""
        snapshot = photos.snapshot()
        counts = np.bincount(snapshot.albums[snapshot.live])
        albums = snapshot.facts.album_paths(snapshot.folders)
        folders = {
            str(PurePath(path).parents[up - 1] if up else PurePath(path))
            for path, name in (albums[place] for place in counts.nonzero()[0])
            for up in range(name.count("/") + 1)
            if path and as_unicode(path) == path
        }
        days = snapshot.taken[snapshot.live & ~np.isnat(snapshot.taken)].astype("datetime64[D]")
        return {
            "folders": sorted(sorted(folders, key=lambda path: (path.count(os.sep), path))[:MOST_FOLDERS]),
            "dated": len(days),
            "span": [str(days.min()), str(days.max())] if len(days) else None,
        }

    @router.get("/images")
    def browse(filters: Filters, start: Id = 0, count: Count = 60) -> Json:
        """A page of the images that pass the filters: surest first, or in the order of indexing."""
        hits = photos.browse(Query(**filters), min(start, len(photos)), count)
        notes = {"notes": [*map(as_unicode, hits.notes)]} if hits.notes else {}
        return {"hits": [hit_json(hit) for hit in hits]} | notes

    @router.get("/images/export")
    def export_page(filters: Filters, count: Id = 60, format: Format = "csv") -> Response:
        """The first of those images as a file."""
        count = exportable(min(count, photos.count(query := Query(**filters))), format)
        return download(photos.browse(query, 0, count).labelled(locating_in(format)), "images", format)

    @router.get("/count")
    def count(filters: Filters) -> Json:
        """How many images pass the filters."""
        return {"count": photos.count(Query(**filters))}

    def asked(
        filters: Filters,
        id: Annotated[list[Id] | None, fastapi.Query()] = None,
        upload: Repeated = None,
        text: Repeated = None,
        box: str | None = None,
        by: str = "default",
    ) -> Query:
        return Query([*map(pictures.upload, upload or ())], text=text, id=id, box=box, by=by, **filters)

    @router.get("/search")
    def search(query: Annotated[Query, Depends(asked)], k: Count = 20, start: Id = 0) -> Json:
        """Search by texts, indexed images, uploads, a box in one picture, or filters, alone or together."""
        hits = photos.search(query, k)
        return {
            "texts": query.texts,
            "ruled_out": query.ruled_out,
            "notes": [*map(as_unicode, hits.notes)],
            "searched": hits.searched,
            "matches": hits.matches,
            "matches_well": hits.matches_well,
            "grouped": hits.grouped,
            "headings": hits.headings,
            "objects": [found.summary() for found in hits.objects],
            "hits": [hit_json(hit) for hit in hits[start:]],
        }

    @router.get("/search/export")
    def export(
        query: Annotated[Query, Depends(asked)], k: Count = 20, omit: Id | None = None, format: Format = "csv"
    ) -> Response:
        """The first `k` hits of a search, or of each of its classes, other than `omit`, as a file."""
        hits = photos.search(query, k + 1)
        kept = {hit for group in hits.groups().values() for hit in [x for x in group if x.id != omit][:k]}
        hits = hits.at([at for at, hit in enumerate(hits) if hit in kept])
        return download(hits.labelled(locating_in(format)), "results", format)

    return router
