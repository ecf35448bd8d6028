"""VOC2006's text annotations ("PASCAL Annotation Version 1.00")."""

import re
from pathlib import Path

from retrieval.data.dataset import Dataset
from retrieval.data.files.finding import child, files_in
from retrieval.data.readers import voc
from retrieval.data.readers.common.source import Source
from retrieval.data.readers.common.text import entries, file_start

_NUMBER = r"\s*(-?[\d.]+)\s*"
_BOX = re.compile(rf'"([^"]+)".*:\s*\({_NUMBER},{_NUMBER}\)\s*-\s*\({_NUMBER},{_NUMBER}\)')
_SIZE = re.compile(r"Image\s+size.*:\s*(\d+)\s*x\s*(\d+)")
_COUNT = re.compile(r"Objects\s+with\s+ground\s+truth\s*:\s*(\d+)")
# PASpersonLeftTruncDifficult is a person: its view and flags follow the class.
_LABEL = re.compile(r"(?:PAS)?(.+?)((?:Frontal|Rear|Left|Right|Side|Trunc|Difficult)*)")

splits = voc.splits


def recognises(path: Path) -> bool:
    files = [path] if path.is_file() else files_in(child(path, "Annotations") or path, (".txt",))
    return any(re.search(r"PASCAL\sAnnotation", file_start(file)) for file in files[:20])


def read(source: Source) -> Dataset:
    return voc.read_layout(source, "voc2006", ".txt", _parse)


def _parse(path: Path) -> voc.Annotation:
    size, count = None, None
    objects: list[tuple[str, tuple[float, ...], bool]] = []
    for line, text in entries(path):
        if text.startswith("Bounding"):
            box = _BOX.search(text)
            label = _LABEL.fullmatch(box[1]) if box else None
            if not box or not label:
                raise ValueError(f"line {line}: the box cannot be read")
            corners = voc.corners([float(value) for value in box.groups()[1:]])
            objects.append((label[1], corners, "Difficult" in label[2]))
        elif match := _SIZE.match(text):
            size = (float(match[1]), float(match[2]))
        elif match := _COUNT.match(text):
            count = int(match[1])
    if count != len(objects):
        stated = "does not say how many objects it has" if count is None else f"promises {count} objects"
        raise ValueError(f"it {stated}, and has {len(objects)} boxes")
    return voc.Annotation("", size, objects)
