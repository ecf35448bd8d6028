"""Bringing a collection up to date: scan, read, plan, and commit.

New photographs are committed as they are encoded. Every change to an existing id waits for the plan, and
all of them are one commit. So wherever an update is killed, each id is still on its photograph.
"""

import logging
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.facts import facts_of
from retrieval.collection.folders import folders_of, path_in
from retrieval.collection.records import IndexReport
from retrieval.collection.store.catalogue import Catalogue, Image
from retrieval.collection.store.snapshot import Snapshot
from retrieval.collection.store.state import State
from retrieval.collection.store.writer import BLOCK, add_rows, tidy
from retrieval.collection.sync.catching_up import catch_up
from retrieval.collection.sync.contents import Arrival, Content, gather, records_of
from retrieval.collection.sync.encoding import Encoder
from retrieval.collection.sync.membership import drop_folder, enter_folders, has_read_all
from retrieval.collection.sync.plan import Plan
from retrieval.collection.sync.scanning import File, Scan, scan
from retrieval.collection.sync.scopes import Scope, known_scopes
from retrieval.collection.sync.staging import UPDATE, Staging
from retrieval.data.images.errors import OUT_OF_REACH

if TYPE_CHECKING:
    from retrieval.models.trained import Model

log = logging.getLogger(__name__)


def update(
    catalogue: Catalogue, model: Callable[[], "Model"], paths: list[Path], progress: bool
) -> IndexReport:
    """Follow these folders, or with none all that are known. The caller holds the lock."""
    scans = {scope: scan(catalogue, scope) for scope in enter_folders(catalogue, paths)}
    for scope, found in scans.items():
        if found.stand_in:
            log.warning(
                "%s is not the folder that was indexed there, and may be unmounted. Its images are kept and "
                "nothing is added. If it was replaced, --forget it and index it again.",
                scope.root,
            )
        elif found.emptied:
            log.warning(
                "%s holds no pictures. Its images are kept, in case it is only unmounted.", scope.path
            )
        for folder, kept in found.kept.items():
            log.warning(
                "%s is passed over, but its %d images stay in the collection until you --forget it.",
                *(folder, kept),
            )
    scans = {scope: found for scope, found in scans.items() if os.path.isdir(scope.root)}  # noqa: PTH112
    report = Update(catalogue, scans, Snapshot(catalogue), model, progress).run()
    for number, root in folders_of(catalogue).items():
        if not os.path.isdir(root):  # noqa: PTH112
            held = catalogue.select("SELECT count(*) FROM images WHERE folder = ? AND present", number)
            report.out_of_reach += held[0][0]
            log.warning("%s cannot be found. Its images are kept: index its new place, or --forget it.", root)
    report.total = tidy(catalogue, lambda: has_read_all(catalogue))
    catch_up(catalogue, progress)
    facts_of(catalogue, again=True)
    return report


