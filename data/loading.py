"""Datasets and splits from a path, in any format."""

import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import listing
from retrieval.data.formats import Labelled
from retrieval.data.inspection.checks import first_copies, shared_pictures, verified
from retrieval.data.readers.common.source import (
    DATABASE_WORDS,
    QUERY_WORDS,
    TRAIN_WORDS,
    names_a_split,
    words,
)
from retrieval.data.splits import Splits, hold_out
from retrieval.errors import InputError

log = logging.getLogger(__name__)

Name = str | int | None  # A command line reads a name such as 2007 as a number.


def load_dataset(
    path: str | Path,
    split: Name = None,
    *,
    format: str | None = None,
    images: str | Path | None = None,
    separator: str | None = None,
    labels_only: bool = False,
    verify: bool = False,
    encoding: str | None = None,
) -> Dataset:
    """Read a label file or a dataset's folder: one split, or all of it. The format is told from the path.

    `images` is the pictures' folder, if it is in no usual place. `separator` parts the labels in a table's
    cell. `labels_only` keeps the rows of a table or list without looking for their pictures. `verify`
    decodes every picture and skips those that fail, which is always done for class folders. `encoding` is the
    code page of a table that is not Unicode.
    """
    labelled = Labelled(path, format, images, separator, labels_only, encoding)
    dataset = labelled.read(None if split is None else str(split))
    return verified(dataset) if verify or labelled.format == "folders" else dataset


def load_splits(
    root: str | Path,
    train: Name = None,
    query: Name = None,
    database: Name = None,
    *,
    format: str | None = None,
    images: str | Path | None = None,
    separator: str | None = None,
    labels_only: bool = False,
    holdout: float = 0.2,
    seed: int = 0,
    encoding: str | None = None,
) -> Splits:
    """Read the splits to train and evaluate on. Those not named are chosen by the data's own names.

    Where that gives no queries, the fraction `holdout` of the training images is held out for them.
    Pictures that do not decode are skipped, and whatever is skipped is logged.
    """
    labelled = Labelled(root, format, images, separator, labels_only, encoding)
    is_query_named = query is not None
    train, query, database = _choose(labelled, train, query, database)
    names = list(dict.fromkeys(name for name in (train, query, database) if name is not None))
    read = [labelled.read()] if train is None else labelled.read_together(names)
    parts = {
        name: _usable(part, f"{labelled.path} ({name})" if name else str(labelled.path), labels_only)
        for name, part in zip(names or [""], read, strict=True)
    }
    _log_problems(parts.values(), labelled.path)
    training = parts[train or ""]
    if not training.labels.any():
        raise InputError(f"No training image in {labelled.path} has a label.")
    if query is not None and not is_query_named and (flaw := _flaw(parts[query], training)):
        log.warning("Note: the split %s %s, so the queries are held out of training.", query, flaw)
        query = None
    if query is None:
        training, queries = _divide(training, holdout, seed)
    else:
        queries = parts[query]
    stored = training if database in (None, train) else parts[str(database)]
    for role, other in {"training": training, "database": stored}.items():
        if query is not None and (role == "training" or stored is not training):
            _warn_of_copies(other, queries, role)
    log.info(
        "%s, %d classes: %d training images (%s), %d queries (%s), %d in the database (%s).",
        *(labelled.format, len(training.classes), len(training), train or "all"),
        *(len(queries), query or "held out", len(stored), database or "the training images"),
    )
    if train is not None and (unused := [name for name in labelled.splits if name not in names]):
        log.info("Splits not used: %s.", listing(unused))
    for problem in labelled.unused_folders(read) if train is not None else ():
        log.warning("Note: %s.", problem)
    return Splits(training, queries, stored)


def _choose(labelled: Labelled, *given: Name) -> tuple[str | None, str | None, str | None]:
    """The names of the training, query and database splits. With no training split, all are None."""
    train, query, database = (None if name is None else labelled.split_named(str(name)) for name in given)
    database = database or labelled.split_for(DATABASE_WORDS, (train, query))
    train = train or labelled.split_for(TRAIN_WORDS, (query, database)) or database
    if train is None:
        others = [name for name in labelled.splits if name != query]
        if query is None:
            return None, None, None
        if len(others) != 1:
            raise InputError(f"Name the training split too. {labelled.path} has: {listing(labelled.splits)}.")
        train = others[0]
    if query is None and names_a_split(train):
        # trainval holds the validation images, so they cannot be its queries.
        role = tuple(word for word in QUERY_WORDS if "trainval" not in words(train) or "val" not in word)
        query = labelled.split_for(role, (train, database))
    return train, query, database


def _flaw(queries: Dataset, training: Dataset) -> str | None:
    """A contest withholds its test labels, and a YOLO file may give one folder as both train and val."""
    if not queries.labels.any():
        return "has no labels"
    return "has only training images" if set(queries.paths) <= set(training.paths) else None


def _usable(dataset: Dataset, title: str, labels_only: bool) -> Dataset:
    dataset = dataset if labels_only else verified(dataset)
    if not len(dataset):
        if not dataset.skipped:
            raise InputError(f"{title} lists no images.")
        first = dataset.skipped[0]
        advice = " Set data.images to the pictures' folder." if first.cause == "missing_image" else ""
        raise InputError(f"{title} has no usable image; {len(dataset.skipped):,} skipped. {first}.{advice}")
    return dataset


def _log_problems(parts: Collection[Dataset], path: Path) -> None:
    """What several splits have in common is said once."""
    skipped, notes = [x for part in parts for x in part.skipped], [x for part in parts for x in part.notes]
    for verb, problems in (("Skipped", dict.fromkeys(skipped)), ("Note:", dict.fromkeys(notes))):
        for problem in list(problems)[:5]:
            log.warning("%s %s.", verb, problem)
        if len(problems) > 5:
            log.warning("... and %d more in %s; `retrieval inspect` lists them.", len(problems) - 5, path)


def _divide(dataset: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Hold out queries. Copies of one picture stay on the same side, where they cannot flatter a score."""
    if not isinstance(fraction, float) or not 0 < fraction < 1:
        raise InputError(f"holdout must be above 0 and below 1, not {fraction!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a whole number of at least 0, not {seed!r}.")
    # In order of name, so that sorting a table's rows does not change its split.
    by_name = np.array(sorted(range(len(dataset)), key=dataset.names.__getitem__))
    originals, group = np.unique(first_copies([dataset.paths[row] for row in by_name]), return_inverse=True)
    labels = dataset.labels[by_name[originals]][:, np.argsort(dataset.classes)]
    held = np.zeros(len(dataset), dtype=bool)
    held[by_name] = np.isin(group, hold_out(labels, fraction, seed)[1])
    if not held.any():
        raise InputError(f"{len(dataset)} images are too few to hold out queries and keep every class.")
    return dataset.subset(~held), dataset.subset(held)


def _warn_of_copies(other: Dataset, queries: Dataset, role: str) -> None:
    if pairs := shared_pictures(other, queries):
        log.warning(
            "%d of %d queries are identical to %s images, which flatters the scores: %s.",
            *(len(pairs), len(queries), role),
            listing((query if query == name else f"{query} = {name}" for name, query in pairs), limit=3),
        )
