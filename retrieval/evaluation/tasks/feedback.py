"""The feedback task: simulated searches for each class, by each method, on each kind of features."""

from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf
from rich.console import Console
from rich.progress import track
from scipy.stats import t as student

from retrieval.common.checks import whole_number
from retrieval.common.targets import bound, built
from retrieval.data.dataset import Dataset
from retrieval.data.splits import Splits
from retrieval.errors import InputError
from retrieval.evaluation.report.feedback import plot_results, print_results
from retrieval.evaluation.tasks.feedback_data import FEATURES, choose_images, chosen, compute_features
from retrieval.evaluation.tasks.feedback_simulation import JUDGED, Protocol, simulate
from retrieval.evaluation.tasks.hashing import load_model
from retrieval.feedback.settings import Settings
from retrieval.feedback.space import Space

BASELINES = ("paper", "exhaustive")
BANDS = {"under 1%": 0.0, "1 to 10%": 0.01, "10 to 25%": 0.1, "over 25%": 0.25}  # from this share of images


def evaluate_feedback(cfg: DictConfig, splits: Splits) -> dict[str, Any]:
    """Write the plots into `cfg.output`. Curves are under ["results"][features][protocol][method]."""
    task, kinds = cfg.task, chosen("features", cfg.task.features, FEATURES)
    if cfg.trained is not None and "model" not in kinds:
        raise InputError("trained= is read only with task.features=model. Add that, or leave out trained=.")
    seeds = [whole_number("seed", cfg.seed, 0) + x for x in range(whole_number("task.seeds", task.seeds, 1))]
    whole_number("task.least_relevant", task.least_relevant, least=0)
    loop = {key: task[key] for key in ("rounds", "batch", "top", "wrong", "over_all")}
    protocols = {
        x: Protocol(**task.starts[x], **loop) for x in chosen("protocols", task.protocols, task.starts)
    }
    for each in protocols.values():  # Only a search that has words can do without.
        whole_number("positives", each.positives, least=1)
    options: Any = OmegaConf.to_container(task.options, resolve=True)
    methods = {x: _described(options[x]) for x in chosen("methods", task.methods, options)}
    strategies = {method.get("strategy") for method in methods.values()}
    methods |= {x: _described(options[x]) for x in BASELINES if x not in strategies}
    model = load_model(cfg) if "model" in kinds else None
    start = max(x.positives for x in protocols.values()), max(x.negatives for x in protocols.values())
    images = choose_images(splits, task, model, start)

    results: dict[str, Any] = {}
    for kind in kinds:
        space = Space(compute_features(kind, images, cfg, model), device=cfg.device)
        results[kind] = {name: {} for name in protocols}
        pairs, console = list(product(protocols, methods)), Console(stderr=True)
        for protocol, method in track(
            pairs, kind, console=console, transient=True, disable=not console.is_terminal
        ):
            results[kind][protocol][method] = _score(
                space, images, methods[method], protocols[protocol], seeds
            )
    metrics = {
        "images": len(images),
        "classes": dict(zip(images.classes, images.labels.sum(0).tolist(), strict=True)),
        "model": model and {"name": model.name, "fingerprint": model.fingerprint, "classes": model.classes},
        "seeds": seeds,
        "clicks": [task.batch * done for done in range(task.rounds + 1)],
        "checkpoints": [task.batch * done for done in next(iter(protocols.values())).checkpoints],
        "bands": {name: [images.classes[x] for x in columns] for name, columns in bands_of(images).items()},
        "protocols": {name: asdict(protocol) for name, protocol in protocols.items()},
        "methods": methods,
        "results": results,
    }
    plot_results(Path(str(cfg.output)), metrics)
    print_results(metrics)
    return metrics


def _described(options: dict[str, Any]) -> dict[str, Any]:
    """All the settings of one of our strategies, or the class and options of a researcher's own."""
    if "_target_" not in options:
        return asdict(Settings.of(**options))
    bound(options | {"seed": 0}, "task.options", "vectors")
    return options


def _score(
    space: Space, images: Dataset, options: dict[str, Any], protocol: Protocol, seeds: list[int]
) -> dict:
    def run(truth: np.ndarray, seed: int, protocol: Protocol) -> dict[str, np.ndarray]:
        # Every method and kind of features starts a class from the same images.
        random = np.random.default_rng([seed, int(truth.sum()), int(truth.argmax())])
        config = {"_target_": "retrieval.FeedbackSearch"} | options | {"seed": seed}
        return simulate(built(config, "task.options", vectors=space), truth, protocol, random)

    run(images.labels[:, 0], 0, replace(protocol, rounds=0))  # indexes are built once, off the clock
    runs = [[run(truth, seed, protocol) for truth in images.labels.T] for seed in seeds]
    ap, unlabelled, seconds = (
        np.array([[x[key] for x in row] for row in runs]) for key in ("ap", "unlabelled_ap", "seconds")
    )
    whole_ap, f1, count = (np.array([[x[key] for x in row] for row in runs]) for key in JUDGED)
    return {
        "by_band": {
            name: {
                "whole_ap": _curve(whole_ap[:, columns]),
                "f1": _curve(f1[:, columns]),
                "count": np.median(np.median(count[:, columns], 0), 0).round(6).tolist(),
            }
            for name, columns in bands_of(images).items()
        },
        "ap": _curve(ap),
        "unlabelled_ap": _curve(unlabelled),
        "seconds": _curve(seconds.cumsum(2)),
        "per_class": {name: _curve(ap[:, [column]]) for column, name in enumerate(images.classes)},
    }


def bands_of(images: Dataset) -> dict[str, np.ndarray]:
    """The columns of the classes in each band that has any, and then of all."""
    places = np.digitize(images.labels.mean(0), list(BANDS.values())) - 1
    bands = {name: np.flatnonzero(places == place) for place, name in enumerate(BANDS) if place in places}
    return bands | {"all": np.arange(len(places))}


def _curve(values: np.ndarray) -> dict[str, list]:
    """The mean of (seeds, classes, rounds) values, and half the width of its 95% interval over seeds.

    A search with no relevant image left unlabelled has no value, and a mean of none is None.
    """
    means = np.ma.masked_invalid(values).mean(1)
    seeds = means.count(0)
    spread = (
        means.std(0, ddof=1) * student.ppf(0.975, np.maximum(seeds - 1, 1)) / np.sqrt(np.maximum(seeds, 1))
    )
    return {"mean": means.mean(0).round(6).tolist(), "margin": spread.round(6).tolist()}
