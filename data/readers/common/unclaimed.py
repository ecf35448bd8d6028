"""Files that look like labels, though no reader took them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from retrieval.data.files.finding import list_files
from retrieval.data.readers.common.text import file_start

_TEXT = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_BINARY = (".xlsx", ".xls", ".ods", ".parquet", ".tfrecord", ".mat")
_NAME = re.compile(r"[\w.\-]+")


def unclaimed(
    folder: Path, pictures: Sequence[str], suffixes: tuple[str, ...] = _TEXT + _BINARY
) -> list[str]:
    """Those that are named after one of the pictures or name some, and tables that cannot be looked into."""
    files = list_files(folder, suffixes)
    names = {_NAME.findall(picture)[-1] for picture in pictures} if files else set()
    stems = {Path(picture).stem for picture in pictures} if files else set()
    found = []
    for file in map(Path, files):
        with suppress(OSError):
            if (
                file.stem in stems
                or file.stem in names
                or file.suffix.lower() in _BINARY
                or (
                    not file.name.lower().startswith(("readme", "licen", "credits"))
                    and len(names.intersection(_NAME.findall(file_start(file)))) > 1
                )
            ):
                found.append(str(file))
    return found
