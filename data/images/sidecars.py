"""The files in which photo managers and Google Takeout keep a photograph's metadata, beside it."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retrieval.data.files.suffixes import RAW_SUFFIXES

SIDECAR_SUFFIXES = ".xmp", ".json"
MOST_BYTES = 2**20  # that are read of one
_TAKEOUT_STEM = 46  # characters, to which Takeout cuts a sidecar's name
# An edited copy shares its original's sidecar, and the number of a repeated name moves to the end.
_TAKEOUT_NAME = re.compile(r"(.*?)(?:-edited)?(\(\d+\))?(\.[^.]*)", re.DOTALL)


def sidecars_of(path: str, exists: Callable[[str], bool] = os.path.isfile) -> list[str]:
    """The most particular first."""
    folder, separator, name = path.rpartition(os.sep)
    stems = [name, name.rpartition(".")[0]]
    names = [stem + suffix for stem in stems for suffix in (".xmp", ".XMP")]
    originals = [(name, "")]
    if ("(" in name or "-edited" in name) and (parts := _TAKEOUT_NAME.fullmatch(name)):
        originals.append((parts[1] + parts[3], parts[2] or ""))
    for original, number in originals:
        for stem in (f"{original}.supplemental-metadata", original):
            names += (f"{stem}{number}.json", f"{stem[:_TAKEOUT_STEM]}{number}.json")
    return list(filter(exists, (folder + separator + name for name in dict.fromkeys(names))))


def sidecars_in(folder: str) -> set[str] | None:
    """The paths of all that a folder holds, or None if it cannot be listed. `folder` ends in a separator."""
    try:
        return {folder + x for x in os.listdir(folder) if x.lower().endswith(SIDECAR_SUFFIXES)}  # noqa: PTH208
    except OSError:
        return None


def text_of(sidecar: str) -> str:
    """Empty if it cannot be read."""
    with suppress(OSError), Path(sidecar).open("rb") as file:
        return (content := file.read(MOST_BYTES)).decode(json.detect_encoding(content), "replace")
    return ""


def xmp_value(xmp: str, name: str) -> str:
    """A property's text, as an attribute or an element. Unlike a parser, it takes XMP that was cut short."""
    found = re.search(rf""":{name}(?:\s*=\s*["']|(?:\s[^<>]{{0,200}})?>)\s*([^<"']{{0,40}})""", xmp)
    return found[1].strip() if found else ""


def raw_orientation(path: str | Path) -> int | None:
    """As its XMP sidecar has it. Other formats are turned in the file itself, and a sidecar may lag."""
    if (name := os.fspath(path)).lower().endswith(RAW_SUFFIXES):
        for sidecar in sidecars_of(name):
            if re.fullmatch("[1-8]", value := xmp_value(text_of(sidecar), "Orientation")):
                return int(value)
    return None
