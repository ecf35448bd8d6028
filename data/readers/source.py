"""What a reader is asked to read, and how it gets at the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retrieval.data.finding import children
from retrieval.errors import InputError

# The words in a split's name that say what it is for, most preferred first.
TRAIN_WORDS = ("train", "training", "trainval")
QUERY_WORDS = ("query", "queries", "val", "valid", "validation", "test", "testing")
DATABASE_WORDS = ("database", "retrieval", "gallery", "db")
SPLIT_WORDS = TRAIN_WORDS + QUERY_WORDS + DATABASE_WORDS


@dataclass(frozen=True)
class Source:
    path: Path  # a label file or a dataset's folder
    split: str | None = None  # one of the reader's splits(path); None is everything
    images: Path | None = None  # the pictures' folder, where it is not in a usual place
    separator: str | None = None  # between the labels in a table's cell
    labels_only: bool = False  # take picture names on trust


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def names_a_split(name: str) -> bool:
    return any(word in SPLIT_WORDS for word in words(name))


def is_split_folder(folder: Path) -> bool:
    """Whether a folder is called train, val2017 or the like, and nothing more."""
    return folder.is_dir() and len(words(folder.name)) == 1 and names_a_split(folder.name)


def split_folders(folder: Path) -> list[Path]:
    return [path for path in children(folder, folders_only=True) if is_split_folder(path)]


def file_start(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    with path.open("rb") as file:
        return file.read(1 << 16)


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, each ending in a newline whatever the file uses."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None


def entries(path: Path) -> Iterator[tuple[int, str]]:
    """The number and trimmed text of each line that is not blank."""
    for number, line in enumerate(lines(path), 1):
        if text := line.strip():
            yield number, text


def line_error(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")
