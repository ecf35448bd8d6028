"""The Hydra configs, for use from Python."""

from collections.abc import Container
from importlib.resources import files
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from retrieval.errors import InputError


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


def packaged(name: str) -> dict[str, Any]:
    """The values of one file in configs, by itself."""
    values = yaml.safe_load(files("retrieval.configs").joinpath(f"{name}.yaml").read_bytes())
    return {key: value for key, value in values.items() if key != "defaults"}


def require_known(given: DictConfig, known: Container[str], prefix: str = "") -> None:
    """Hydra lets a + add any key, which nothing would then read."""
    for key in given:
        if key not in known:
            raise InputError(f"There is no option {prefix}{key!s}. --help lists them all.")
