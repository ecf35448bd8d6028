"""What the API accepts, and the JSON form of what a collection answers."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.collection.results import Hit, Photo
from retrieval.data.images import read_header
from retrieval.web.pictures import stamp

MOST_HITS = 10_000

Json = dict[str, Any]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Count = Annotated[int, Field(ge=0, le=MOST_HITS)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewLesson(Body):
    name: str
    text: str | None = None
    relevant: list[Id] = []


class Labels(Body):
    relevant: list[Id] = []
    irrelevant: list[Id] = []
    unlabel: list[Id] = []


class Skips(Body):
    ids: list[Id]


class Audit(Body):
    clicks: Annotated[int, Field(ge=1, le=MOST_HITS)] = 200


def hit_json(hit: Hit) -> Json:
    return hit.summary() | _image_json(hit)


def photo_json(photo: Photo) -> Json:
    return _image_json(photo) | {"objects": [found.summary() for found in photo.objects]}


def upload_json(key: str, path: Path) -> Json:
    return {"upload": key, "size": read_header(path)[0], "picture": f"/api/uploads/{key}/picture"}


def _image_json(image: Hit | Photo) -> Json:
    version = stamp(image.path)
    return {
        "id": image.id,
        "name": as_unicode(image.name),
        "path": as_unicode(image.path),
        "size": image.size,
        "thumbnail": f"/api/images/{image.id}/thumbnail?v={version}",
        "picture": f"/api/images/{image.id}/picture?v={version}",
    }
