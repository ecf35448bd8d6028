"""Thumbnails and uploaded queries, in a private part of the cache folder."""

import hashlib
import io
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from retrieval.common.files import cache_folder, replacing, write_whole
from retrieval.data.images import ImageError, read_image
from retrieval.errors import InputError

THUMBNAIL_SIDE, VIEW_SIDE = 240, 1600
THUMBNAIL_ROOM, UPLOAD_ROOM = 2 * 10**9, 500 * 10**6  # bytes; the oldest files go first


class Pictures:
    def __init__(self) -> None:
        self.root = root = cache_folder("web-1")
        self.thumbnails, self.uploads = root / "thumbnails", root / "uploads"

    def thumbnail(self, path: str | Path, scale: int) -> bytes:
        key = stamp(path)
        cached = self.thumbnails / key[:2] / f"{key}-{scale}.jpg"
        with suppress(FileNotFoundError):
            if content := cached.read_bytes():
                return content
        content = jpeg(path, THUMBNAIL_SIDE * scale)
        # The file only saves time, so a full disk is no obstacle.
        with suppress(OSError):
            write_whole(cached, content)
        return content

    def keep_upload(self, body: Any) -> str:
        """Store a picture under its digest, so that a bookmark of its search outlasts a restart."""
        body.seek(0)
        key = hashlib.file_digest(body, "sha256").hexdigest()[:32]
        body.seek(0)
        with replacing(path := self.uploads / key) as file:
            shutil.copyfileobj(body, file)
        try:
            read_image(path, max_side=32)
        except ImageError as error:
            path.unlink(missing_ok=True)
            raise InputError(f"The picture cannot be read: {error.detail}.") from None
        prune(self.uploads, UPLOAD_ROOM)
        return key

    def upload(self, key: str) -> Path:
        path = self.uploads / key
        if not (key.isalnum() and path.is_file()):
            raise InputError("That uploaded picture is no longer kept. Drop or paste it again.")
        return path

    def tidy(self) -> None:
        prune(self.thumbnails, THUMBNAIL_ROOM)


def stamp(path: str | Path) -> str:
    """Differs between files, and changes with the file. It keys our cache and the browser's."""
    version: tuple[int, ...] = ()
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116  (a Path costs more than the call)
        version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(ascii((os.fspath(path), version)).encode()).hexdigest()[:20]


def jpeg(path: str | Path, side: int) -> bytes:
    """Upright, as the model saw it, and without the file's metadata."""
    stream = io.BytesIO()
    Image.fromarray(read_image(path, max_side=side)).save(stream, "JPEG", quality=85)
    return stream.getvalue()


def prune(folder: Path, room: int) -> None:
    """Keep the newest files that fit in `room` bytes, and at least one."""
    files = []
    for path in folder.rglob("[!.]*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    for place, (_, size, path) in enumerate(sorted(files, reverse=True)):
        room -= size
        if room < 0 and place:
            path.unlink(missing_ok=True)
