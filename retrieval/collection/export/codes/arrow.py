"""Exports with a row for each image: Parquet and CSV. They are written a block at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from retrieval.collection.export.codes.table import Export
from retrieval.collection.export.spreadsheet import as_text, csv_text
from retrieval.common.outputs import output_file

BLOCK = 32_768  # images
DECIMALS = 4  # of a probability in CSV


def write_parquet(export: Export, path: Path) -> None:
    import pyarrow.parquet as pq

    header = export.header | {f"ranking_{name}": values.tolist() for name, values in export.ranking().items()}
    blocks = map(_parquet_table, _blocks(export))
    first = next(blocks)
    schema = first.schema.with_metadata({"retrieval": json.dumps(header)})
    repeating = ["objects.list.element.class"]  # A dictionary of anything else only costs time.
    with (
        output_file(path) as file,
        pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer,
    ):
        writer.write_table(first)
        for table in blocks:
            writer.write_table(table)


def write_csv(export: Export, path: Path) -> None:
    from pyarrow import csv

    decimals = pa.array([f"{n / 10**DECIMALS:.{DECIMALS}f}" for n in range(10**DECIMALS + 1)])
    with output_file(path) as file:
        for place, block in enumerate(_blocks(export)):
            table = _csv_table(block, decimals)
            if not place:
                file.write(csv_text(table.column_names, []).rstrip().encode() + b"\n")
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def _blocks(export: Export) -> Iterator[Export]:
    """At least one, so that an empty export has its columns."""
    return (export.part(start, start + BLOCK) for start in range(0, max(1, len(export.ids)), BLOCK))


def _column(values: np.ndarray) -> Any:
    if values.dtype == np.uint8:
        return pa.Array.from_buffers(pa.binary(values.shape[1]), len(values), [None, pa.py_buffer(values)])
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _parquet_table(export: Export) -> Any:
    found = {
        "class": pa.array(export.header["classes"], pa.string()).take(export.objects["classes"]),
        "probability": pa.array(export.objects["probabilities"]),
        "box": _column(export.objects["boxes"]),
    }
    found |= {"code": _column(export.objects["codes"])} if export.header["category_bits"] else {}
    objects = pa.StructArray.from_arrays(list(found.values()), list(found))
    return pa.table(
        {
            "id": export.ids,
            "name": pa.array(export.names, pa.string()),
            "path": pa.array(export.paths, pa.string()),
            **{name.removesuffix("s"): _column(values) for name, values in export.images.items()},
            "objects": pa.LargeListArray.from_arrays(export.object_ends(), objects),
        }
    )


def _csv_table(export: Export, decimals: Any) -> Any:
    import pyarrow.compute as pc

    def joined(values: Any) -> Any:
        return pc.binary_join(pa.ListArray.from_arrays(ends, values), "|")

    def texts(values: list[str]) -> Any:
        return pa.array(map(as_text, values), pa.string())

    objects, header, ends = export.objects, export.header, export.object_ends().astype(np.int32)
    corners = (pa.array(np.rint(values).astype(np.int64)).cast(pa.string()) for values in objects["boxes"].T)
    chances = np.rint(objects["probabilities"].astype(float) * 10**DECIMALS).astype(np.int64)
    columns = {
        "id": export.ids,
        "name": texts(export.names),
        "path": texts(export.paths),
        "code_first_bit_first": _spelled(export.images["codes"], header["bits"]),
        "classes": texts(
            joined(pa.array(header["classes"], pa.string()).take(objects["classes"])).to_pylist()
        ),
        "probabilities": joined(decimals.take(chances)),
        "boxes": joined(pc.binary_join_element_wise(*corners, " ")),
    }
    if header["category_bits"]:
        columns["category_codes"] = joined(_spelled(objects["codes"], header["category_bits"]))
    if "embeddings" in export.images:
        columns |= {f"embedding_{n}": values for n, values in enumerate(export.images["embeddings"].T)}
    return pa.table(columns)


def _spelled(codes: np.ndarray, bits: int) -> Any:
    """Codes as bits, the first bit first. The "b" keeps a spreadsheet from reading a number."""
    letters = np.full((len(codes), bits + 1), ord("b"), np.uint8)
    letters[:, 1:] = np.unpackbits(codes, axis=1, count=bits, bitorder="little") + ord("0")
    return _column(letters).cast(pa.binary()).cast(pa.string())
