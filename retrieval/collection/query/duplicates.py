"""The copies in a collection."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from retrieval.collection.folders import path_in
from retrieval.collection.records import Size, photos_at
from retrieval.collection.searchable import Searchable
from retrieval.data.dataset import Problem
from retrieval.errors import InputError
from retrieval.search.duplicates.finder import Files, Finder
from retrieval.search.duplicates.linking import NEIGHBOURS, Shortlist, nearest_pairs
from retrieval.search.duplicates.verdicts import Verdicts, with_verdicts

NEAR = 0.95  # the cosine from which the user's own vectors count as neighbours


class Duplicate(NamedTuple):
    id: int
    path: str
    name: str  # within the indexed folder
    size: Size
    differences: list[str]  # from the one to keep
    role: str  # keep; spare; reference, for a copy among those compared against; or "" where none is chosen

    @property
    def spare(self) -> bool:
        return self.role == "spare"

    @property
    def caption(self) -> str:
        return ", ".join([*self.differences, *([self.role] if self.role and not self.spare else ())])

    def summary(self) -> dict[str, Any]:
        width, height = self.size or (None, None)
        named = {"id": self.id, "path": self.path, "name": self.name, "width": width, "height": height}
        return named | {"differences": self.differences, "role": self.role}


class Group(NamedTuple):
    images: list[Duplicate]  # the one to keep first
    verified: bool = True  # by pixels, which a collection of vectors has not

    @property
    def keep(self) -> int:
        return self.images[0].id

    def summary(self) -> dict[str, Any]:
        return {"keep": self.keep, "verified": self.verified, "images": [x.summary() for x in self.images]}


class Duplicates(list[Group]):
    """Groups of copies, the largest first."""

    def __init__(
        self,
        groups: Iterable[Group] = (),
        shots: Iterable[list[Duplicate]] = (),
        skipped: Iterable[Problem] = (),
    ) -> None:
        super().__init__(groups)
        self.shots, self.skipped = list(shots), list(skipped)

    def spare(self) -> list[Duplicate]:
        return [image for group in self for image in group.images if image.spare]

    def sections(self) -> list[tuple[str, list[Duplicate]]]:
        """The groups and then the shots, each under its heading."""
        kinds = [("copies" if x.verified else "neighbours, unverified", x.images) for x in self]
        kinds += [("shots of one scene", scene) for scene in self.shots]
        return [(f"Group {at}: {len(x):,} {kind}", x) for at, (kind, x) in enumerate(kinds, 1)]

    def summary(self) -> dict[str, Any]:
        return {
            "groups": [group.summary() for group in self],
            "shots": [{"images": [image.summary() for image in scene]} for scene in self.shots],
            "skipped": [problem._asdict() for problem in self.skipped],
        }


def find_duplicates(
    snapshot: Searchable,
    within: np.ndarray | None,
    against: np.ndarray | None,
    shots: bool,
    min_score: float | None,
    progress: bool,
) -> Duplicates:
    """`within` and `against` are (rows,) bool. None is every image, and nothing to compare against."""
    is_verified = snapshot.state.model is not None
    if min_score is not None and (is_verified or not -1 <= min_score <= 1):
        raise InputError(
            "min_score is a cosine, for a collection of vectors. Photographs are compared by pixels."
        )
    own = snapshot.live if within is None else within & snapshot.live
    if against is not None:
        # Where one folder lies in the other, its images are its own.
        against = against & snapshot.live & ((own & ~against).any() | ~own)
        if not against.any():
            raise InputError("The two folders hold the same images. Give two that differ, or leave one out.")
    rows = np.flatnonzero(own if against is None else own | against)
    is_reference = None if against is None else against[rows]
    if len(rows) < 2:
        return Duplicates()
    if not is_verified:
        return _neighbours(snapshot, rows, is_reference, NEAR if min_score is None else min_score)

    files = _files(snapshot, rows, is_reference)

    def find(store: Verdicts) -> Duplicates:
        finder = Finder(files, store, snapshot.searcher.device, progress)
        found = finder.groups()
        copies = {member.file for group in found for member in group[1:]}
        roles = {x: "reference" if is_reference is not None and is_reference[x] else "spare" for x in copies}
        roles |= {group[0].file: "keep" for group in found}
        groups = [Group(x) for x in _records(snapshot, rows, found, roles)]
        scenes = [[(file, list[str]()) for file in scene] for scene in finder.shots(copies)] if shots else []
        alike = _records(snapshot, rows, scenes, {})
        return Duplicates(groups, alike, finder.problems)

    return with_verdicts(snapshot.folder, find)


def related_images(images: Sequence[tuple[Searchable, int]]) -> list[int]:
    """For images of one model, by their ids: a number that each shares with its copies, and with theirs."""
    places: dict[Searchable, list[int]] = {}
    for place, (snapshot, _) in enumerate(images):
        places.setdefault(snapshot, []).append(place)
    if len(images) < 2 or (first := images[0][0]).state.model is None:
        return list(range(len(images)))
    parts = [_files(x, x.rows_of([images[at][1] for at in own])) for x, own in places.items()]
    files, folder = (parts[0], first.folder) if len(parts) == 1 else (Files.joined(parts), None)
    related = np.empty(len(images), np.int64)
    related[np.concatenate([*places.values()])] = with_verdicts(
        folder, lambda store: Finder(files, store, progress=True).related()
    )
    return related.tolist()


def _files(snapshot: Searchable, rows: np.ndarray, is_reference: np.ndarray | None = None) -> Files:
    images = snapshot.catalogue.images_by_id(snapshot.ids[rows].tolist())
    roots = {number: os.fspath(path) for number, path in snapshot.folders.items()}
    paths = [path_in(roots.get(image.folder), os.fsdecode(image.name)) for image in images]
    digests, stamps = [x.digest for x in images], [(x.size, x.modified) for x in images]
    return Files(paths, digests, snapshot.encoding.embeddings, rows, stamps, is_reference)


def _records(
    snapshot: Searchable,
    rows: np.ndarray,
    groups: Sequence[Sequence[tuple[int, list]]],
    roles: dict[int, str],
) -> list[list[Duplicate]]:
    photos = iter(photos_at(snapshot, rows[[file for group in groups for file, _ in group]]))
    return [[Duplicate(*next(photos)[:4], how, roles.get(file, "")) for file, how in x] for x in groups]


def _neighbours(
    snapshot: Searchable, rows: np.ndarray, is_reference: np.ndarray | None, least: float
) -> Duplicates:
    """Each group is the earliest of some vectors that are linked, with those of them that lie near it."""
    vectors = snapshot.encoding.embeddings
    sides = (
        [np.arange(len(rows))]
        if is_reference is None
        else [*map(np.flatnonzero, (~is_reference, is_reference))]
    )
    places, cosines, nearest = nearest_pairs(
        Shortlist(vectors, rows, NEIGHBOURS), sides, snapshot.searcher.device
    )
    lines, ranks = np.nonzero(cosines >= least - 1e-6)
    linked: dict[int, list[int]] = {}
    for first, second in zip(places[lines].tolist(), nearest[lines, ranks].tolist(), strict=True):
        linked.setdefault(first, []).append(second)
        linked.setdefault(second, []).append(first)
    free, groups = set(linked), []
    for keep in sorted(linked):
        members, reached = [], [keep] if keep in free else []
        while reached:
            members += reached
            free.difference_update(reached)
            frontier = np.array(sorted({x for place in reached for x in linked[place]} & free), np.int64)
            reached = frontier[vectors[rows[frontier]] @ vectors[rows[keep]] >= least - 1e-6].tolist()
        if members[1:]:
            groups.append([(place, list[str]()) for place in members])
    records = _records(snapshot, rows, sorted(groups, key=len, reverse=True), {})
    return Duplicates(Group(images, verified=False) for images in records)
