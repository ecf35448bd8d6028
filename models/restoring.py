"""Building a stored model's network from exactly the weights that it was trained with."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retrieval.errors import DamageError, InputError
from retrieval.models.network.backbone import has_fixed_size, repository_of
from retrieval.models.network.hub import PINNED, Revision, cached_files
from retrieval.models.network.whole_network import Network, Sources
from retrieval.models.proposals.stored import FIRST_RELEASE, Weights, read_weights
from retrieval.models.stored import DESCRIPTION, RECOVER, Description
from retrieval.models.words.codebook import Codebook

TRUSTED = "RETRIEVAL_TRUSTED_CODE"


def proposal_arrays(network: Network) -> dict[str, np.ndarray]:
    """What a model must store of its proposer: nothing, if the package will always have its weights."""
    weights = network.proposer and network.proposer.weights
    if not weights or weights == read_weights(FIRST_RELEASE):
        return {}
    return {"file": np.frombuffer(weights.content, np.uint8)}


def restore_network(
    folder: Path,
    description: Description,
    state: dict[str, np.ndarray],
    proposals: dict[str, np.ndarray],
    words: dict[str, np.ndarray],
    trust_code: bool = False,
) -> Network:
    try:
        _require_trust(folder, description.settings["head"].get("_target_"), trust_code)
        settings, state = _without_losses(description.settings, state)
        weights, failure = _proposal_weights(description, proposals), None
        codebook = Codebook(words) if words else None
        for revision in _revisions(description):
            try:
                with torch.random.fork_rng(devices=[]):
                    network = Network(
                        settings, len(description.classes), Sources(revision, weights, codebook)
                    )
            except InputError as error:  # Offline, its own weights may yet be among the others.
                failure = failure or error
                continue
            if _is_its_backbone(network, description):
                break
        else:
            raise failure or InputError(
                f"{folder} was trained on other weights of {description.backbone} than those here. "
                "Copy the Hugging Face cache of the machine that trained it, or train again."
            )
        network.load_own_state({name: torch.from_numpy(array) for name, array in state.items()})
    except (KeyError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise DamageError(
            f"The settings in {folder / DESCRIPTION} are damaged ({cause}). {RECOVER}"
        ) from None
    if description.proposals_digest not in (None, network.proposer and network.proposer.digest()):
        raise InputError(
            f"{folder} was trained with other proposal weights than those that its settings name, so its "
            "codes would change. Put the original weights back, or train again."
        )
    return network


def _require_trust(folder: Path, target: str | None, trust_code: bool) -> None:
    if target is not None and trust_code is not True and target not in os.environ.get(TRUSTED, "").split(","):
        raise InputError(
            f"{folder} has a head of its own, so loading it would import and run {target!r}. "
            f"If you trust that code, pass trust_code=true (True in Python), or put its name in ${TRUSTED}."
        )


def _without_losses(
    settings: dict[str, Any], state: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The baselines of format 1 named their loss among the head's settings, and stored its weights."""
    head = dict(settings["head"])
    if head.get("kind") != "hashing" or "objective" not in head or "_target_" in head:
        return settings, state
    head["batch_norm"], _ = head.pop("objective") == "orthohash", head.pop("options")
    return settings | {"head": head}, {
        name: x for name, x in state.items() if not name.startswith("head.objectives.")
    }


def _proposal_weights(description: Description, arrays: dict[str, np.ndarray]) -> Weights | None:
    settings = description.settings.get("proposals") or {}
    if arrays:
        return Weights(arrays["file"].tobytes())
    if not settings or settings.get("method", "learned") != "learned":
        return None
    # Version 1 only named the user's own weights.
    named = Path(settings.get("weights") or FIRST_RELEASE)
    return read_weights(named if named.is_file() else FIRST_RELEASE)


def _revisions(description: Description) -> Iterator[Revision | None]:
    """The one that it recorded; or else the usual one, and then any other that is on this machine."""
    if description.backbone_revision:
        yield Revision(description.backbone_revision, description.backbone_digest)
        return
    yield None
    if repository := repository_of(description.backbone):
        yield from (file.revision for file in cached_files(repository))


def _is_its_backbone(network: Network, description: Description) -> bool:
    settings, architecture = description.settings, description.backbone
    if description.backbone_revision or settings["finetune"] or not settings["backbone"]["pretrained"]:
        return True  # Its file has been checked, or it is among the stored weights.
    # The last digits of resampled position embeddings depend on the processor, and so would their digest.
    is_resampled = has_fixed_size(architecture) and repository_of(architecture) in PINNED
    return is_resampled or network.backbone.tensors_digest() == description.backbone_digest
