"""How every reader gets at a file's text: Unicode in any form, or the code page that the user names.

A code page is never guessed, as a few class names are too little to tell one from another.
"""

import json
import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import TypeVar

import msgspec
from lxml import etree

from retrieval.errors import InputError

T = TypeVar("T")


def _opened(path: Path, encoding: str | None = None, errors: str = "strict") -> TextIOWrapper:
    file = path.open("rb")
    return TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)), errors)


def file_start(path: Path) -> str:
    """Enough of a file to tell its format."""
    with _opened(path, errors="replace") as file:
        return file.read(1 << 16)


def lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, each ending in a newline whatever the file uses."""
    try:
        with _opened(path, encoding) as file:
            yield from file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; it may be in a legacy code page. Save it again as "
            "UTF-8 or, for a table, name the code page, as in encoding=cp1252 (data.encoding in training)."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None


def entries(path: Path) -> Iterator[tuple[int, str]]:
    """The number and trimmed text of each line that is not blank."""
    for number, line in enumerate(lines(path), 1):
        if text := line.strip():
            yield number, text


def read_json(path: Path, shape: type[T], kind: str) -> T:
    """Only the fields that `shape` declares are decoded. `kind` says what the file should be."""
    text = "".join(lines(path))
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not {kind}: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"byte (\d+)", str(error))
        line = text.encode()[: int(byte[1]) if byte else None].count(b"\n") + 1
        raise line_error(path, line, f"{error}.") from None


def read_xml(path: Path) -> etree._Element:
    """The root element, or ValueError."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(path.read_bytes().lstrip(b" \t\r\n"), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(error.msg) from None
    declared = root.getroottree().docinfo.internalDTD
    if declared is not None and (declared.entities() or any(True for _ in root.iter(etree.Entity))):
        raise ValueError("it uses XML entities, which are never expanded")
    return root


def line_error(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")


def require_agreement(file: Path, rows: Iterable[tuple[str | None, str, int, object]]) -> None:
    """Two rows of flags for one picture must say the same. A row is its path, name, line and labels."""
    first: dict[str | None, tuple[int, object]] = {}
    for path, name, line, labels in rows:
        earlier, said = first.setdefault(path, (line, labels))
        if path and said != labels:
            raise line_error(file, line, f"{name} has other labels on line {earlier}. Keep one of the rows.")
