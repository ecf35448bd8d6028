"""The API for browsing, searching and pictures."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Annotated

import numpy as np
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.filtering import class_name
from retrieval.collection.photos import Collection
from retrieval.collection.results import Photo, Results
from retrieval.data.images import ImageError, read_header
from retrieval.errors import InputError
from retrieval.search.ways import offered
from retrieval.web.pictures import VIEW_SIDE, Pictures, jpeg
from retrieval.web.shapes import (
    Count,
    Filters,
    Format,
    Id,
    Json,
    attachment,
    download,
    hit_json,
    photo_json,
    upload_json,
)

MOST_FOLDERS = 2000
Finder = Callable[[int], Results]  # a search, given its k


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
            "taught": [{"name": name, "class": class_name(name, state.classes)} for name in photos.lessons()],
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
        hits = photos.browse(filters.pop("classes"), min(start, len(photos)), count, **filters)
        return {"hits": [hit_json(hit) for hit in hits]}

    @router.get("/images/export")
    def export_page(filters: Filters, count: Id = 60, format: Format = "csv") -> Response:
        """The first of those images as a file."""
        hits = photos.browse(filters.pop("classes"), 0, min(count, len(photos)), **filters)
        return download(hits.entries(), "images", format)

    @router.get("/images/{id}")
    def image(id: Id) -> Json:
        """One image, with the objects found in it."""
        return photo_json(_photo(photos, id))

    def finder(
        filters: Filters,
        id: Id | None = None,
        upload: str | None = None,
        text: str | None = None,
        box: str | None = None,
        by: str = "default",
        min_score: float | None = None,
    ) -> Finder:
        path = None if upload is None else pictures.upload(upload)
        return partial(photos.search, path, text=text, by=by, id=id, box=box, min_score=min_score, **filters)

    @router.get("/search")
    def search(find: Annotated[Finder, Depends(finder)], k: Count = 20, start: Id = 0) -> Json:
        """Search by words, an indexed image or an upload, a box in either, or filters alone."""
        hits = find(k)
        return {
            "objects": [found.summary() for found in hits.objects],
            "grouped": hits.grouped,
            "headings": hits.headings,
            "matches_well": hits.matches_well,
            "hits": [hit_json(hit) for hit in hits[start:]],
        }

    @router.get("/count")
    def count(filters: Filters) -> Json:
        """How many images pass the filters."""
        return {"count": photos.count(**filters)}

    @router.get("/search/export")
    def export(
        find: Annotated[Finder, Depends(finder)],
        k: Count = 20,
        omit: Id | None = None,
        format: Format = "csv",
    ) -> Response:
        """The first `k` hits of a search, or of each of its classes, other than `omit`, as a file."""
        groups = (found := find(k + 1)).groups().values()
        hits = (hit for group in groups for hit in [x for x in group if x.id != omit][:k])
        return download(Results(hits, answers=found.answers).entries(), "results", format)

    return router


def picture_routes(photos: Collection, pictures: Pictures) -> APIRouter:
    router = APIRouter()
    # Threads of their own: a page of large photographs does not hold up a label.
    decoders = CapacityLimiter(min(os.cpu_count() or 1, 8))

    async def respond(read: Callable[[], bytes], lasting: bool) -> Response:
        try:
            content = await to_thread.run_sync(read, limiter=decoders)
        except ImageError as error:
            raise HTTPException(404, f"The picture cannot be shown: {error.detail}.") from None
        caching = "private, max-age=604800, immutable" if lasting else "no-cache"
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": caching})

    @router.get("/images/{id}/thumbnail")
    async def thumbnail(
        id: Id, scale: Annotated[int, Query(ge=1, le=2)] = 1, v: str | None = None
    ) -> Response:
        """A JPEG of at most 240 pixels a side, times `scale`."""
        return await respond(lambda: pictures.thumbnail(_photo(photos, id).path, scale), v is not None)

    @router.get("/images/{id}/picture")
    async def picture(id: Id, v: str | None = None) -> Response:
        """A JPEG of at most 1,600 pixels a side."""
        return await respond(lambda: jpeg(_photo(photos, id).path, VIEW_SIDE), v is not None)

    @router.get("/images/{id}/original")
    def original(id: Id) -> Response:
        """The file itself, with its metadata."""
        path = _photo(photos, id).path
        try:
            read_header(path)  # The names of a user's own vectors could lead to any file.
        except ImageError as error:
            raise HTTPException(404, f"The file cannot be given: {error.detail}.") from None
        return FileResponse(
            path, media_type="application/octet-stream", headers=attachment(PurePath(path).name)
        )

    @router.post("/uploads", status_code=201)
    async def upload(request: Request) -> Json:
        """Keep the picture that is the request's body, to search by."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise InputError("Send the picture itself as the body, as curl --data-binary does, not a form.")
        with tempfile.TemporaryFile(dir=pictures.root) as body:  # Many clients' bodies would fill the memory.
            async for part in request.stream():
                body.write(part)
            key = await to_thread.run_sync(pictures.keep_upload, body, limiter=decoders)
        return await to_thread.run_sync(uploaded, key)

    @router.get("/uploads/{key}")
    def uploaded(key: str) -> Json:
        """An upload's size, and the address of its picture."""
        return upload_json(key, pictures.upload(key))

    @router.get("/uploads/{key}/picture")
    async def uploaded_picture(key: str) -> Response:
        """A JPEG of at most 1,600 pixels a side."""
        return await respond(lambda: jpeg(pictures.upload(key), VIEW_SIDE), lasting=True)

    return router


def _photo(photos: Collection, number: int) -> Photo:
    if photos.snapshot().row_of(number) < 0:
        raise HTTPException(404, f"The collection has no image with the id {number}.")
    return photos.get(number)
