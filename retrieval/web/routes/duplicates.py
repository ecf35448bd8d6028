"""The API for the groups of copies."""

import threading
from concurrent.futures import Future, wait
from typing import Literal

from fastapi import APIRouter, Response

from retrieval.collection.collection import Collection
from retrieval.collection.export.duplicates import groups_table
from retrieval.collection.export.paths import path_lines
from retrieval.collection.query.duplicates import Duplicates
from retrieval.errors import InputError
from retrieval.web.routes.shapes import FILES, Count, Id, Json, attachment, image_json

PATIENCE = 2  # seconds that a request waits for the search
MOST_MEMBERS = 60

Asked = tuple[str | None, str | None, bool]  # the folder, the one to compare against, and whether shots count


class Search:
    """The first search of a large collection outlasts any request, so it has a thread of its own."""

    def __init__(self, photos: Collection, asked: Asked) -> None:
        self.asked, self.found, self.is_answered = asked, Future[Duplicates](), False
        threading.Thread(target=self._run, args=(photos,), daemon=True).start()

    def _run(self, photos: Collection) -> None:
        try:
            self.found.set_result(photos.duplicates(*self.asked[:2], shots=self.asked[2], progress=True))
        except Exception as error:  # The request raises it.
            self.found.set_exception(error)


def duplicate_routes(photos: Collection) -> APIRouter:
    router, starting, latest = APIRouter(), threading.Lock(), list[Search]()

    def answer(asked: Asked, afresh: bool) -> Duplicates | None:
        """None while a search is under way. There is only one at a time."""
        with starting:
            last = latest[0] if latest else None
            if not last or (last.found.done() and (last.asked != asked or (afresh and last.is_answered))):
                latest[:] = [Search(photos, asked)]
            search = latest[0]
        if not wait([search.found], PATIENCE).done or search.asked != asked:
            return None
        search.is_answered = True
        return search.found.result()

    @router.get("/duplicates")
    def groups(
        folder: str | None = None,
        against: str | None = None,
        shots: bool = False,
        start: Id = 0,
        count: Count = 30,
    ) -> Json:
        """A page of the groups of copies, with up to 60 images of each. While `running`, ask again."""
        if (found := answer((folder, against, shots), afresh=not start)) is None:
            return {"running": True}
        sections = found.sections()
        page = [
            {
                "heading": heading,
                "count": len(images),
                "images": [
                    x.summary() | image_json(x) | {"caption": x.caption} for x in images[:MOST_MEMBERS]
                ],
            }
            for heading, images in sections[start : start + count]
        ]
        counts = {"total": len(sections), "spare": len(found.spare()), "skipped": len(found.skipped)}
        return {"running": False, **counts, "groups": page}

    @router.get("/duplicates/export")
    def export(
        folder: str | None = None,
        against: str | None = None,
        shots: bool = False,
        format: Literal["csv", "paths"] = "csv",
    ) -> Response:
        """All the groups as a table, or the paths of the spare files, as they are now."""
        if latest and not latest[0].found.done():
            raise InputError("The pictures are still being compared. Try again when that has ended.")
        found, (suffix, kind) = photos.duplicates(folder, against, shots=shots), FILES[format]
        spare = [image.path for image in found.spare()]
        content = groups_table(found) if format == "csv" else path_lines(spare, "Export a table instead.")
        name = "duplicates" if format == "csv" else "spare"
        return Response(content, media_type=kind, headers=attachment(f"{name}.{suffix}"))

    return router
