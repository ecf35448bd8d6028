"""Each photograph's folder and the time at which it was taken, as arrays that filters can scan.

Both can be worked out again, from the catalogue, sidecars and the files' headers. So a collection that lacks
them gains them without being encoded, and a damaged copy is only made anew.
"""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.store.arrays import read_npz
from retrieval.collection.store.catalogue import Catalogue, Image
from retrieval.common.files import absolute, replacing
from retrieval.errors import DamageError

FILE = "facts-1.npz"
BLOCK = 20_000  # images at a time
UNREAD = 0  # in place of a digest


@dataclass(frozen=True)
class Facts:
    """The first three go by id."""

    taken: np.ndarray  # datetime64[s] on the camera's clock, or NaT
    digests: np.ndarray  # uint32: a checksum of the content, name and stamp that `taken` was read for
    albums: np.ndarray  # int32: a place in the next two; 0 for an image that has gone
    album_folders: np.ndarray  # the number of each album's indexed folder
    album_names: np.ndarray  # bytes: its name within that folder, ending in a slash unless it is empty
    revision: np.ndarray  # a checksum of the commit that they describe

    def album_paths(self, folders: dict[int, Path]) -> list[tuple[str, str]]:
        """The whole path and the name of each album."""
        names = map(os.fsdecode, self.album_names.tolist())
        pairs = zip(self.album_folders.tolist(), names, strict=True)
        return [(path_in(folders.get(number), name), name) for number, name in pairs]

    def albums_under(self, wanted: str | os.PathLike[str], folders: dict[int, Path]) -> np.ndarray:
        """(albums,) bool. `wanted` is a path, or else a name within the indexed folders."""
        found, whole = np.zeros(len(self.album_names), bool), absolute(wanted)
        for number, root in folders.items():
            for inner, outer in ((whole, root), (_real(whole), _real(root))):
                if outer.is_relative_to(inner):
                    found |= self.album_folders == number
                elif inner.is_relative_to(outer):
                    found |= (self.album_folders == number) & self._starting(inner.relative_to(outer))
        return found if found.any() else self._starting(Path(wanted))

    def _starting(self, name: Path) -> np.ndarray:
        return np.strings.startswith(self.album_names, os.fsencode(name.as_posix()) + b"/")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it never fails on a loop of links.


def read_facts(folder: Path) -> Facts | None:
    try:
        return Facts(**read_npz(folder / FILE)) if (folder / FILE).exists() else None
    except (DamageError, TypeError):
        raise DamageError(f"{folder / FILE} is damaged. The next `retrieval index` makes it again.") from None


def facts_of(catalogue: Catalogue, again: bool = False) -> Facts:
    """As of the latest commit. With `again`, files that were out of reach are looked for once more."""
    saved, revision = None, zlib.crc32(catalogue.revision().encode())
    with suppress(DamageError):
        saved = read_facts(catalogue.folder)
    is_current = saved is not None and saved.revision == revision
    if saved and is_current and not (again and (saved.digests[saved.albums > 0] == UNREAD).any()):
        return saved
    facts = _gathered(catalogue, saved)
    with suppress(OSError), replacing(catalogue.folder / FILE) as file:  # The disk may be read-only.
        np.savez(file, **vars(facts))
    return facts


def _gathered(catalogue: Catalogue, saved: Facts | None) -> Facts:
    with catalogue.transaction():
        revision, count = zlib.crc32(catalogue.revision().encode()), catalogue.last_id() + 1
        roots = {number: root for number, root in folders_of(catalogue).items() if os.path.isdir(root)}  # noqa: PTH112
        images = catalogue.select("SELECT id, folder, name, digest, changed FROM images WHERE present")
    taken, digests = np.full(count, np.datetime64("NaT", "s")), np.zeros(count, np.uint32)
    if saved is not None and len(saved.taken) <= count:
        taken[: len(saved.taken)], digests[: len(saved.taken)] = saved.taken, saved.digests
    places, albums = {(-1, b""): 0}, np.zeros(count, np.int32)
    ids = np.array([image[0] for image in images], np.int64)
    albums[ids] = [places.setdefault((x[1], x[2][: x[2].rfind(b"/") + 1]), len(places)) for x in images]
    wanted = np.array([zlib.crc32(b"%d %d %b%b" % (x[1], x[4] or 0, x[2], x[3] or b"")) | 1 for x in images])
    stale = np.flatnonzero(digests[ids] != wanted)
    digests[ids[stale]] = UNREAD
    for start in range(0, len(stale), BLOCK):
        some = stale[start : start + BLOCK]
        times = np.array(_times(catalogue, catalogue.images_by_id(ids[some].tolist()), roots), object)
        some, times = some[is_read := times.astype(bool)], times[is_read]
        taken[ids[some]], digests[ids[some]] = times, wanted[some]
    numbers, names = zip(*places, strict=True)
    return Facts(taken, digests, albums, np.array(numbers), np.array(names), np.array(revision))


def _times(catalogue: Catalogue, images: list[Image], roots: dict[int, Path]) -> list[str | None]:
    """Each is "NaT" if nothing names a time, and None if the file is out of reach."""
    from retrieval.data.images.dates import time_taken
    from retrieval.data.images.sidecars import sidecars_in, sidecars_of

    recorded, listed = (
        {x[0]: x[1] for x in catalogue.contents([x.digest for x in images])},
        cache(sidecars_in),
    )

    def time_of(image: Image) -> str | None:
        path = path_in(roots[image.folder], os.fsdecode(image.name))
        if (sidecars := listed(path.rpartition(os.sep)[0] + os.sep)) is None:
            return None
        within = recorded.get(image.digest) or _time_within(image, path)
        return within and time_taken(
            within, path, sidecars_of(path, sidecars.__contains__) if sidecars else ()
        )

    return [time_of(image) if image.folder in roots else None for image in images]


def _time_within(image: Image, path: str) -> str | None:
    """For an image that an older release indexed. Another picture may have taken its file's name since."""
    from retrieval.data.images import ImageError, opened
    from retrieval.data.images.errors import OUT_OF_REACH

    try:
        with opened(path) as picture:
            status = Path(path).stat()
            is_untouched = (status.st_size, status.st_ctime_ns) == (image.size, image.changed)
            is_same = is_untouched or image.digest is None or picture.digest()[:-2] == image.digest.hex()[:-2]
            return picture.taken() if is_same else None
    except ImageError as error:
        return None if image.digest or error.cause in OUT_OF_REACH else "NaT"
