"""From files to rows, a few seconds' worth at a time, so that each commit loses little to a crash."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from retrieval.collection.scanning import File
from retrieval.data.dataset import Problem
from retrieval.data.images import ImageError, content_digest, read_header, read_image
from retrieval.search.rows import Rows

if TYPE_CHECKING:
    from retrieval.models.trained import Model

COMMIT_SECONDS = 5.0
LEAST_CHUNK, MOST_CHUNK = 32, 8192  # files; whole multiples of the least fill every worker's batches
READERS = 4


class Content(NamedTuple):
    digest: bytes
    width: int
    height: int


class Encoded(NamedTuple):
    """A picture's content, and where its encoding lies."""

    content: Content
    rows: Rows
    row: int


def chunks(files: Sequence[File], progress: bool) -> Iterator[Sequence[File]]:
    """Runs of files that each take the caller about COMMIT_SECONDS."""
    console, start, size = Console(stderr=True), 0, LEAST_CHUNK
    shown = progress and len(files) > 0
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not (shown and console.is_terminal)
    ) as bar:
        task, reported = bar.add_task("Indexing", total=len(files)), time.monotonic()
        while start < len(files):
            began, chunk = time.monotonic(), files[start : start + size]
            yield chunk
            start, now = start + len(chunk), time.monotonic()
            bar.update(task, completed=start)
            if shown and not console.is_terminal and now - reported > 30:
                console.print(f"Indexed {start:,} of {len(files):,}")
                reported = now
            fitting = int(size * COMMIT_SECONDS / max(now - began, 1e-3))
            size = max(LEAST_CHUNK, min(fitting, 4 * size, MOST_CHUNK) // LEAST_CHUNK * LEAST_CHUNK)


def read_contents(files: Sequence[File], problems: list[Problem]) -> dict[File, Content]:
    """The digest and size of each file that starts like a picture. The others join `problems`."""

    def read(file: File) -> Content | None:
        try:
            size = read_header(file.path)[0]
            return Content(bytes.fromhex(content_digest(file.path)), *size)
        except ImageError as error:
            problems.append(Problem(error.path, error.cause, error.detail))
            return None

    with ThreadPoolExecutor(READERS) as pool:
        return {file: content for file, content in zip(files, pool.map(read, files), strict=True) if content}


def problem_with(file: File) -> Problem | None:
    """Decode a file without the model, which takes seconds to load."""
    try:
        read_image(file.path, max_side=32)
    except ImageError as error:
        return Problem(error.path, error.cause, error.detail)
    return None


def encode_files(
    model: Callable[[], "Model"], contents: dict[File, Content], problems: list[Problem]
) -> dict[File, Encoded]:
    """Encode each distinct content once. Files that cannot be decoded join `problems`."""
    firsts = {content.digest: file for file, content in reversed(contents.items())}
    distinct = [file for file, content in contents.items() if firsts[content.digest] is file]
    if not distinct:
        return {}
    errors: list[ImageError] = []
    rows = Rows.encoded_by(model(), [file.path for file in distinct], skipped=errors)
    failed = {error.path: error for error in errors}
    places = {file: row for row, file in enumerate(file for file in distinct if file.path not in failed)}
    encoded = {}
    for file, content in contents.items():
        first = firsts[content.digest]
        if error := failed.get(first.path):
            problems.append(Problem(file.path, error.cause, error.detail))
        else:
            encoded[file] = Encoded(content, rows, places[first])
    return encoded


def gather(encoded: Sequence[Encoded]) -> Rows:
    """Their rows in order, taken from each source in one step."""
    sources: dict[int, list[int]] = {}
    for place, item in enumerate(encoded):
        sources.setdefault(id(item.rows), []).append(place)
    parts = [
        encoded[places[0]].rows.take([encoded[place].row for place in places]) for places in sources.values()
    ]
    return Rows.concatenate(parts).take(np.argsort(np.concatenate(list(sources.values()))))
