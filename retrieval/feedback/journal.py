"""Everything that the user did in a search, in order, and the file that keeps it."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import msgspec

from retrieval.errors import InputError
from retrieval.feedback.settings import Settings
from retrieval.files import replacing

FORMAT, VERSION = "retrieval-feedback", 1
Id = int | str


class Label(msgspec.Struct, tag="label", frozen=True):
    answers: list[tuple[Id, bool | None]]  # None takes a label away


class Skip(msgspec.Struct, tag="skip", frozen=True):
    ids: list[Id]


class Audit(msgspec.Struct, tag="audit", frozen=True):
    ids: list[Id]  # in the order in which to ask
    collection: str  # a digest of the ids from which they were drawn
    clicks: Annotated[int, msgspec.Meta(ge=1)]


Step = Label | Skip | Audit


class _Saved(msgspec.Struct):
    dimensions: int
    settings: dict[str, Any]
    steps: list[Step]


def replay(steps: list[Step]) -> tuple[dict[Id, bool], set[Id]]:
    """The labels, in the order first given, and the skipped ids."""
    labels: dict[Id, bool] = {}
    skipped: set[Id] = set()
    for step in steps:
        if isinstance(step, Skip):
            skipped.update(step.ids)
        elif isinstance(step, Label):
            for item, answer in step.answers:
                skipped.discard(item)
                if answer is None:
                    labels.pop(item, None)
                else:
                    labels[item] = answer
    return labels, skipped - labels.keys()


def write_journal(path: Path, dimensions: int, settings: Settings, steps: list[Step]) -> None:
    saved = msgspec.to_builtins(_Saved(dimensions, asdict(settings), steps))
    try:
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
            file.write(json.dumps({"format": FORMAT, "version": VERSION, **saved}))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"Cannot save the search to {path}: {error.strerror}.") from error


def read_journal(path: Path) -> tuple[int, Settings, list[Step]]:
    """The vectors' dimensions, the settings and the steps."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if content.get("version") == VERSION:
            saved = msgspec.convert(content, _Saved)
            return saved.dimensions, Settings.of(**saved.settings), saved.steps
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a saved search, or is damaged: {error}.") from error
    raise InputError(
        f"{path} has format version {content.get('version')!r}, not {VERSION}. Upgrade retrieval."
    )
