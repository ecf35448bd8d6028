"""The Hydra configs, for use from Python."""

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf


def configure(name: str, *overrides: str, **values: object) -> DictConfig:
    """configs/<name>.yaml with Hydra overrides, then top-level `values`, which need no quoting."""
    if GlobalHydra.instance().is_initialized():
        cfg = compose(name, list(overrides))
    else:
        with initialize_config_module("retrieval.configs", version_base="1.3"):
            cfg = compose(name, list(overrides))
    for key, value in values.items():
        OmegaConf.update(cfg, key, value)
    return cfg
