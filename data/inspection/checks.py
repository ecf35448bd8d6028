"""Checks on the pictures themselves: which do not decode, and which are copies of each other."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from retrieval.common.files import cache_folder, write_whole
from retrieval.common.threads import default_threads
from retrieval.data.dataset import Dataset, Problem
from retrieval.data.images import ImageError, content_digest, read_square

log = logging.getLogger(__name__)

_VERSION = 2  # Part of a record's name: raise it when the image reader's verdicts change.


def verified(dataset: Dataset) -> Dataset:
    """Move the pictures that do not decode to `.skipped`, so that none stops a long run halfway.

    A picture is remembered as sound until its size or date changes.
    """
    stamps = b"".join(
        hashlib.sha256(ascii((path, _stamp(path))).encode()).digest()[:8] for path in dataset.paths
    )
    keys, start = np.frombuffer(stamps, "<u8"), os.path.commonprefix(list(dataset.paths))  # noqa: RUF071
    folder = start.rpartition(os.sep)[0]
    record = cache_folder("verified") / f"{_VERSION}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}"
    try:
        sound = np.frombuffer(record.read_bytes(), "<u8")
    except (OSError, ValueError):
        sound = keys[:0]
    unknown = np.flatnonzero(~np.isin(keys, sound)).tolist()
    suspects = [dataset.paths[row] for row in unknown]
    if len(suspects) > 5000:
        log.info("Checking that %d pictures can be read; this is done once.", len(suspects))
    with ThreadPoolExecutor(min(8, default_threads())) as pool:
        batches = pool.map(_problems, [suspects[start : start + 64] for start in range(0, len(suspects), 64)])
        problems = {problem.path: problem for batch in batches for problem in batch}
    if passed := [row for row in unknown if dataset.paths[row] not in problems]:
        with suppress(OSError):
            write_whole(record, sound.tobytes() + keys[passed].tobytes())
    if not problems:
        return dataset
    kept = dataset.subset([row for row, path in enumerate(dataset.paths) if path not in problems])
    return replace(kept, skipped=[*dataset.skipped, *problems.values()])


def first_copies(paths: Sequence[str]) -> list[int]:
    """For each path, the index of the first with the same bytes. Only files of equal size are read."""
    sizes = {path: _stamp(path)[0] for path in paths}
    counts = Counter(sizes.values())
    keys = {}
    for path, size in sizes.items():
        if size and counts[size] > 1:
            with suppress(ImageError):
                keys[path] = content_digest(path)
    first: dict[str, int] = {}
    return [first.setdefault(keys.get(path, path), index) for index, path in enumerate(paths)]


def shared_pictures(first: Dataset, second: Dataset) -> list[tuple[str, str]]:
    """The names, in `first` and in `second`, of each picture of `second` that is in both."""
    copies = first_copies([*first.paths, *second.paths])[len(first) :]
    return [
        (first.names[copy], name)
        for name, copy in zip(second.names, copies, strict=True)
        if copy < len(first)
    ]


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path costs more than the call)
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


def _problems(paths: Sequence[str]) -> list[Problem]:
    problems = []
    for path in paths:
        try:
            read_square(path, 8)
        except ImageError as error:
            problems.append(Problem(path, error.cause, error.detail))
    return problems
