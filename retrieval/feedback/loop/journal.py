"""Everything that the user did in a search, in order, and the file that keeps it."""

import json
import zlib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from retrieval.common.files import write_whole
from retrieval.errors import DamageError, InputError

FORMAT, VERSION = "retrieval-feedback", 3
Id = int | str


class Label(msgspec.Struct, tag="label", frozen=True):
    answers: list[tuple[Id, bool | None]]  # None takes a label away


class Skip(msgspec.Struct, tag="skip", frozen=True, omit_defaults=True):
    ids: list[Id]
    unlabel: bool = False  # Their labels go too, which would otherwise outrank the skip.


class Audit(msgspec.Struct, tag="audit", frozen=True, omit_defaults=True):
    ids: list[Id]  # in the order in which to ask
    collection: str  # a digest of the ids from which they were drawn
    clicks: Annotated[int, msgspec.Meta(ge=1)]
    ranks: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None  # of the ids, among the unlabelled then


class Words(msgspec.Struct, tag="words", frozen=True):
    text: str


class Stop(msgspec.Struct, tag="stop", frozen=True):
    """The latest audit asks no more."""


class Leads(msgspec.Struct, tag="leads", frozen=True):
    ids: list[Id]  # to ask about until one item is relevant


Step = Label | Skip | Audit | Words | Stop | Leads


class Journal(msgspec.Struct):
    dimensions: int  # of the vectors
    settings: dict[str, Any]
    steps: list[Step]
    version: int = VERSION


def replay(steps: list[Step]) -> tuple[dict[Id, bool], set[Id]]:
    """The labels, in the order first given, and the skipped ids."""
    labels: dict[Id, bool] = {}
    skipped: set[Id] = set()
    for step in steps:
        if isinstance(step, Skip):
            skipped.update(step.ids)
            for item in step.ids if step.unlabel else ():
                labels.pop(item, None)
        elif isinstance(step, Label):
            for item, answer in step.answers:
                skipped.discard(item)
                if answer is None:
                    labels.pop(item, None)
                else:
                    labels[item] = answer
    return labels, skipped - labels.keys()


def newest_first(steps: list[Step]) -> list[Id]:
    """Every id that was ever labelled or skipped, by when that last happened."""
    ids: list[Id] = []
    for step in steps:
        if isinstance(step, Label | Skip):
            ids += step.ids if isinstance(step, Skip) else [item for item, _ in step.answers]
    return list(dict.fromkeys(reversed(ids)))


def revision_of(steps: list[Step]) -> str:
    return f"{len(steps)}-{zlib.crc32(msgspec.json.encode(steps)):08x}"


def latest_text(steps: list[Step]) -> str | None:
    return next((step.text for step in reversed(steps) if isinstance(step, Words)), None)


def write_journal(path: Path, journal: Journal) -> None:
    content = {"format": FORMAT, **msgspec.to_builtins(journal)}
    try:
        write_whole(path, json.dumps(content | {"checksum": _checksum(content)}).encode(), durable=True)
    except OSError as error:
        raise InputError(f"Cannot save the search to {path}: {error.strerror}.") from error


def read_journal(path: Path) -> Journal:
    """Version 2 has fewer kinds of step, and version 1 no checksum either."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        version = content["version"]
        if version in (2, VERSION) and content.pop("checksum") != _checksum(content):
            raise ValueError("its checksum differs")
        if version in (1, 2, VERSION):
            return msgspec.convert(content, Journal)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, msgspec.ValidationError) as error:
        raise DamageError(
            f"{path} is not a saved search, or is damaged: {error}. Restore it from a copy."
        ) from error
    raise InputError(f"{path} has format version {version!r}, not {VERSION}. Upgrade retrieval.")


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