class Update:
    """One pass over the files that `scans` found. With no `snapshot` or `model`, only digests count."""

    def __init__(
        self,
        catalogue: Catalogue,
        scans: dict[Scope, Scan],
        snapshot: Snapshot | None,
        model: "Callable[[], Model] | None",
        progress: bool,
    ) -> None:
        self.catalogue, self.scans, self.snapshot, self.model = catalogue, scans, snapshot, model
        self.label = "Indexing" if progress else None
        self.files = [file for x in scans.values() for file in sorted([*x.new, *x.touched])]
        self.touched = {file: number for x in scans.values() for file, number in x.touched.items()}
        self.missing = [number for x in scans.values() for number in x.missing]
        self.problems = [problem for x in scans.values() for problem in x.problems]
        self.staging = Staging(catalogue.folder / UPDATE, catalogue.state())
        self.elsewhere: list[Scan] = []  # of the other folders, once there is anything to follow

    def run(self, adding: bool = True) -> IndexReport:
        """Unless `adding`, files that are new to the collection are left for later."""
        report = IndexReport(unchanged=sum(x.unchanged for x in self.scans.values()))
        report.out_of_reach = sum(len(x.out_of_reach) for x in self.scans.values())
        report.passed_over = [folder for x in self.scans.values() for folder in x.passed_over]
        if self.files or self.missing:
            self._follow(report, adding)
        elif not self._is_as_recorded():
            self._commit([], [], last=True)
        self.staging.clear()
        report.skipped = sorted(self.problems)
        return report

    def _follow(self, report: IndexReport, adding: bool) -> None:
        plan, held = self._plan(), list[Arrival]()
        encoder, chunks = self.read(self.files, plan.loose)
        with closing(chunks):
            for chunk in chunks:
                waits = plan.contenders(chunk) | {at for at, x in enumerate(chunk) if x.file in self.touched}
                waiting = [chunk[place] for place in sorted(waits)]
                self.staging.keep([x for x in waiting if x.content.digest not in encoder.known])
                held += (Arrival(file, self.staging.contents.get(x.digest, x)) for file, x in waiting)
                if adding and (new := [x for place, x in enumerate(chunk) if place not in waits]):
                    self._commit(new, [None] * len(new))
                    report.added += len(new)
        self.problems += encoder.problems
        unread = {problem.path for problem in encoder.problems if problem.cause in OUT_OF_REACH}
        kept = {number for file, number in self.touched.items() if file.path in unread}
        report.out_of_reach += len(kept)
        owners = self._owners(plan, held, kept)
        left = {*self.missing, *self.touched.values()} - kept - {owner.id for owner in owners if owner}
        removed = [image for image in plan.loose if image.id in left]
        _count(report, held, owners, removed)
        entering = [(x, owner) for x, owner in zip(held, owners, strict=True) if owner or adding]
        self._commit([x for x, _ in entering], [owner for _, owner in entering], removed, last=True)

    def _plan(self) -> Plan:
        """A photograph may have come from any folder, so the others are scanned too."""
        others = [scope for scope in known_scopes(self.catalogue).values() if scope not in self.scans]
        self.elsewhere = [scan(self.catalogue, scope) for scope in others]
        scans = *self.scans.values(), *self.elsewhere
        vanished = {number for x in scans for number in (*x.missing, *x.touched.values())}
        ids = vanished.union(*(x.out_of_reach for x in scans))
        loose = self.catalogue.images_by_id(sorted(ids)) + self.catalogue.images("NOT present")
        rows = {image.id: row for image in loose if (row := self._row_of(image.id)) >= 0}
        embeddings = (
            self.snapshot.encoding.column("embeddings", [*rows.values()])
            if self.snapshot
            else np.empty((0, 0))
        )
        return Plan(loose, vanished, rows, embeddings, self.catalogue.contents)

    def read(
        self, files: list[File], loose: Sequence[Image] = ()
    ) -> "tuple[Encoder, Generator[list[Arrival], None, None]]":
        """A copy has its original's size, so only images of these files' sizes can spare an encoding."""
        sizes, snapshot = {file.stamp[0] for file in files}, self.snapshot
        alike = [
            number for number, size in self.catalogue.select("SELECT id, size FROM images") if size in sizes
        ]
        source = (lambda: snapshot.encoding) if snapshot else None
        twins = [x for x in self.catalogue.images_by_id(alike) if not self.model or self._row_of(x.id) >= 0]
        known = {x.digest: Content(x.digest, x.width, x.height, source, self._row_of(x.id)) for x in twins}
        # The files of a renamed folder keep their stamps. Where two are alike in that, their content decides.
        by_stamp: dict[tuple, Content | None] = {}
        for image in loose:
            key = image.name.rpartition(b"/")[2], (image.size, image.modified, image.changed)
            by_stamp[key] = None if key in by_stamp else known.get(image.digest)
        given = {
            file: content
            for file in (files if by_stamp or self.staging.contents else ())
            if (
                content := by_stamp.get((file.name.rpartition(b"/")[2], file.stamp))
                or self.staging.content_of(file)
            )
        }
        skipped, held_sizes = {row[:2] for row in self.catalogue.rows("skipped")}, {x.size for x in twins}
        familiar = {x for x in files if x.stamp[0] in held_sizes or (x.folder, x.name) in skipped}
        encoder = Encoder(self.model, self.staging.contents | known, self.label)
        return encoder, encoder.chunks(files, given, familiar)

    def _owners(self, plan: Plan, arrivals: list[Arrival], kept: set[int]) -> list[Image | None]:
        """Files in the folders that are not being indexed compete for an id too, but only if it is taken."""
        others = {file for x in self.elsewhere for file in (*x.new, *x.touched)}.difference(self.files)
        touched, rivals = {file: n for x in self.elsewhere for file, n in x.touched.items()}, list[Arrival]()
        while True:
            owners = plan.owners([*arrivals, *rivals], kept)[: len(arrivals)]
            taken = [(x.content, owner) for x, owner in zip(arrivals, owners, strict=True) if owner]
            ids, sizes = (
                {x.id for _, x in taken},
                {x.size for content, x in taken if x.digest != content.digest},
            )
            if not (files := sorted(x for x in others if touched.get(x) in ids or x.stamp[0] in sizes)):
                return owners
            others.difference_update(files)
            encoder, chunks = self.read(files)
            rivals += chain.from_iterable(chunks)
            unread = {problem.path for problem in encoder.problems if problem.cause in OUT_OF_REACH}
            kept = kept | {touched[file] for file in files if file.path in unread and file in touched}

    def _commit(
        self,
        arrivals: list[Arrival],
        owners: Sequence[Image | None],
        removed: Sequence[Image] = (),
        last: bool = False,
    ) -> None:
        catalogue = self.catalogue
        with catalogue.committing() as state:
            new_ids, images, lacking = count(catalogue.last_id() + 1), [], {}
            for (file, content), owner in zip(arrivals, owners, strict=True):
                number = owner.id if owner else next(new_ids)
                images.append(
                    Image(number, 1, file.folder, file.name, *file.stamp, file.other_disk, *content[:3])
                )
                if self.snapshot and not (
                    owner and owner.digest == content.digest and self._row_of(number) >= 0
                ):
                    lacking[number] = content
            append_contents(catalogue.folder, state, lacking)
            catalogue.put("images", [*images, *(image._replace(present=0) for image in removed)])
            catalogue.put("contents", records_of(content for _, content in arrivals))
            state.inodes |= self._inodes()
            if last:
                self._record_folders()

    def _record_folders(self) -> None:
        for scope in self.scans:
            within, values = scope.condition()
            self.catalogue.delete("skipped", within, *values)
        self.catalogue.put("skipped", self._skipped())
        # A folder whose images have all turned up elsewhere was moved.
        for number, root in folders_of(self.catalogue).items():
            is_there = os.path.isdir(root)  # noqa: PTH112
            if not (is_there or self.catalogue.images("folder = ? AND present LIMIT 1", number)):
                drop_folder(self.catalogue, number)

    def _is_as_recorded(self) -> bool:
        listed = set()
        for scope in self.scans:
            within, values = scope.condition()
            listed.update(self.catalogue.rows("skipped", within, *values))
        return listed == self._skipped() and self._inodes().items() <= self.catalogue.state().inodes.items()

    def _skipped(self) -> set[tuple]:
        starts = {scope: path_in(scope.path, "") for scope in self.scans} if self.problems else {}
        return {
            (scope.number, scope.name_of(path), cause, os.fsencode(detail))
            for path, cause, detail in self.problems
            for scope, start in starts.items()
            if (path + os.sep).startswith(start)
        }

    def _inodes(self) -> dict[str, int]:
        inodes: dict[str, int] = {}
        for scope, found in self.scans.items():
            with suppress(OSError):  # It may have been unplugged since the scan.
                inodes |= {} if found.stand_in else {str(scope.number): scope.root.stat().st_ino}
        return inodes

    def _row_of(self, number: int) -> int:
        return self.snapshot.row_of(number, even_if_gone=True) if self.snapshot else -1


def append_contents(folder: Path, state: State, contents: dict[int, Content]) -> None:
    """Give each id its content's row, in a state that the caller commits."""
    ids = list(contents)
    for start in range(0, len(ids), BLOCK):
        some = ids[start : start + BLOCK]
        add_rows(folder, state, some, gather([contents[number] for number in some]))


def _count(
    report: IndexReport, arrivals: list[Arrival], owners: list[Image | None], removed: list[Image]
) -> None:
    vacated = {(image.folder, image.name) for image in removed}
    report.removed = len(removed)
    for (file, content), owner in zip(arrivals, owners, strict=True):
        place = file.folder, file.name
        if not (owner and owner.present):
            report.added += 1
            report.changed += place in vacated
            report.removed -= place in vacated
        elif owner.digest != content.digest:
            report.added += 1
            report.changed += 1
        elif place == (owner.folder, owner.name):
            report.unchanged += 1
        else:
            report.moved += 1
