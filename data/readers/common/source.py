"""What a reader is asked to read, and which names are those of splits."""

import re
from dataclasses import dataclass
from pathlib import Path

from retrieval.data.files.finding import children

# The words in a split's name that say what it is for, most preferred first.
TRAIN_WORDS = ("train", "training", "trainval")
QUERY_WORDS = ("query", "queries", "val", "valid", "validation", "test", "testing")
DATABASE_WORDS = ("database", "retrieval", "gallery", "db")
SPLIT_WORDS = TRAIN_WORDS + QUERY_WORDS + DATABASE_WORDS
_FILLERS = frozenset({"set", "split", "data", "dataset", "images", "imgs", "img", "obj"})


@dataclass(frozen=True)
class Source:
    path: Path  # a label file or a dataset's folder
    split: str | None = None  # one of the reader's splits(path); None is everything
    images: Path | None = None  # the pictures' folder, where it is not in a usual place
    separator: str | None = None  # between the labels in a table's cell
    labels_only: bool = False  # take picture names on trust
    encoding: str | None = None  # of a table that is not Unicode
    root: Path | None = None  # the folder in which the label file was found


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def names_a_split(name: str) -> bool:
    return any(word in SPLIT_WORDS for word in words(name))


def is_split_folder(folder: Path) -> bool:
    """Whether a folder is called train, val2017 or the like, and nothing more."""
    return folder.is_dir() and len(words(folder.name)) == 1 and names_a_split(folder.name)


def split_folders(folder: Path) -> list[Path]:
    return [path for path in children(folder, folders_only=True) if is_split_folder(path)]


def split_like_folders(folder: Path) -> list[Path]:
    """Also such as train_set, or pets-train beside pets-test. A train station is none."""
    folders = children(folder, folders_only=True)
    worded = [set(words(path.name)) for path in folders]
    common = set.intersection(*worded) if len(worded) > 1 else set()
    rests = [held - _FILLERS - (common if len(held) > 1 else set()) for held in worded]
    return [x for x, rest in zip(folders, rests, strict=True) if len(rest) == 1 and rest <= set(SPLIT_WORDS)]
