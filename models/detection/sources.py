"""Where a detector's files are: in a folder of the user's, or in the hub's cache."""

import hashlib
import logging
import re
from pathlib import Path

from retrieval.common.files import expanded
from retrieval.common.outputs import digest_of
from retrieval.errors import InputError
from retrieval.models.network import hub

log = logging.getLogger(__name__)

DEFAULT = "google/owlvit-base-patch32"
WEIGHTS = "model.safetensors"
PINNED = hub.Revision("cbc355fb364588351c5d51c7f74465e8e7ec6f72", "4dbe0399f0b7d7c8")
DOWNLOAD_SIZE = "0.6 GB"
SETTINGS = (
    "config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
)


def checked_name(name: str | Path | None) -> str:
    """A folder comes before a repository of the same name."""
    if name is None:
        return DEFAULT
    if (folder := expanded(name)).is_dir():
        if not (folder / WEIGHTS).is_file():
            raise InputError(
                f"{folder} is no detector, as it has no {WEIGHTS}. Write one with save_pretrained."
            )
        return str(folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name)):
        raise InputError(f"The detector {str(name)!r} is neither a folder nor a hub name, such as {DEFAULT}.")
    return str(name)


def is_here(name: str) -> bool:
    return Path(name).is_absolute() or bool(hub.cached_paths(name, WEIGHTS))


def identity(name: str) -> str:
    """What the cache knows it by. The default's is known without reading it."""
    if name == DEFAULT:
        return PINNED.digest
    digests = hashlib.sha256()
    for path in sorted(folder_of(name).iterdir()):
        if path.is_file() and (path.name == WEIGHTS or path.suffix in (".json", ".txt")):
            digests.update(bytes.fromhex(digest_of(path)))
    return digests.hexdigest()[:16]


def folder_of(name: str) -> Path:
    """It is downloaded if it is not here."""
    if Path(name).is_absolute():
        return Path(name)
    if not is_here(name):
        size = f", which is {DOWNLOAD_SIZE}" if name == DEFAULT else ""
        log.warning("Downloading the detector %s%s. It is needed only once.", name, size)
    with hub.downloading(f"The detector {name}"):
        if (weights := hub.fetch(name, PINNED if name == DEFAULT else None)) is None:
            raise InputError(f"The detector {name} has no {WEIGHTS}, and no other kind of weights is read.")
        hub.fetch_beside(name, weights, SETTINGS)
    return weights.path.parent
