"""The labels in one cell of a table."""

import json
import re
from contextlib import suppress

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
    parts = _members(text.removeprefix("set")[1:-1]) if is_bracketed(text) else parting.split(text)
    # A column of class numbers with a gap in it comes out of pandas as 3.0.
    return [
        re.sub(r"^\s*(\d+)\.0?\s*$", r"\1", part) if "." in part else part for part in parts if part.strip()
    ]


def _members(text: str) -> list[str]:
    if _NUMBERS.fullmatch(text):  # NumPy prints no commas.
        return re.split(r"[\s,]", text)
    quoted = [single or _unescaped(double) for single, double in _QUOTED.findall(text)]
    # PostgreSQL quotes only the members that need it.
    rest = [part for part in re.split(r"[,;|]", _QUOTED.sub("", text)) if "(" not in part or not quoted]
    return quoted + rest


def _unescaped(quoted: str) -> str:
    with suppress(ValueError):
        return json.loads(quoted)
    return quoted[1:-1]
