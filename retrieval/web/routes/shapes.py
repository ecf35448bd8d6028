"""What the API accepts, and the JSON form of what a collection answers."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from retrieval.collection.export.datasets import write_zip
from retrieval.collection.export.formats import coco_files, yolo_files
from retrieval.collection.export.labels import LabelledImages, table_text
from retrieval.collection.export.paths import path_lines
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.query.duplicates import Duplicate
from retrieval.collection.query.locating import Locating
from retrieval.collection.records import Hit, Photo
from retrieval.collection.teaching.taught_search import Mark
from retrieval.data.images import read_header
from retrieval.errors import InputError
from retrieval.web.picture_cache import Pictures, stamp

MOST_HITS = MOST_ANSWERS = 10_000
MOST_EXPORTED, MOST_ZIPPED, MOST_ZIP_BYTES = 100_000, 10_000, 4 * 10**9
MOST_LOCATED = 200  # images not yet read. A browser gives up on a reply after some minutes.
REPEATABLE = {"class", "without", "folder", "text", "id", "upload"}
FILES = {
    "csv": ("csv", "text/csv"),
    "coco": ("json", "application/json"),
    "coco-zip": ("zip", "application/zip"),
    "yolo": ("zip", "application/zip"),
    "paths": ("txt", "text/plain"),
}
ZIPPED = {"coco-zip": (coco_files, "dataset.json"), "yolo": (yolo_files, "dataset.yaml")}
_zipping = threading.Lock()

Json = dict[str, Any]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Ids = Annotated[list[Id], Field(max_length=MOST_ANSWERS)]
Count = Annotated[int, Field(ge=0, le=MOST_HITS)]
Format = Literal["csv", "coco", "coco-zip", "yolo", "paths"]
Repeated = Annotated[list[str] | None, Query()]


def _filters(
    classes: Annotated[list[str] | None, Query(alias="class")] = None,
    without: Repeated = None,
    folder: Repeated = None,
    after: str | None = None,
    before: str | None = None,
    min_score: float | None = None,
) -> Json:
    """As `Query` takes them."""
    lists = {"classes": classes, "without": without, "folder": folder}
    return lists | {"after": after, "before": before, "min_score": min_score}


async def refuse_repeats(request: Request) -> None:
    """Of a parameter that takes one value, the framework would keep the last and drop the rest in silence."""
    for name in request.query_params.keys() - REPEATABLE:
        if len(set(request.query_params.getlist(name))) > 1:
            raise InputError(f"The parameter {name!r} takes one value, and was given several.")


Filters = Annotated[Json, Depends(_filters)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewSearch(Body):
    name: str
    text: str | None = None
    relevant: Ids = []
    like: str | None = None


class Labels(Body):
    relevant: Ids = []
    irrelevant: Ids = []
    unlabel: Ids = []


class Skips(Body):
    ids: Ids


class Answers(Body):
    mark: Mark
    ids: Ids | None = None
    round: Annotated[str, Field(pattern=r"^\d{1,18}(-\d{1,18})*$")] | None = None
    was: Mark = "none"


class Undo(Body):
    revision: str | None = None


class Audit(Body):
    clicks: Annotated[int, Field(ge=1, le=MOST_HITS)] = 200


def hit_json(hit: Hit) -> Json:
    return hit.summary() | image_json(hit)


def photo_json(photo: Photo) -> Json:
    return image_json(photo) | {"objects": [found.summary() for found in photo.objects]}


def upload_json(key: str, path: Path) -> Json:
    return {"upload": key, "size": read_header(path)[0], "picture": f"/api/uploads/{key}/picture"}


def exportable(count: int, form: Format) -> int:
    """Ask before the images are labelled."""
    if count > (most := MOST_ZIPPED if form in ZIPPED else MOST_EXPORTED):
        raise InputError(f"Such a download holds at most {most:,} images. For more, use `retrieval export`.")
    return count


def locating_in(form: Format) -> Locating | None:
    """A dataset has a tight box for every object, and a list the rough ones."""
    return None if form in ("csv", "paths") else Locating(most_new=MOST_LOCATED)


def download(labelled: LabelledImages, title: str, form: Format) -> Response:
    suffix, kind = FILES[form]
    headers = attachment(f"{title}.{suffix}")
    exportable(len(labelled.images), form)
    if form in ZIPPED:
        return StreamingResponse(_zipped(labelled, form), media_type=kind, headers=headers)
    if form == "paths":
        content = path_lines([image.path for image in labelled.images], "Export a table instead.")
    else:
        content = coco_files(labelled, "", False).main if form == "coco" else table_text(labelled).encode()
    return Response(content, media_type=kind, headers=headers)


def _zipped(labelled: LabelledImages, form: str) -> Iterator[bytes]:
    """It is made whole before the reply begins, so that a failure can still be explained."""
    make, name = ZIPPED[form]
    if (files := make(labelled, "dataset", True)).length > MOST_ZIP_BYTES:
        raise InputError(
            f"The pictures take about {files.length / 1e9:,.1f} GB, and a download holds at most "
            f"{MOST_ZIP_BYTES / 1e9:g}. Export fewer, or use `retrieval export`."
        )
    with _zipping, ExitStack() as stack:
        write_zip(name, files, file := stack.enter_context(tempfile.TemporaryFile(dir=Pictures().root)))
        stack.pop_all()

    def parts() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(2**20), b"")

    return parts()


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(as_unicode(name), safe='')}"}


def image_json(image: Hit | Photo | Duplicate) -> Json:
    version = stamp(image.path)
    return {
        "id": image.id,
        "name": as_unicode(image.name),
        "path": as_unicode(image.path),
        "size": image.size,
        "thumbnail": f"/api/images/{image.id}/thumbnail?v={version}",
        "picture": f"/api/images/{image.id}/picture?v={version}",
        "original": f"/api/images/{image.id}/original",
    }
