"""JSON with a record for each picture: Label Studio, makesense, Create ML and VGG's annotator."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import files_in, listing
from retrieval.data.files.suffixes import is_picture_name
from retrieval.data.readers.common.collector import Collector
from retrieval.data.readers.common.locator import best_locator, picture_folders
from retrieval.data.readers.common.regions import is_region, regions_in
from retrieval.data.readers.common.source import Source, split_folders
from retrieval.data.readers.common.text import file_start, read_json
from retrieval.data.readers.tables.headings import BOOKKEEPING, IMAGE_HEADING, LABEL_HEADING, heading_key
from retrieval.errors import InputError

_EXPORT = re.compile(r'\s*\[\s*\{.*?"(annotations|annotation_id)"\s*:', re.DOTALL)
_LIST = re.compile(r"\s*\[\s*\{")
_BY_NAME = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{[^{}]*"(filename|file_attributes|regions)"\s*:')

Record = dict[str, Any]


def recognises(path: Path) -> bool:
    start = file_start(path) if path.suffix.lower() == ".json" else ""
    return bool(_LIST.match(start) or _BY_NAME.match(start))


def label_files(folder: Path) -> list[Path]:
    """Only a tool's exports: any other list of records may be the pictures' credits, unless it is named."""
    files = [file for place in (folder, *split_folders(folder)) for file in files_in(place, (".json",))]
    return [file for file in files if _EXPORT.match(start := file_start(file)) or _BY_NAME.match(start)]


def read(source: Source) -> Dataset:
    file = source.path
    shape: Any = list[Record] | dict[str, Record]
    content = read_json(file, shape, "a list of pictures with their labels")
    records = [_flat(record) for record in (content.values() if isinstance(content, dict) else content)]
    found = Collector(source.root or file.parent, "records")
    picture = _picture_field(file, records)
    fields = _label_fields(file, records, picture, found)
    names = [str(record.get(picture) or "") for record in records]
    locator, has_boxes = best_locator(source, picture_folders(file.parent), names), False
    for number, (name, record) in enumerate(zip(names, records, strict=True), 1):
        try:
            regions = [region for field in fields for region in regions_in(_checked(record.get(field)))]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file}: the labels of record {number} are malformed ({error}).") from None
        if not (path := found.locate(locator, name)):
            continue
        if record.get("annotations", ()) is None:
            found.skip(path, "no_annotation", "nobody has labelled it")
            continue
        if record.get("total_annotations", 0) not in (0, 1):
            found.note_several(path)
        has_boxes = has_boxes or any(box for _, box, _ in regions)
        frame = next((frame for _, _, frame in regions if frame), None)
        found.add_objects(path, [(found.class_number(label), box, False) for label, box, _ in regions], frame)
    return found.dataset(with_boxes=has_boxes)


def _flat(record: Record) -> Record:
    """A Label Studio task keeps its picture under `data`. One that nobody did gets None as labels."""
    if isinstance(record.get("regions"), dict):
        return record | {"regions": list(record["regions"].values())}
    if not isinstance(record.get("data"), dict):
        return record
    done = [
        x for x in record.get("annotations") or () if not (isinstance(x, dict) and x.get("was_cancelled"))
    ]
    return record["data"] | {"annotations": done or None, "total_annotations": len(done)}


def _checked(labels: Any) -> Any:
    """Flags would be taken for the classes 0 and 1, and an unknown kind of object for no label."""
    members = labels if isinstance(labels, list) else [labels]
    if len(members) > 2 and all(x in (0, 1) for x in members):
        raise ValueError("they look like a flag for each class. List the names of the classes")
    for x in members:
        if isinstance(x, dict) and x and not is_region(x) and "original_width" not in x:
            raise ValueError(f"they have no `label`, only: {listing(x)}")
    return labels


def _picture_field(file: Path, records: list[Record]) -> str:
    texts = [(key, value) for x in records[:200] for key, value in x.items() if isinstance(value, str)]
    votes = Counter(key for key, value in texts if is_picture_name(value))
    votes.update(key for key, _ in texts if IMAGE_HEADING.fullmatch(heading_key(key)))
    if not votes:
        raise InputError(f"{file} has no field that names a picture, such as `image`.")
    return votes.most_common(1)[0][0]


def _label_fields(file: Path, records: list[Record], picture: str, found: Collector) -> list[str]:
    """Those that hold annotations or are named like labels; else the only one that could be meant."""
    keys = dict.fromkeys(key for record in records for key in record)
    keys = dict.fromkeys(
        key for key in keys if key != picture and not BOOKKEEPING.fullmatch(heading_key(key))
    )
    fields = [key for key in keys if key in ("annotations", "regions")] or [
        key
        for key in keys
        if LABEL_HEADING.fullmatch(heading_key(key)) or any(is_region(x.get(key)) for x in records)
    ]
    if not fields and len(keys) != 1:
        raise InputError(f"{file}: it is unclear which field holds the labels. It has: {listing(keys)}.")
    if unused := [key for key in keys if fields and key not in fields and any(x.get(key) for x in records)]:
        found.note(file, "unused_columns", f"not read as labels: {listing(unused)}")
    return fields or list(keys)
