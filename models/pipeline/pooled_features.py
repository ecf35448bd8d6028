"""The bare backbone's features, for searches that need no trained model."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import yaml

from retrieval.common.devices import on_best_device
from retrieval.data.images import ImageError
from retrieval.errors import InputError
from retrieval.models.network.backbone import Backbone
from retrieval.models.pipeline.cache import FeatureCache, Known


def pooled_features(
    paths: Sequence[str | Path], backbone: str = "convnext_tiny", device: str | None = None
) -> np.ndarray:
    """(images, channels) float32, through the disk cache. `backbone` names a config in model/backbone."""
    folder = files("retrieval.configs") / "model" / "backbone"
    configs = {config.name.removesuffix(".yaml"): config for config in folder.iterdir()}
    if backbone not in configs:
        raise InputError(f"There is no backbone {backbone!r}. Choose from {', '.join(sorted(configs))}.")
    network = Backbone(**yaml.safe_load(configs[backbone].read_text()))
    return on_best_device(device, lambda chosen: pooled_by(network.to(chosen), paths))


def pooled_by(network: Backbone, paths: Sequence[str | Path]) -> np.ndarray:
    cache = FeatureCache(network, None, ("pooled",))

    def pool(batch: list[Known | ImageError]) -> np.ndarray:
        digests = []
        for known in batch:
            if isinstance(known, ImageError):
                raise known
            digests.append(known.digest)
        return cache.read(digests).pooled.numpy()

    nothing = np.empty((0, network.pooled_width), np.float32)
    return np.concatenate([nothing, *cache.stream(pool, paths, "Reading images")])
