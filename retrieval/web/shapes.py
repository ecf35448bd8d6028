"""What the API accepts, and the JSON form of what a collection answers."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from retrieval.collection.export.datasets import coco_text
from retrieval.collection.export.labels import Entry, table_text
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.results import Hit, Photo
from retrieval.data.images import read_header
from retrieval.web.pictures import stamp

MOST_HITS = 10_000

Json = dict[str, Any]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Count = Annotated[int, Field(ge=0, le=MOST_HITS)]
Mark = Literal["confirmed", "rejected", "skipped", "none"]
Format = Literal["csv", "coco", "paths"]
Repeated = Annotated[list[str] | None, Query()]


def _filters(
    classes: Annotated[list[str] | None, Query(alias="class")] = None,
    without: Repeated = None,
    folder: Repeated = None,
    after: str | None = None,
    before: str | None = None,
) -> Json:
    lists = {"classes": classes or (), "without": without or (), "folder": folder or ()}
    return lists | {"after": after, "before": before}


Filters = Annotated[Json, Depends(_filters)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewLesson(Body):
    name: str
    text: str | None = None
    relevant: list[Id] = []
    like: str | None = None


class Labels(Body):
    relevant: list[Id] = []
    irrelevant: list[Id] = []
    unlabel: list[Id] = []


class Skips(Body):
    ids: list[Id]


class Answers(Body):
    mark: Mark
    ids: list[Id] | None = None
    round: Annotated[str, Field(pattern=r"^\d{1,18}(-\d{1,18})*$")] | None = None
    was: Mark = "none"


class Undo(Body):
    revision: str | None = None


class Audit(Body):
    clicks: Annotated[int, Field(ge=1, le=MOST_HITS)] = 200


def hit_json(hit: Hit) -> Json:
    return hit.summary() | _image_json(hit)


def photo_json(photo: Photo) -> Json:
    return _image_json(photo) | {"objects": [found.summary() for found in photo.objects]}


def upload_json(key: str, path: Path) -> Json:
    return {"upload": key, "size": read_header(path)[0], "picture": f"/api/uploads/{key}/picture"}


def download(entries: list[Entry], title: str, form: Format) -> Response:
    if form == "paths":
        content, kind, suffix = (
            as_unicode("".join(f"{entry.path}\n" for entry in entries)),
            "text/plain",
            "txt",
        )
    elif form == "coco":
        content, kind, suffix = coco_text(entries), "application/json", "json"
    else:
        content, kind, suffix = table_text(entries), "text/csv", "csv"
    return Response(content, media_type=kind, headers=attachment(f"{title}.{suffix}"))


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(as_unicode(name), safe='')}"}


def _image_json(image: Hit | Photo) -> Json:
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
