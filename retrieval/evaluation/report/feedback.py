"""Plots and a table of the feedback task's results, after the paper's figures 3 to 5."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from retrieval.common.files import replacing
from retrieval.evaluation.report.page import print_table

PANELS = {
    "ap": "mean AP (%)",
    "unlabelled_ap": "mean AP of unlabelled images (%)",
    "seconds": "seconds so far",
}
COLUMNS = 5
EARLY_ROUND = 5


def plot_results(folder: Path, metrics: dict[str, Any]) -> None:
    """feedback.png has a row for each experiment, and each experiment has a picture of its classes."""
    experiments = _experiments(metrics)
    overview = Figure(figsize=(13, 3.6 * len(experiments)), layout="constrained")
    rows = overview.subplots(len(experiments), len(PANELS), squeeze=False)
    for row, (kind, protocol, methods) in zip(rows, experiments, strict=True):
        title = f"{kind} features, {_start(metrics, protocol)}"
        for axes, (key, label) in zip(row, PANELS.items(), strict=True):
            _draw(axes, {name: x[key] for name, x in methods.items()}, 1 if key == "seconds" else 100)
            axes.set(ylabel=label, xlabel="round", title=title)
        row[0].legend()
        lines = -(-len(metrics["classes"]) // COLUMNS)
        classes = Figure(figsize=(13, 2.3 * lines + 0.6), layout="constrained")
        for place, name in enumerate(metrics["classes"]):
            axes = classes.add_subplot(lines, COLUMNS, place + 1)
            _draw(axes, {method: x["per_class"][name] for method, x in methods.items()}, 100)
            axes.set_title(name, parse_math=False)
        classes.axes[0].legend(fontsize="small")
        classes.suptitle(f"AP (%) against rounds: {title}")
        _save(classes, folder / f"classes-{kind}-{protocol}.png")
    _save(overview, folder / "feedback.png")


def print_results(metrics: dict[str, Any]) -> None:
    print(f"{metrics['images']:,} images, {len(metrics['classes'])} classes, {len(metrics['seeds'])} seeds")
    if metrics["model"] and (known := set(metrics["model"]["classes"]) & set(metrics["classes"])):
        print(f"The model was trained on {len(known)} of these classes, but on none of these images.")
    clicks = metrics["clicks"]
    shown = sorted({min(EARLY_ROUND, len(clicks) - 1), len(clicks) - 1})
    headings = [*(f"AP at {clicks[i]}" for i in shown), "Unlabelled AP", "Clicks to paper's AP", "ms a round"]
    for kind, protocol, methods in _experiments(metrics):
        papers = [x for name, x in methods.items() if metrics["methods"][name].get("strategy") == "paper"]
        goal = max((x["ap"]["mean"][-1] for x in papers), default=np.inf)
        rows = {
            name: [
                *(_percent(x["ap"], i) for i in shown),
                _percent(x["unlabelled_ap"], -1),
                next((str(n) for n, ap in zip(clicks, x["ap"]["mean"], strict=True) if ap >= goal), "-"),
                f"{1000 * x['seconds']['mean'][-1] / len(clicks):.1f}",
            ]
            for name, x in methods.items()
        }
        print_table(["Method", *headings], rows, f"{kind} features, {_start(metrics, protocol)}")
        _print_bands(metrics, methods)


def _print_bands(metrics: dict[str, Any], methods: dict[str, Any]) -> None:
    rows = {}
    for band, classes in metrics["bands"].items():
        for name, result in methods.items():
            figures = result["by_band"][band]
            rows[f"{band} ({len(classes)}): {name}"] = [
                *(" / ".join(f"{100 * x:.1f}" for x in figures[key]["mean"]) for key in ("whole_ap", "f1")),
                " / ".join(f"{x:.2f}" for x in figures["count"]),
            ]
    title = f"By how common the class is, at {' / '.join(map(str, metrics['checkpoints']))} clicks"
    print_table(["Share (classes): method", "AP of the whole ranking", "F1", "Count ÷ truth"], rows, title)


def _experiments(metrics: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (kind, name, x) for kind, protocols in metrics["results"].items() for name, x in protocols.items()
    ]


def _start(metrics: dict[str, Any], protocol: str) -> str:
    return "from {positives} + {negatives} labels".format(**metrics["protocols"][protocol])


def _percent(curve: dict[str, list], place: int) -> str:
    mean, margin = curve["mean"][place], curve["margin"][place]
    return "-" if mean is None else f"{100 * mean:.1f}" + ("" if margin is None else f" ± {100 * margin:.1f}")


def _draw(axes: Axes, curves: dict[str, dict[str, list]], scale: float) -> None:
    for name, curve in curves.items():
        mean, margin = (scale * np.array(curve[key], float) for key in ("mean", "margin"))
        (line,) = axes.plot(mean, label=name)
        axes.fill_between(
            range(len(mean)), mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0
        )
    axes.grid(alpha=0.3)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=100)
