"""The API for the images themselves, and for uploads."""

import tempfile
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from retrieval.collection.collection import Collection
from retrieval.collection.records import Photo
from retrieval.common.threads import default_threads
from retrieval.data.images import ImageError, read_header
from retrieval.errors import InputError
from retrieval.web.picture_cache import VIEW_SIDE, Pictures, jpeg
from retrieval.web.routes.shapes import Id, Json, attachment, photo_json, upload_json


def picture_routes(photos: Collection, pictures: Pictures) -> APIRouter:
    router = APIRouter()
    # Threads of their own: a page of large photographs does not hold up a label.
    decoders = CapacityLimiter(min(default_threads(), 8))

    async def respond(read: Callable[[], bytes], lasting: bool) -> Response:
        try:
            content = await to_thread.run_sync(read, limiter=decoders)
        except ImageError as error:
            raise HTTPException(404, f"The picture cannot be shown: {error.detail}.") from None
        caching = "private, max-age=604800, immutable" if lasting else "no-cache"
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": caching})

    @router.get("/images/{id}")
    def image(id: Id) -> Json:
        """One image, with the objects found in it."""
        return photo_json(_photo(photos, id))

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
