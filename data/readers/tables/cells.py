"""The labels in one cell of a table."""

import json
import re
from contextlib import suppress

from retrieval.data.readers.common.regions import is_region, regions_in

# What R, pandas, Excel and databases write for no value.
MISSING = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
_QUOTED = re.compile(r"""'([^']*)'|("(?:[^"\\]|\\.)*")""")
_NUMBERS = re.compile(r"[\d\s.,]*")


def is_bracketed(text: str) -> bool:
    """Whether a cell is a list, set or tuple as a program prints one. (other) is only a label."""
    if text[:1] + text[-1:] == "()":
        return text[1] in "'\"" or bool(_NUMBERS.fullmatch(text[1:-1]))
    return text[:1] + text[-1:] in ("[]", "{}") or text == "set()"


def labels_in(text: str, parting: re.Pattern[str]) -> list[str]:
    text = text.strip()
    if text in MISSING:
        return []
    if (names := annotated(text)) is not None:
        return names
    parts = _members(text.removeprefix("set")) if is_bracketed(text) else parting.split(text)
    return [part for part in parts if part.strip()]


def annotated(text: str) -> list[str] | None:
    """The labels of a cell that holds a labelling tool's JSON, such as {"choices": ["kite", "drum"]}."""
    if text.startswith(('{"', "[{", '["')):
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            # In {"label": 0.9}, it is the key that names a class.
            if is_region(value := json.loads(text)) and not re.fullmatch(r"[^\[]*: *[\d.]+}", text):
                return [name for name, _, _ in regions_in(value)]
    return None


def whole_numbers(labels: set[str]) -> dict[str, str]:
    """Class numbers with a gap among them come out of pandas as 3.0. Beside a 3.5, that is a name."""
    if any(re.fullmatch(r"\s*\d*\.\d*[1-9]\d*\s*", label) for label in labels):
        return {}
    return {label: found[1] for label in labels if (found := re.fullmatch(r"\s*(\d+)\.0?\s*", label))}


def _members(bracketed: str) -> list[str]:
    text = bracketed[1:-1]
    if _NUMBERS.fullmatch(text):  # NumPy prints no commas.
        return re.split(r"[\s,]", text)
    quoted = [single or _unescaped(double) for single, double in _QUOTED.findall(text)]
    # PostgreSQL alone quotes only some members. Elsewhere, the rest is prefixes, scores and missing values.
    if quoted and (not bracketed.startswith("{") or text.lstrip("ub").startswith("'") or ":" in text):
        return quoted
    bare = re.split(r"[,;|]", _QUOTED.sub("", text))
    return quoted + [part for part in bare if part.strip() not in MISSING and not (quoted and "(" in part)]


def _unescaped(quoted: str) -> str:
    with suppress(ValueError):
        return json.loads(quoted)
    return quoted[1:-1]
