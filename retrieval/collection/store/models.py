"""The collection's own copy of its model."""

import copy
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from retrieval.collection.store.state import State
from retrieval.common.files import sync_folder, write_whole
from retrieval.errors import DamageError, InputError
from retrieval.models.stored import ARRAYS, DESCRIPTION, read_arrays, read_description

if TYPE_CHECKING:
    from retrieval.models.trained import Model


def describe(model: "Model | Path") -> State:
    """The state of an empty collection of a model, or of the model in a folder."""
    if isinstance(model, Path):
        found = read_description(model)
        settings, classes, thresholds = found.settings, found.classes, found.thresholds
        fingerprint = found.fingerprint
    else:
        settings, classes, thresholds = model.network.settings, model.classes, model.thresholds.tolist()
        fingerprint = model.fingerprint
    thresholds = np.array(thresholds, np.float32).tolist()
    # Whole-image models ignore category_bits; their rows show it, and `add_rows` then corrects it.
    return State(
        settings["name"], fingerprint, list(classes), thresholds, settings["bits"], settings["category_bits"]
    )


def require_same_model(folder: Path, own: State, model: "Model | Path") -> None:
    given = describe(model)
    if own.model_identity != given.model_identity:
        built = f"model {own.model} ({own.fingerprint[:6]})" if own.model else "vectors"
        edited = ", whose classes or thresholds differ" if own.fingerprint == given.fingerprint else ""
        name = model if isinstance(model, Path) else f"model {given.model}"
        raise InputError(
            f"{folder} was built with {built}, not {name} ({given.fingerprint[:6]}){edited}. "
            "Index into a new collection, or pass --rebuild."
        )


def keep_model(folder: Path, model: "Model | Path", current: State | None = None) -> State:
    """Copy a model into a collection, without disturbing its `current` one. Gives its empty state."""
    source = folder / "model-unfinished"
    if isinstance(model, Path):
        read_arrays(source := model, read_description(model))  # It refuses a damaged model.
    else:
        (saved := copy.copy(model)).save(source)
        model.fingerprint = saved.fingerprint
    state, contents = describe(source), {name: (source / name).read_bytes() for name in (ARRAYS, DESCRIPTION)}
    state.model_checksum = zlib.crc32(contents[DESCRIPTION])
    if current is not None and current.fingerprint == state.fingerprint:
        is_same = current.model_checksum == state.model_checksum
        state.model_suffix = current.model_suffix if is_same else "" if current.model_suffix else "-b"
    for name, content in contents.items():
        write_whole(state.model_folder(folder) / name, content, durable=True)
    shutil.rmtree(folder / "model-unfinished", ignore_errors=True)
    sync_folder(folder)
    return state


def kept_arrays(folder: Path, state: State, group: str) -> dict[str, np.ndarray]:
    """One group of the arrays of the collection's model. Reading it checks both of the model's files."""
    place, damaged = state.model_folder(folder), DESCRIPTION
    with suppress(FileNotFoundError, DamageError):
        if state.model_checksum in (None, zlib.crc32((place / DESCRIPTION).read_bytes())):
            description, damaged = read_description(place), ARRAYS
            return read_arrays(place, description, group)[0]
    raise DamageError(
        f"{place / damaged} is missing or damaged. Restore the collection from a copy, or run "
        f"`retrieval index --rebuild --model` with its model ({state.model}), which keeps ids and labels."
    )


def kept_model(folder: Path, state: State) -> Path:
    """The folder of the collection's model, if it is as it was written."""
    kept_arrays(folder, state, "ranking")
    return state.model_folder(folder)
