"""Each photograph's folder and the time at which it was taken, as arrays that filters can scan.

Both can be worked out again, from the catalogue and the files' headers. So a collection that lacks them gains
them without being encoded, and a damaged copy is only made anew.
"""

import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.store.arrays import read_npz
from retrieval.collection.store.catalogue import Catalogue
from retrieval.common.files import absolute, replacing
from retrieval.errors import DamageError

FILE = "facts-1.npz"
UNREAD, NO_FILE = 0, 1  # in place of a digest


@dataclass(frozen=True)
class Facts:
    """The first three go by id."""

    taken: np.ndarray  # datetime64[s] on the camera's clock, or NaT
    digests: np.ndarray  # uint32: a checksum of the content that `taken` was read from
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
            for inner, outer in ((whole, root), (whole.resolve(), root.resolve())):
                if outer.is_relative_to(inner):
                    found |= self.album_folders == number
                elif inner.is_relative_to(outer):
                    found |= (self.album_folders == number) & self._starting(inner.relative_to(outer))
        return found if found.any() else self._starting(Path(wanted))

    def _starting(self, name: Path) -> np.ndarray:
        return np.strings.startswith(self.album_names, os.fsencode(name.as_posix()) + b"/")


def read_facts(folder: Path) -> Facts | None:
    try:
        return Facts(**read_npz(folder / FILE)) if (folder / FILE).exists() else None
    except (DamageError, TypeError):
        raise DamageError(f"{folder / FILE} is damaged. The next `retrieval index` makes it again.") from None


def facts_of(catalogue: Catalogue, again: bool = False, times: Mapping[bytes, str] | None = None) -> Facts:
    """As of the latest commit. With `again`, files that were out of reach are looked for once more.

    The files whose digests are in `times` are not opened.
    """
    saved, revision = None, zlib.crc32(catalogue.revision().encode())
    with suppress(DamageError):
        saved = read_facts(catalogue.folder)
    is_current = saved is not None and saved.revision == revision
    if saved and is_current and not (again and (saved.digests[saved.albums > 0] == UNREAD).any()):
        return saved
    facts = _gathered(catalogue, saved, times or {})
    with suppress(OSError), replacing(catalogue.folder / FILE) as file:  # The disk may be read-only.
        np.savez(file, **vars(facts))
    return facts


def _gathered(catalogue: Catalogue, saved: Facts | None, times: Mapping[bytes, str]) -> Facts:
    with catalogue.transaction():
        revision, count = zlib.crc32(catalogue.revision().encode()), catalogue.last_id() + 1
        roots = {number: root for number, root in folders_of(catalogue).items() if os.path.isdir(root)}  # noqa: PTH112
        images = catalogue.select("SELECT id, folder, name, digest FROM images WHERE present")
    taken, digests = np.full(count, np.datetime64("NaT", "s")), np.zeros(count, np.uint32)
    if saved is not None and len(saved.taken) <= count:
        taken[: len(saved.taken)], digests[: len(saved.taken)] = saved.taken, saved.digests
    places, albums = {(-1, b""): 0}, np.zeros(count, np.int32)
    ids = np.array([image[0] for image in images], np.int64)
    albums[ids] = [places.setdefault((x[1], x[2][: x[2].rfind(b"/") + 1]), len(places)) for x in images]
    present = np.array([zlib.crc32(x[3]) | 2 if x[3] else NO_FILE for x in images], np.uint32)
    given = [at for at, image in enumerate(images) if image[3] in times] if times else []
    taken[ids[given]], digests[ids[given]] = [times[images[at][3]] for at in given], present[given]
    stale = [at for at in np.flatnonzero(digests[ids] != present).tolist() if images[at][1] in roots]
    paths = (path_in(roots[images[at][1]], os.fsdecode(images[at][2])) for at in stale)
    for at, time in zip(stale, _times(paths), strict=False):
        if time is not None:
            taken[ids[at]], digests[ids[at]] = time, present[at]
    numbers, names = zip(*places, strict=True)
    return Facts(taken, digests, albums, np.array(numbers), np.array(names), np.array(revision))


def _times(paths: Iterable[str]) -> Iterable[np.datetime64 | None]:
    """NaT where a file names no time, and None where it is out of reach."""
    for path in paths:
        from retrieval.data.images import ImageError, opened
        from retrieval.data.images.errors import OUT_OF_REACH

        try:
            with opened(path) as picture:
                yield np.datetime64(picture.taken(), "s")
        except ImageError as error:
            yield None if error.cause in OUT_OF_REACH else np.datetime64("NaT", "s")
