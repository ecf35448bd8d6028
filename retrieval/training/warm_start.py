"""Starting from the weights of a trained model, whose classes may differ."""

import logging
from dataclasses import replace

import numpy as np
import torch

from retrieval.errors import InputError
from retrieval.models.network.whole_network import Network, build_head
from retrieval.models.trained import Model

log = logging.getLogger(__name__)

MOST_SEEN = 0.1  # of the held-out images


def check_start(network: Network, source: Model) -> None:
    old = source.network
    if (type(old.head), old.backbone.architecture) != (type(network.head), network.backbone.architecture):
        raise InputError(
            f"warm_start is a {type(old.head).__name__} on {old.backbone.architecture}, and this run a "
            f"{type(network.head).__name__} on {network.backbone.architecture}. "
            "Give both the same model and backbone."
        )
    if old.settings["finetune"] and not network.settings["finetune"]:
        raise InputError("warm_start has a fine-tuned backbone, so this run needs model.finetune=true too.")


def check_held_out(held: np.ndarray, seen: np.ndarray | None) -> None:
    """Images that the first model has seen are held out only where there are too few others."""
    if seen is not None and seen[held].sum() > MOST_SEEN * len(held):
        log.warning(
            "warm_start was trained on %d of the %d held-out images, as too few are new to it. So their "
            "figures will be too high, and the probabilities too sure. Add new images, or train afresh.",
            *(seen[held].sum(), len(held)),
        )


def copy_backbone(network: Network, source: Model) -> None:
    if source.network.settings["finetune"]:
        network.backbone.load_state_dict(source.network.backbone.state_dict())


@torch.no_grad()
def copy_head(network: Network, classes: list[str], source: Model) -> None:
    """Whatever has the same name and shape. What belongs to a class goes to the class of its name."""
    head, old, fresh = network.head, source.network.head.state_dict(), []
    with torch.random.fork_rng(devices=[]):  # A head with one more class shows which axes count classes.
        probe = build_head(network.settings, replace(head.shape, classes=len(classes) + 1)).state_dict()
    shared = [name for name in classes if name in source.classes]
    here, there = ([names.index(name) for name in shared] for names in (classes, source.classes))
    for name, values in head.state_dict().items():
        if name not in probe or name == "thresholds":
            continue
        growth = [more - size for more, size in zip(probe[name].shape, values.shape, strict=True)]
        expected = [
            size + step * (len(source.classes) - len(classes))
            for size, step in zip(values.shape, growth, strict=True)
        ]
        if name not in old or list(old[name].shape) != expected:
            fresh.append(name)
        elif not any(growth) or classes == source.classes:
            values.copy_(old[name])
        elif sum(growth) == 1:
            axis = growth.index(1)
            values.movedim(axis, 0)[here] = old[name].movedim(axis, 0)[there].to(values)
        else:
            fresh.append(name)
    afresh = f" These start afresh: {', '.join(fresh)}." if fresh else ""
    log.info(
        "Starting from %s, which knows %d of the %d classes.%s",
        source.folder,
        len(shared),
        len(classes),
        afresh,
    )
