"""A trained model's folder: model.json describes it, and model.safetensors holds its arrays. No torch."""

import hashlib
import json
import os
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from retrieval.common.files import expanded, replacing
from retrieval.errors import DamageError, InputError

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parent / "weights"
WORDS_MODEL = "voc20-siglip2"  # that of new collections
SHIPPED_NAMES = "voc20", "voc20-mobilenet", WORDS_MODEL  # that of `Model.load()` first
DESCRIPTION, ARRAYS = "model.json", "model.safetensors"
RECOVER = "Copy the model's folder again, or train again with overwrite=true."


@dataclass(frozen=True)
class Description:
    classes: list[str]
    thresholds: list[float]
    backbone: str  # its name in timm
    backbone_digest: str  # of its weights' file if there is a revision, and else of its tensors
    settings: dict[str, Any]  # the config in configs/model that it was trained with
    fingerprint: str  # of the arrays
    proposals_digest: str | None = None  # of the proposer that it was trained with, if it has one
    backbone_revision: str | None = None  # on the hub; none for weights that are stored, nor in version 1

    def checksum(self) -> int:
        """Of all but the classes and thresholds, which users may edit."""
        fixed = asdict(self) | {"classes": len(self.classes), "thresholds": len(self.thresholds)}
        return zlib.crc32(json.dumps(fixed, sort_keys=True).encode())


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
    text = json.dumps(
        {"format_version": FORMAT_VERSION, **asdict(described), "checksum": described.checksum()},
        indent=1,
        ensure_ascii=False,
    )
    with (
        replacing(folder / DESCRIPTION, durable=True) as json_file,
        replacing(folder / ARRAYS, durable=True) as arrays_file,
    ):
        arrays_file.write(content)
        json_file.write(f"{text}\n".encode())
        json_file.flush()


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
        if version in (1, FORMAT_VERSION):
            checksum = fields.pop("checksum") if version > 1 else None
            description = Description(**fields)
            if checksum not in (None, description.checksum()):
                raise ValueError("more than its classes and thresholds has changed")
            if len(description.thresholds) != len(description.classes):
                raise ValueError("it needs a threshold for each class")
            return description
    except (ValueError, KeyError, TypeError) as error:
        raise DamageError(f"{path} is damaged or does not describe a model ({error}). {RECOVER}") from None
    raise InputError(
        f"{path} has model format {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade multilabel-retrieval."
    )


def read_arrays(folder: Path, description: Description, *groups: str) -> list[dict[str, np.ndarray]]:
    """For each group, the arrays named "group.name", by name."""
    path = folder / ARRAYS
    if not path.is_file() or _fingerprint(path.read_bytes()) != description.fingerprint:
        raise DamageError(f"{path} is missing, damaged or from another model. {RECOVER}")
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


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
