"""Copies in a labelled dataset: those that leak between its splits, and those whose labels disagree."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from retrieval.common.files import cache_folder, replacing
from retrieval.common.threads import default_threads
from retrieval.data.dataset import Dataset
from retrieval.data.formats import Labelled
from retrieval.data.images import content_digest
from retrieval.data.inspection.checks import verified
from retrieval.data.readers.common.source import names_a_split
from retrieval.models.stored import locate_model, read_description
from retrieval.search.duplicates.finder import Files, Finder, Member
from retrieval.search.duplicates.verdicts import with_verdicts

MODEL = "voc20-mobilenet"  # It only shortlists, so the quickest serves.


def dataset_copies(labelled: Labelled, dataset: Dataset, split: str | None, model: str | Path | None) -> dict:
    """Plain data, ready for JSON. `dataset` is the split, or with none the whole, and its pictures decode."""
    parts = _splits(labelled) if split is None else {}
    listed = {name for part in parts.values() for name in part.paths}
    rest = dataset.subset([row for row, path in enumerate(dataset.paths) if path not in listed])
    entries: dict[str, list[dict[str, Any]]] = {}  # A file may be listed in several splits.
    for name, part in (*parts.items(), (split, rest)):
        for path, labels in zip(part.paths, part.labels, strict=True):
            held = sorted(part.classes[label] for label in np.flatnonzero(labels))
            entries.setdefault(path, []).append({"path": path, "split": name, "labels": held})
    paths = list(entries)
    found = _groups(paths, labelled.path, locate_model(model or MODEL)) if paths[1:] else []
    grouped = {member.file for group in found for member in group}
    found += [[Member(at, [])] for at, path in enumerate(paths) if entries[path][1:] and at not in grouped]
    groups = []
    for group in found:
        images = [
            entry | {"differences": ["same file"] if again else differences}
            for file, differences in group
            for again, entry in enumerate(entries[paths[file]])
        ]
        leaks = len({image["split"] for image in images} - {None}) > 1
        disagree = any(image["labels"] != images[0]["labels"] for image in images)
        groups.append({"leaks": leaks, "labels_disagree": disagree, "images": images})
    groups.sort(key=lambda group: (not group["leaks"], not group["labels_disagree"]))
    counts = {key: sum(bool(group[key]) for group in groups) for key in ("leaks", "labels_disagree")}
    return {"splits": list(parts), **counts, "groups": groups}


def _splits(labelled: Labelled) -> dict[str, Dataset]:
    """Without any that holds two others whole, as trainval does."""
    names = [name for name in labelled.splits if names_a_split(name)] or list(labelled.splits)
    parts = {name: verified(labelled.read(name)) for name in names}
    held = {name: set(part.paths) for name, part in parts.items() if len(part)}
    return {name: parts[name] for name, own in held.items() if sum(x < own for x in held.values()) < 2}


def _groups(paths: list[str], root: Path, model: Path) -> list[list[Member]]:
    folder = cache_folder(f"duplicates/{hashlib.sha256(bytes(root)).hexdigest()[:16]}")
    with ThreadPoolExecutor(default_threads()) as pool:
        digests = list(pool.map(content_digest, paths))
    vectors = _vectors(dict(zip(digests, paths, strict=True)), model, folder)
    files = Files(
        paths, [*map(bytes.fromhex, digests)], np.stack([vectors[x] for x in digests]), np.arange(len(paths))
    )
    return with_verdicts(folder, lambda store: Finder(files, store, progress=True).groups())


def _vectors(paths: dict[str, str], model: Path, folder: Path) -> dict[str, np.ndarray]:
    """The embedding of each digest's picture. They are kept for the next time."""
    file, known = folder / f"vectors-1-{read_description(model).fingerprint}.npz", {}
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as saved:
        known = dict(zip(saved["digests"].tolist(), saved["vectors"], strict=True))
    if new := [digest for digest in paths if digest not in known]:
        from retrieval.models.trained import Model

        encoded = Model.load(model).encode([paths[digest] for digest in new], progress=True)
        known |= zip(new, encoded.embeddings, strict=True)
        with suppress(OSError), replacing(file) as written:
            np.savez(written, digests=list(known), vectors=list(known.values()))
    return known
