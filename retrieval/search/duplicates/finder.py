"""Groups of copies among files, each of which has a digest and a vector."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from retrieval.data.dataset import Problem
from retrieval.data.files.suffixes import RAW_SUFFIXES
from retrieval.data.images import ImageError, content_digest
from retrieval.search.duplicates.grouping import File, differences, stars
from retrieval.search.duplicates.linking import Links, components, link
from retrieval.search.duplicates.verdicts import Verdicts
from retrieval.search.duplicates.verifier import Verifier, changed_error

SAME_BYTES = "same bytes"


@dataclass
class Files:
    """n files, which are known by their places here."""

    paths: Sequence[str]
    digests: Sequence[bytes]
    vectors: np.ndarray  # (any, d) float32, of unit length
    rows: np.ndarray  # (n,): where each one's vector is
    stamps: Sequence[tuple[int, int]] = ()  # the length and time of change that each had with its digest
    is_reference: np.ndarray | None = None  # (n,) bool. These are then compared only with the rest.

    @classmethod
    def joined(cls, parts: Sequence["Files"]) -> "Files":
        vectors = np.concatenate([part.vectors[part.rows] for part in parts])
        paths, digests = (
            [x for part in parts for x in part.paths],
            [x for part in parts for x in part.digests],
        )
        return cls(paths, digests, vectors, np.arange(len(vectors)))


class Member(NamedTuple):
    file: int
    differences: list[str]  # from the first of its group, which is the one to keep


@dataclass
class Finder:
    files: Files
    store: Verdicts
    device: Any = None
    progress: bool = False
    _holders: list[list[int]] = field(init=False)  # the files of each distinct picture

    def __post_init__(self) -> None:
        holders: dict[bytes, list[int]] = {}
        for file, digest in enumerate(self.files.digests):
            holders.setdefault(digest, []).append(file)
        self._holders = [*holders.values()]
        self._verifier = Verifier([*holders], self._paths, self.store, self.progress)

    @property
    def problems(self) -> list[Problem]:
        """The files that have been left out so far."""
        return sorted(self._verifier.problems.values())

    def related(self) -> np.ndarray:
        """For each file, a number that it shares with its copies, their copies, and so on."""
        sets, numbers = (
            components(len(self._holders), self._links.copies),
            np.empty(len(self.files.paths), int),
        )
        numbers[np.concatenate(self._holders)] = sets.repeat([*map(len, self._holders)])
        return numbers

    def groups(self) -> list[list[Member]]:
        """The files are looked at as they are now, so that the one to keep is certain to be there."""
        repeated = (place for place, files in enumerate(self._holders) if files[1:])
        present = {x: self._present(x) for x in sorted({*repeated, *np.ravel(self._links.copies).tolist()})}
        present = {place: files for place, files in present.items() if files}
        groups = []
        for keep, others in list(
            stars(self._verifier, self._links.copies, {x: y[0][1] for x, y in present.items()})
        ):
            group = [Member(file, [SAME_BYTES]) for file, _ in present.pop(keep)]
            for place, verdict in others.items():
                group += [Member(file, differences(verdict)) for file, _ in present.pop(place)]
            groups.append(group)
        groups += [[Member(file, [SAME_BYTES]) for file, _ in files] for files in present.values()]
        groups = [[Member(x[0].file, []), *x[1:]] for x in groups if self._counts([file for file, _ in x])]
        return sorted(groups, key=lambda group: (-len(group), group[0].file))

    def shots(self, spare: set[int]) -> list[list[int]]:
        """Files that show one scene and are not copies, leaving out these."""
        sets = components(len(self._holders), self._links.copies + self._links.shots)
        scenes: dict[int, list[int]] = {}
        shot = set(sets[np.ravel(self._links.shots).astype(int)].tolist())
        for scene, files in zip(sets.tolist(), self._holders, strict=True):
            if scene in shot:
                scenes.setdefault(scene, []).extend(file for file in files if file not in spare)
        return [files for files in scenes.values() if files[1:]]

    @cached_property
    def _links(self) -> Links:
        files, sides = self.files, [np.arange(len(self._holders))]
        if (reference := files.is_reference) is not None:
            sides = [np.flatnonzero([x[own].any() for own in self._holders]) for x in (~reference, reference)]
        rows = files.rows[[own[0] for own in self._holders]]
        return link(self._verifier, files.vectors, rows, sides, self.device)

    def _paths(self, place: int) -> list[str]:
        return [self.files.paths[file] for file in self._holders[place]]

    def _counts(self, group: list[int]) -> bool:
        reference = self.files.is_reference
        return len(group) > 1 if reference is None else 0 < reference[group].sum() < len(group)

    def _present(self, place: int) -> list[tuple[int, File]]:
        """The files that still hold a picture, the one to keep first. Two names of one file count once."""
        reference, found = self.files.is_reference, []
        for file, status in self._unchanged(place):
            path = self.files.paths[file]
            facts = File(status.st_size, status.st_mtime_ns, path.lower().endswith(RAW_SUFFIXES))
            is_link, is_other = os.path.islink(path), reference is not None and not reference[file]  # noqa: PTH114
            found.append(((is_link, is_other, facts.modified, len(path)), file, facts))
        firsts: dict[str, tuple[int, File]] = {}
        for _, file, facts in sorted(found):
            firsts.setdefault(os.path.realpath(self.files.paths[file]), (file, facts))
        return [*firsts.values()]

    def _unchanged(self, place: int) -> Iterator[tuple[int, os.stat_result]]:
        for file in self._holders[place]:
            try:
                yield file, self._status(file)
            except ImageError as error:
                self._verifier.note(self.files.paths[file], error)

    def _status(self, file: int) -> os.stat_result:
        path, stamps = self.files.paths[file], self.files.stamps
        with suppress(OSError):  # Reading it will say why.
            status = os.stat(path)  # noqa: PTH116
            if stamps and stamps[file] == (status.st_size, status.st_mtime_ns):
                return status
        if content_digest(path) != self.files.digests[file].hex():
            raise changed_error(path)
        return os.stat(path)  # noqa: PTH116
