"""A trained model's folder: model.json describes it, and model.safetensors holds its arrays. No torch."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from retrieval.errors import InputError
from retrieval.files import expanded, replacing
from retrieval.models.ranking import Ranking, load_ranking

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"
SHIPPED_NAMES = "voc20", "voc20-mobilenet"  # the default first
DESCRIPTION, ARRAYS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class Description:
    classes: list[str]
    thresholds: list[float]
    backbone: str  # its name in timm
    backbone_digest: str  # of its weights, which are stored only if they were trained or are random
    settings: dict[str, Any]  # the config in configs/model that it was trained with
    fingerprint: str  # of the arrays
    proposals_digest: str | None = None  # of the proposer that it was trained with, if it has one


def locate_model(model: str | os.PathLike[str] | None) -> Path:
    """The folder of a trained or shipped model. A model of the user's own keeps its name."""
    if model is None:
        return SHIPPED / SHIPPED_NAMES[0]
    folder = expanded(model if isinstance(model, os.PathLike) else str(model))
    return SHIPPED / folder if str(folder) in SHIPPED_NAMES and not folder.is_dir() else folder


def write_model(folder: Path, arrays: dict[str, np.ndarray], **description: Any) -> None:
    """Both files are complete before either takes its name, and the description goes last."""
    content = save(arrays)
    described = Description(**description, fingerprint=_fingerprint(content))
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(described)}, indent=1, ensure_ascii=False)
    with replacing(folder / DESCRIPTION) as json_file, replacing(folder / ARRAYS) as arrays_file:
        arrays_file.write_bytes(content)
        json_file.write_text(text + "\n", encoding="utf-8")


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        cause = f"it has no {DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise InputError(
            f"{folder} is not a trained model: {cause}. "
            f"Give the output folder of a finished run, or {' or '.join(SHIPPED_NAMES)}."
        )
    try:
        fields = dict(json.loads(path.read_bytes()))
        version = fields.pop("format_version")
        if version == FORMAT_VERSION:
            return Description(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or does not describe a model ({error}).") from None
    raise InputError(
        f"{folder} has model format {version}, and this release reads {FORMAT_VERSION}. "
        "Upgrade multilabel-retrieval."
    )


def read_arrays(folder: Path, description: Description, *groups: str) -> list[dict[str, np.ndarray]]:
    """For each group, the arrays named "group.name", by name."""
    path = folder / ARRAYS
    if not path.is_file() or _fingerprint(path.read_bytes()) != description.fingerprint:
        raise InputError(f"{path} is missing, damaged or from another model. Copy the whole folder again.")
    with safe_open(path, "numpy") as file:
        names = list(file.keys())
        return [
            {
                name.removeprefix(f"{group}."): file.get_tensor(name)
                for name in names
                if name.startswith(f"{group}.")
            }
            for group in groups
        ]


def read_ranking(folder: Path) -> Ranking:
    return load_ranking(*read_arrays(folder, read_description(folder), "ranking"))


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
