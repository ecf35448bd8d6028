"""Many evaluations as one table: methods by code length, with the mean and spread over seeds. No torch."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retrieval.errors import InputError
from retrieval.evaluation.report.page import map_at
from retrieval.evaluation.run import EARLIER, FORMAT_VERSION

Metrics = dict[str, Any]
NOT_THE_METHOD = "name", "seed", "bits", "shorter_bits"
_SWEPT = re.compile(r"[_/]?(?:seed|bits)-\d+")  # in the name that a sweep gives a folder


class Cell(NamedTuple):
    mean: float
    deviation: float | None  # the sample's standard deviation; None for one run
    runs: int


@dataclass(frozen=True)
class Comparison:
    methods: dict[str, dict[int, list[Metrics]]]  # for each length, a run of each seed
    protocol: str
    top: int | None

    @classmethod
    def read(cls, folders: Sequence[Path], protocol: str = "seen") -> "Comparison":
        if protocol not in ("seen", "unseen"):
            raise InputError(f"The protocol is seen or unseen, not {protocol!r}.")
        runs = _read_runs(folders)
        methods: dict[str, dict[int, dict[Any, Metrics]]] = {}
        # A length that a run was trained for comes before the same length as a by-product of a longer one.
        for name, run in sorted(
            zip(_names(runs), runs, strict=True), key=lambda pair: (pair[0], -pair[1]["bits"])
        ):
            for bits in map(int, run["hamming"]):
                methods.setdefault(name, {}).setdefault(bits, {})[_seed(run)] = run
        listed = {
            name: {n: list(cells[n].values()) for n in sorted(cells)} for name, cells in methods.items()
        }
        return cls(listed, protocol, runs[0].get("top"))

    def title(self, metric: str | None) -> str:
        return metric or f"mAP@{self.top or 'ALL'}"

    def figures(self, method: str, bits: int) -> list[Metrics]:
        return [run["hamming"][str(bits)][self.protocol] for run in self.methods[method][bits]]

    def table(self, metric: str | None = None) -> dict[str, dict[int, Cell]]:
        """`metric` is a dotted path below hamming.BITS.PROTOCOL, or else from the top of metrics.json."""
        table: dict[str, dict[int, Cell]] = {name: {} for name in self.methods}
        for name, lengths in self.methods.items():
            for bits, runs in lengths.items():
                found = [
                    map_at(x, self.top) if metric is None else _at(x, metric)
                    for x in self.figures(name, bits)
                ]
                found += [
                    _at(run, metric)
                    for run in runs
                    if metric and run["bits"] == bits and not _has(run, metric)
                ]
                if values := [value for value in found if isinstance(value, int | float)]:
                    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
                    table[name][bits] = Cell(float(np.mean(values)), spread, len(values))
        if not any(table.values()):
            raise InputError(
                f"No run has a figure {self.title(metric)}. Try ndcg, at.100.precision or radius.2.precision."
            )
        return table


def _has(run: Metrics, metric: str) -> bool:
    return metric.partition(".")[0] in run["hamming"][str(run["bits"])]["seen"]


def _at(values: Any, path: str) -> Any:
    return reduce(
        lambda level, key: level.get(key) if isinstance(level, dict) else None, path.split("."), values
    )


def _read_runs(folders: Sequence[Path]) -> list[Metrics]:
    runs: dict[Any, Metrics] = {}
    for folder in folders:
        paths = [x for x in sorted(folder.rglob("metrics.json")) if x.parent.parent.name != EARLIER]
        if not (paths := paths or list(folder.glob("metrics.json"))):
            raise InputError(f"There is no metrics.json under {folder}. Evaluate its runs first.")
        for path in paths:
            try:
                run: Metrics = dict(json.loads(path.read_bytes()), path=os.path.relpath(path))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path} is damaged ({error}). Evaluate that run again.") from None
            if run.get("format_version", 0) > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer release. Upgrade to read it.")
            if "hamming" in run and "format_version" in run:  # Other tasks write this file too.
                runs[run.get("fingerprint", run["path"]), _dataset(run)] = run
    if not runs:
        raise InputError("None of these evaluations is of the hashing task.")
    first, *others = runs.values()
    for other in others:
        if _dataset(other) != _dataset(first):
            raise InputError(
                f"{first['path']} and {other['path']} are of different data or cut-offs. "
                "Compare one at a time."
            )
    return list(runs.values())


def _dataset(run: Metrics) -> tuple:
    return run.get("labels_digest"), run["database"], run.get("top")


def _names(runs: list[Metrics]) -> list[str]:
    """Each run's model, followed by whatever tells it from others of that name."""
    flat = [
        dict(_flattened({k: v for k, v in run.get("settings", {}).items() if k not in NOT_THE_METHOD}))
        for run in runs
    ]
    stems = [
        values["loss._target_"] if run["source"] == "hashing" and "loss._target_" in values else run["source"]
        for run, values in zip(runs, flat, strict=True)
    ]
    names = []
    for stem, values in zip(stems, flat, strict=True):
        alike = [other for name, other in zip(stems, flat, strict=True) if name == stem]
        differing = [
            f"{key}={value}" for key, value in values.items() if any(x.get(key) != value for x in alike)
        ]
        names.append(" ".join([stem, *differing]))
    # Two runs of one seed and length differ in something that is not recorded, such as their training images.
    folders = [str(Path(run["path"]).parent) for run in runs]
    for places in ([_SWEPT.sub("", folder) for folder in folders], folders):
        counts = Counter((name, _seed(run), run["bits"]) for name, run in zip(names, runs, strict=True))
        unclear = {name for (name, _, _), count in counts.items() if count > 1}
        names = [f"{x} in {place}" if x in unclear else x for x, place in zip(names, places, strict=True)]
    return names


def _seed(run: Metrics) -> Any:
    """A file of codes has no seed of its own, unless its folder is named for one."""
    return "".join(_SWEPT.findall(run["path"])) if run.get("seed") is None else run["seed"]


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from (
            _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )
