"""The codes in other tools' formats, each with the names, the classes and the bit order."""

import json
import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.paths import head, require_replaceable
from retrieval.collection.querying import class_numbers
from retrieval.collection.results import path_in
from retrieval.collection.snapshot import Snapshot
from retrieval.collection.spreadsheet import as_unicode, has_header
from retrieval.errors import InputError
from retrieval.files import replacing

FORMAT_VERSION = 1
_FAISS_MARK = b'{"index_crc32": '


@dataclass(frozen=True)
class Export:
    header: dict[str, Any]
    ids: np.ndarray
    names: list[str]
    paths: list[str]
    images: dict[str, np.ndarray]  # a row for each image
    objects: dict[str, np.ndarray]  # a row for each class found; "rows" says in which image
    ranking: Callable[[], dict[str, np.ndarray]]  # the tables of the default ranking

    def arrays(self) -> dict[str, Any]:
        objects = {f"object_{name}": values for name, values in self.objects.items()}
        tables = {f"ranking_{name}": values for name, values in self.ranking().items()}
        header = {name: value for name, value in self.header.items() if value is not None}
        return header | {"ids": self.ids} | self.images | objects | tables

    def texts(self) -> dict[str, list[str]]:
        return {"names": self.names, "paths": self.paths, "classes": self.header["classes"]}

    def object_ends(self) -> np.ndarray:
        """(images + 1,): image i has the objects from the i-th value to the next."""
        return self.objects["rows"].searchsorted(np.arange(len(self.ids) + 1))

    def part(self, start: int, stop: int) -> "Export":
        rows, held = slice(start, stop), slice(*self.objects["rows"].searchsorted([start, stop]))
        objects = {name: values[held] for name, values in self.objects.items()}
        return replace(
            self,
            ids=self.ids[rows],
            names=self.names[rows],
            paths=self.paths[rows],
            images={name: values[rows] for name, values in self.images.items()},
            objects=objects | {"rows": objects["rows"] - start},
        )


def export(
    catalogue: Catalogue, snapshot: Snapshot, path: Path, label: str | None, embeddings: bool, overwrite: bool
) -> list[Path]:
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(
            f"The name {path.name} must end in one of {', '.join(_WRITERS)}, which says its format."
        )
    require_replaceable(path, _is_export, overwrite)
    if _WRITERS[suffix] is _write_faiss:
        require_replaceable(_beside(path), lambda file: head(file).startswith(_FAISS_MARK), overwrite)
    if embeddings and _WRITERS[suffix] is _write_faiss:
        raise InputError("A faiss binary index holds no embeddings. Export them to .npz or .parquet.")
    return [path, *(_WRITERS[suffix](_gathered(catalogue, snapshot, label, embeddings), path) or ())]


def _is_export(path: Path) -> bool:
    variables = {"format_version", "fingerprint", "bit_order", "object_rows"}
    match path.suffix.lower():
        case ".npz":
            with np.load(path) as arrays:
                return variables <= set(arrays)
        case ".mat":
            from scipy.io import whosmat

            return variables <= {name for name, *_ in whosmat(path)}
        case ".parquet":
            import pyarrow.parquet as pq

            with path.open("rb") as file:
                return b"retrieval" in (pq.read_schema(file).metadata or {})
        case ".csv":
            return has_header(path, ("id", "name", "path", "code_first_bit_first"))
        case _:  # A faiss index has no room for a mark, so the JSON beside it holds its checksum.
            return head(_beside(path)).startswith(b"%b%d," % (_FAISS_MARK, zlib.crc32(path.read_bytes())))


def _beside(index: Path) -> Path:
    return index.with_name(f"{index.name}.json")


