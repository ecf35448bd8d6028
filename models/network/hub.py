"""Pretrained weights from the Hugging Face hub, known by their file and fetched by revision."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub.constants
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from retrieval.common.files import cache_folder
from retrieval.common.outputs import digest_of
from retrieval.errors import InputError, first_line

log = logging.getLogger(__name__)

SIGLIP2 = "timm/ViT-B-16-SigLIP2"
# Where timm's weights are not in the usual file. This one also holds a text tower, in open_clip's layout.
FILES = {SIGLIP2: "open_clip_model.safetensors"}


class Revision(NamedTuple):
    commit: str
    digest: str  # the first sixteen hex digits of the file's SHA-256


class WeightsFile(NamedTuple):
    path: Path
    revision: Revision


# The backbones of configs/model/backbone. Models of format 1 recorded no revision, and were trained on these.
PINNED = {
    "timm/convnext_tiny.fb_in22k_ft_in1k": Revision(
        "bc48a87f119bae1b06418f5340bfa97ef75d4609", "77b619e187de71bc"
    ),
    "timm/mobilenetv3_large_100.ra_in1k": Revision(
        "96f46a1c52932f27492dff66c72378eb99b443a7", "f425af34cc1cead2"
    ),
    "timm/resnet50.a1_in1k": Revision("767268603ca0cb0bfe326fa87277f19c419566ef", "773525d5821de224"),
    "timm/vit_small_patch14_dinov2.lvd142m": Revision(
        "4610ca143709d58a633b6397a74412c2c3842454", "04d27f3400d059fc"
    ),
    SIGLIP2: Revision("eee10eff6dd8cabae2d7f379d4e8cfcd352030aa", "d0a51069d2fa6c95"),
}
TOKENIZER = "tokenizer.json", Revision(PINNED[SIGLIP2].commit, "220c63d496e0c14e")


def fetch(repository: str, wanted: Revision | None = None, name: str | None = None) -> WeightsFile | None:
    """That revision, else the pinned one, else any that is here, else the latest.

    Weights that are here are used without asking the hub. A repository with no such file gives None.
    """
    wanted, name = wanted or PINNED.get(repository), name or _weights_name(repository)
    if (repository, name) == (SIGLIP2, FILES[SIGLIP2]):
        _prepare_siglip2()
    for found in cached_files(repository, wanted and wanted.commit, name):
        if wanted is None or found.revision.digest == wanted.digest:
            return WeightsFile(found.path, wanted or found.revision)
    try:
        found = _identified(_download(repository, wanted and wanted.commit, name))
    except LocalEntryNotFoundError:
        raise
    except EntryNotFoundError:
        return None
    if wanted and found.revision.digest != wanted.digest:
        raise InputError(f"{found.path.resolve()} is damaged. Delete it, and it will be downloaded again.")
    return found


def fetch_beside(repository: str, weights: WeightsFile, names: Iterable[str]) -> None:
    """Bring these files of the same revision into the folder of the weights."""
    for name in names:
        if not weights.path.with_name(name).is_file():
            _download(repository, weights.path.parent.name, name)


def _prepare_siglip2() -> None:
    """The tokenizer comes before the weights, so that whoever has indexed can search by words offline."""
    if not (has_weights := cached_paths(SIGLIP2, FILES[SIGLIP2])):
        log.warning("Downloading SigLIP 2, which is 1.5 GB. It is needed only once. (voc20 needs 0.1 GB.)")
    if not cached_paths(SIGLIP2, TOKENIZER[0]):
        # Weights that came some other way can encode pictures without it.
        with suppress(Exception) if has_weights else nullcontext():
            fetch(SIGLIP2, TOKENIZER[1], TOKENIZER[0])


@contextmanager
def downloading(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client raises types of several libraries.
        raise InputError(
            f"{what} could not be downloaded or built ({first_line(error)}).\n"
            "Connect to huggingface.co once, or copy its cache from another machine and set HF_HOME."
        ) from error


def cached_files(repository: str, first: str | None = None, name: str | None = None) -> Iterator[WeightsFile]:
    """Each revision that is on this machine, the newest first unless another is named."""
    paths = cached_paths(repository, name or _weights_name(repository))
    return map(
        _identified, sorted(paths, key=lambda path: (path.parent.name != first, -path.stat().st_mtime))
    )


def cached_paths(repository: str, name: str) -> list[Path]:
    pattern = f"models--{repository.replace('/', '--')}/snapshots/*/{name}"
    return [path for cache in _caches() for path in cache.glob(pattern) if path.is_file()]


def _caches() -> list[Path]:
    """The hub's own cache, and one of ours if that cannot be written to."""
    usual = Path(huggingface_hub.constants.HF_HUB_CACHE)
    nearest = next(path for path in (usual, *usual.parents) if os.path.exists(path))  # noqa: PTH110
    if os.access(nearest, os.W_OK):
        return [usual]
    return [*([usual] if os.access(usual, os.R_OK) else []), cache_folder("hub")]


def _download(repository: str, commit: str | None, name: str) -> Path:
    return Path(huggingface_hub.hf_hub_download(repository, name, revision=commit, cache_dir=_caches()[-1]))


def _weights_name(repository: str) -> str:
    return FILES.get(repository, "model.safetensors")


def _identified(path: Path) -> WeightsFile:
    return WeightsFile(path, Revision(path.parent.name, digest_of(path)[:16]))
