"""The API for browsing, searching and pictures."""

import os
import tempfile
from collections.abc import Callable
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.photos import Collection
from retrieval.collection.results import Photo
from retrieval.data.images import ImageError
from retrieval.errors import InputError
from retrieval.search.ways import SEARCHES, offered
from retrieval.web.pictures import VIEW_SIDE, Pictures, jpeg
from retrieval.web.shapes import Count, Id, Json, hit_json, photo_json, upload_json


def search_routes(photos: Collection, pictures: Pictures, upload_limit: int) -> APIRouter:
    router = APIRouter()

    @router.get("/collection")
    def collection() -> Json:
        """Its size, its classes with their counts, and the searches that it offers."""
        snapshot = photos.snapshot()
        state = snapshot.state
        return {
            "name": as_unicode(photos.folder.name),
            "count": snapshot.count,
            "model": state.model,
            "classes": [{"class": name, "count": count} for name, count in snapshot.counts.items()],
            "searches": offered(state.category_bits) if state.model else ["appearance"],
            "words": snapshot.has_words,
            "upload_limit": upload_limit,
        }

    @router.get("/images")
    def browse(
        label: Annotated[str | None, Query(alias="class")] = None, start: Id = 0, count: Count = 60
    ) -> Json:
        """A page of one class, surest first, or of all images."""
        return {"hits": [hit_json(hit) for hit in photos.browse(label, min(start, len(photos)), count)]}

    @router.get("/images/{id}")
    def image(id: Id) -> Json:
        """One image, with the objects found in it."""
        return photo_json(_photo(photos, id))

    @router.get("/search")
    def search(
        id: Id | None = None,
        upload: str | None = None,
        text: str | None = None,
        box: str | None = None,
        by: str = "default",
        k: Count = 20,
        classes: Annotated[list[str] | None, Query(alias="class")] = None,
        without: Annotated[list[str] | None, Query()] = None,
        min_score: float | None = None,
    ) -> Json:
        """Search by words, an indexed image or an upload, a box in either, or classes alone."""
        path = None if upload is None else pictures.upload(upload)
        hits = photos.search(
            path,
            k,
            text=text,
            by=by,
            id=id,
            box=box,
            classes=classes or (),
            without=without or (),
            min_score=min_score,
        )
        return {
            "objects": [found.summary() for found in hits.objects],
            "grouped": SEARCHES[by].grouped,
            "matches_well": hits.matches_well,
            "hits": [hit_json(hit) for hit in hits],
        }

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
