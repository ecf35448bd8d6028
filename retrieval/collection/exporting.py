"""The codes in other tools' formats, each with the names, the classes and the bit order."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.catalogue import Catalogue
from retrieval.collection.paths import head, require_replaceable
from retrieval.collection.querying import class_numbers
from retrieval.collection.results import path_in
from retrieval.collection.snapshot import Snapshot
from retrieval.collection.spreadsheet import as_unicode, has_header, write_csv
from retrieval.errors import InputError
from retrieval.files import replacing

FORMAT_VERSION = 1
MATLAB_LIMIT = 2**31  # bytes in one variable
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
    if label is None:
        rows, column = np.flatnonzero(snapshot.live), None
        objects, places = stored.objects_of(rows)
    else:
        (number,) = class_numbers(label, state.classes)
        objects, rows, *_ = snapshot.searcher.column(number)
        places, column = np.arange(len(rows)), state.classes[number]
    names, paths = _names_and_paths(catalogue, snapshot.ids[rows])
    images = {"codes": stored.semantic_codes[rows].reshape(len(rows), -(-state.bits // 8))}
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
            "codes": stored.category_codes[objects].reshape(len(objects), -(-state.category_bits // 8)),
        },
        ranking=lambda: snapshot.ranking.arrays() if state.model else {},
    )


def _names_and_paths(catalogue: Catalogue, ids: np.ndarray) -> tuple[list[str], list[str]]:
    """One pass over the catalogue, which for many images is far quicker than looking each one up."""
    with catalogue.transaction():
        stored = catalogue.select("SELECT id, folder, name FROM images ORDER BY id")
        starts = {number: as_unicode(path_in(root, "")) for number, root in catalogue.folders().items()}
    places = np.fromiter((record[0] for record in stored), np.int64, len(stored)).searchsorted(ids)
    chosen = [stored[place] for place in places.tolist()]
    names = [record[2].decode(errors="backslashreplace") for record in chosen]
    return names, [starts.get(record[1], "") + name for record, name in zip(chosen, names, strict=True)]


def _write_npz(table: Export, path: Path) -> None:
    texts: dict[str, Any] = {name: np.array(values, str) for name, values in table.texts().items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **table.arrays() | texts)


def _write_mat(table: Export, path: Path) -> None:
    from scipy.io import savemat

    # Arrays of objects become cell arrays, whose names are not padded with spaces.
    arrays = table.arrays() | {name: np.array(values, object) for name, values in table.texts().items()}
    if any(getattr(values, "nbytes", 0) >= MATLAB_LIMIT for values in arrays.values()):
        raise InputError("A .mat variable holds less than 2 GB. Leave the embeddings out, or export to .npz.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        savemat(file, arrays, oned_as="column")


def _write_parquet(table: Export, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: np.ndarray) -> Any:
        if values.dtype == np.uint8:
            return pa.Array.from_buffers(
                pa.binary(values.shape[1]), len(values), [None, pa.py_buffer(values)]
            )
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    found = {
        "class": pa.array(table.header["classes"], pa.string()).take(table.objects["classes"]),
        "probability": pa.array(table.objects["probabilities"]),
        "box": column(table.objects["boxes"]),
    }
    found |= {"code": column(table.objects["codes"])} if table.header["category_bits"] else {}
    objects = pa.StructArray.from_arrays(list(found.values()), list(found))
    columns = {
        "id": table.ids,
        "name": pa.array(table.names, pa.string()),
        "path": pa.array(table.paths, pa.string()),
        **{name.removesuffix("s"): column(values) for name, values in table.images.items()},
        "objects": pa.LargeListArray.from_arrays(table.object_ends(), objects),
    }
    header = table.header | {f"ranking_{name}": values.tolist() for name, values in table.ranking().items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        pq.write_table(pa.table(columns, metadata={"retrieval": json.dumps(header)}), file)


def _write_csv(table: Export, path: Path) -> None:
    """Codes are spelled as bits, the first bit first. The "b" keeps a spreadsheet from reading a number."""

    def spelled(codes: np.ndarray, bits: int) -> list[str]:
        text = (np.unpackbits(codes, axis=1, count=bits, bitorder="little") + ord("0")).tobytes().decode()
        return [f"b{text[row * bits : (row + 1) * bits]}" if bits else "" for row in range(len(codes))]

    objects, header, spans = table.objects, table.header, list(pairwise(table.object_ends().tolist()))
    found = {
        "classes": [header["classes"][label] for label in objects["classes"].tolist()],
        "probabilities": [f"{value:.4f}" for value in objects["probabilities"].tolist()],
        "boxes": ["{:.0f} {:.0f} {:.0f} {:.0f}".format(*box) for box in objects["boxes"].tolist()],
    }
    if header["category_bits"]:
        found["category_codes"] = spelled(objects["codes"], header["category_bits"])
    columns = {
        "id": table.ids.tolist(),
        "name": table.names,
        "path": table.paths,
        "code_first_bit_first": spelled(table.images["codes"], header["bits"]),
        **{name: ["|".join(values[start:end]) for start, end in spans] for name, values in found.items()},
    }
    if "embeddings" in table.images:
        columns |= {
            f"embedding_{n}": values.round(7).tolist()
            for n, values in enumerate(table.images["embeddings"].T.astype(float))
        }
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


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