def _gathered(catalogue: Catalogue, snapshot: Snapshot, label: str | None, embeddings: bool) -> Export:
    state, stored = snapshot.state, snapshot.rows
    rows: Any
    objects: Any
    if label is not None:
        (number,) = class_numbers(label, state.classes)
        objects, rows, *_ = snapshot.searcher.column(number)
        places, column = np.arange(len(rows)), state.classes[number]
    elif snapshot.count == len(stored):  # The mapped arrays serve as they are.
        rows, objects, places, column = slice(None), slice(None), stored.owners, None
    else:
        rows, column = np.flatnonzero(snapshot.live), None
        objects, places = stored.objects_of(rows)
    names, paths = _names_and_paths(catalogue, snapshot.ids[rows])
    images = {"codes": stored.semantic_codes[rows].reshape(len(names), -(-state.bits // 8))}
    images |= {"ranking_codes": stored.ranking_codes[rows]} if stored.ranking_codes.shape[1] else {}
    images |= {"embeddings": stored.embeddings[rows]} if embeddings else {}
    return Export(
        header={
            "format_version": FORMAT_VERSION,
            "model": state.model,
            "fingerprint": state.fingerprint,
            "bits": state.bits,
            "category_bits": state.category_bits,
            "bit_order": "little",
            "classes": state.classes,
            "thresholds": state.thresholds,
            "only_class": column,
        },
        ids=snapshot.ids[rows],
        names=names,
        paths=paths,
        images=images,
        objects={
            "rows": places,
            "classes": stored.labels[objects],
            "probabilities": stored.probabilities[objects],
            "boxes": stored.boxes[objects],
            "codes": stored.category_codes[objects].reshape(len(places), -(-state.category_bits // 8)),
        },
        ranking=lambda: snapshot.ranking.arrays() if state.model else {},
    )


def _names_and_paths(catalogue: Catalogue, ids: np.ndarray) -> tuple[list[str], list[str]]:
    """One pass over the catalogue, which for many images is far quicker than looking each one up."""
    stored_ids, names, paths = array("q"), [], []
    with catalogue.transaction() as db:
        starts = {number: as_unicode(path_in(root, "")) for number, root in catalogue.folders().items()}
        for number, folder, stored in db.execute("SELECT id, folder, name FROM images ORDER BY id"):
            stored_ids.append(number)
            names.append(name := stored.decode("utf-8", "backslashreplace"))
            paths.append(starts.get(folder, "") + name)
    if np.array_equal(stored_ids, ids):
        return names, paths
    places = np.searchsorted(stored_ids, ids).tolist()
    return [names[place] for place in places], [paths[place] for place in places]


def _write_npz(table: Export, path: Path) -> None:
    texts: dict[str, Any] = {name: np.array(values, str) for name, values in table.texts().items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **table.arrays() | texts)


def _write_mat(table: Export, path: Path) -> None:
    from retrieval.collection.matlab import write_mat

    write_mat(path, table.arrays(), table.texts())


def _write_parquet(table: Export, path: Path) -> None:
    from retrieval.collection.export_tables import write_parquet

    write_parquet(table, path)


def _write_csv(table: Export, path: Path) -> None:
    from retrieval.collection.export_tables import write_csv

    write_csv(table, path)


def _write_faiss(table: Export, path: Path) -> list[Path]:
    """A flat index of the semantic codes, or of one class's category codes, and its rows' names as JSON."""
    try:
        import faiss
    except ImportError as error:
        raise InputError("Writing a faiss index needs faiss: pip install faiss-cpu") from error

    by_class = table.header["only_class"] is not None and table.header["category_bits"] > 0
    codes = table.objects["codes"] if by_class else table.images["codes"]
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)
    serialized = faiss.serialize_index_binary(index).data
    described = (
        {"index_crc32": zlib.crc32(serialized)}
        | table.header
        | {"codes": "category" if by_class else "semantic", "ids": table.ids.tolist()}
        | table.texts()
    )
    beside = _beside(path)
    with replacing(path) as index_file, replacing(beside) as json_file:
        index_file.write_bytes(serialized)
        json_file.write_text(json.dumps(described), encoding="utf-8")
    return [beside]


_WRITERS: dict[str, Callable[[Export, Path], list[Path] | None]] = {
    ".npz": _write_npz,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".mat": _write_mat,
    ".faiss": _write_faiss,
    ".index": _write_faiss,
}
