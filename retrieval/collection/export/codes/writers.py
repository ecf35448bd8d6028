"""The codes in other tools' formats, each with the names, the classes and the bit order."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.collection.export.codes.table import Export
from retrieval.common.outputs import output_file, require_replaceable
from retrieval.errors import InputError


def code_writer(path: Path, embeddings: bool, overwrite: bool, words: bool) -> Callable[[Export], list[Path]]:
    """What writes to this path and gives the files. It refuses a wrong request before any slow work."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(
            f"The name {path.name} must end in one of {', '.join(_WRITERS)}, which says its format. "
            "A dataset with labels ends in .json or .yaml."
        )
    require_replaceable(path, overwrite)
    if _WRITERS[suffix] is _write_faiss:
        require_replaceable(_beside(path), overwrite)
    if embeddings and _WRITERS[suffix] is _write_faiss:
        raise InputError("A faiss binary index holds no embeddings. Export them to .npz or .parquet.")
    if words and _WRITERS[suffix] not in (_write_npz, _write_mat):
        raise InputError(
            "Word codes and their codebook are arrays of several shapes. Export them to .npz or .mat."
        )
    return lambda table: [path, *(_WRITERS[suffix](table, path) or ())]


def _beside(index: Path) -> Path:
    return index.with_name(f"{index.name}.json")


def _write_npz(table: Export, path: Path) -> None:
    texts: dict[str, Any] = {name: np.array(values, str) for name, values in table.texts().items()}
    with output_file(path) as file:
        np.savez(file, **table.arrays() | texts)


def _write_mat(table: Export, path: Path) -> None:
    from scipy.io import savemat

    # Cells, unlike a matrix of characters, need no padding.
    arrays = table.arrays() | {name: np.array(values, object) for name, values in table.texts().items()}
    if any(getattr(values, "nbytes", 0) >= 2**31 for values in arrays.values()):
        raise InputError("A .mat variable holds less than 2 GB. Export to .npz, or leave more out.")
    with output_file(path) as file:
        savemat(file, arrays, oned_as="column")


def _write_parquet(table: Export, path: Path) -> None:
    from retrieval.collection.export.codes.arrow import write_parquet

    write_parquet(table, path)


def _write_csv(table: Export, path: Path) -> None:
    from retrieval.collection.export.codes.arrow import write_csv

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
    with output_file(path) as index_file, output_file(beside) as json_file:
        index_file.write(serialized)
        json_file.write(json.dumps(described).encode())
    return [beside]


_WRITERS: dict[str, Callable[[Export, Path], list[Path] | None]] = {
    ".npz": _write_npz,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".mat": _write_mat,
    ".faiss": _write_faiss,
    ".index": _write_faiss,
}
