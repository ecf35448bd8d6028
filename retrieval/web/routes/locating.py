"""The API of the second stage, which gives a tight box for every object."""

from typing import Annotated

import fastapi
from fastapi import APIRouter

from retrieval.collection.collection import Collection
from retrieval.collection.query.query import Query
from retrieval.web.routes.shapes import Id, Json, Repeated


def locating_routes(photos: Collection) -> APIRouter:
    router = APIRouter()

    @router.get("/detector")
    def detector() -> Json:
        """How much the first word to be located would download, if anything."""
        from retrieval.models.detection import sources

        is_due = photos.snapshot().has_words and not sources.is_here(sources.DEFAULT)
        return {"download": sources.DOWNLOAD_SIZE if is_due else None}

    @router.get("/images/{id}/objects")
    def objects(
        id: Id,
        classes: Annotated[list[str] | None, fastapi.Query(alias="class")] = None,
        text: Repeated = None,
    ) -> Json:
        """Every object of these classes and texts in an image, or of the model's classes, best first."""
        (found,) = photos.locate([id], Query(text=text, classes=classes))
        return {"objects": [x.summary() for x in found]}

    return router
