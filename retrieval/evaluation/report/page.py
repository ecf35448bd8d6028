"""The figures for people: a self-contained page, and a short table for the terminal."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Column, Table

from retrieval.common.files import write_whole
from retrieval.evaluation.report.examples import Example


def write_report(path: Path, metrics: dict[str, Any], examples: Sequence[Example] = ()) -> None:
    """One HTML file with no script and nothing to fetch."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = _figure
    template = environment.from_string(
        files("retrieval.evaluation.report").joinpath("page.html").read_text("utf-8")
    )
    page = template.render(
        metrics=metrics, rankings=_rankings(metrics), notes=_notes(metrics), examples=examples
    )
    write_whole(path, page.encode(errors="backslashreplace"))


def print_summary(metrics: dict[str, Any]) -> None:
    print(_headline(metrics))
    print(f"{metrics['source']}: {metrics['queries']:,} queries, {metrics['database']:,} database images")
    rankings, categories = _rankings(metrics), metrics.get("categories")
    if categories and categories["seen"]["map"] is not None:
        rankings["Category codes, by class"] = categories
    columns = [(protocol, key) for key in ("map", "ndcg") for protocol in ("seen", "unseen")]
    rows = {name: [x[protocol].get(key) for protocol, key in columns] for name, x in rankings.items()}
    print_table(["Ranking", "seen mAP", "unseen mAP", "seen NDCG", "unseen NDCG"], rows)
    if categories and categories["per_class"]:
        shown = ("entry_recall", "entry_precision", "box_accuracy")
        figures = [f"{key.replace('_', ' ')} {_figure(categories[key])}" for key in shown]
        print(f"Category table: {', '.join(figures)}")
    for note in _notes(metrics):
        print(note)


def print_table(headings: Sequence[str], rows: Mapping[str, Sequence], title: str | None = None) -> None:
    """Each row has a name, and then figures or text."""
    columns = (Column(heading, justify="right") for heading in headings[1:])
    table = Table(headings[0], *columns, title=title, box=box.SIMPLE_HEAD)
    for name, cells in rows.items():
        table.add_row(name, *(cell if isinstance(cell, str) else _figure(cell) for cell in cells))
    Console(markup=False, highlight=False, emoji=False).print(table)


def map_at(figures: dict[str, Any], top: int | None) -> float | None:
    """What hashing papers call mAP@k. A k that covers the whole ranking has no figures of its own."""
    return figures["at"].get(str(top), {}).get("map_over_retrieved", figures["map"])


def _headline(metrics: dict[str, Any]) -> str:
    """The figure that papers print, and then the others that they may mean."""
    seen, top = metrics["hamming"][str(metrics["bits"])]["seen"], metrics.get("top")
    tops = dict.fromkeys([top, *(k for k in (5000, 1000) if str(k) in seen["at"]), None])
    figures = [f"mAP@{k or 'ALL'} {_figure(map_at(seen, k))}" for k in tops]
    figures.append(f"P@H<=2 {_figure(seen.get('radius', {}).get('2', {}).get('precision'))}")
    return f"{', '.join(figures)} ({metrics['bits']} bits)"


def _rankings(metrics: dict[str, Any]) -> dict[str, Any]:
    rankings = {f"Hamming, {bits} bits": figures for bits, figures in metrics["hamming"].items()}
    return rankings | (
        {"Default ranking": metrics["default_ranking"]} if "default_ranking" in metrics else {}
    )


def _notes(metrics: dict[str, Any]) -> list[str]:
    """Whatever a reader must know to trust the figures."""
    notes = [f"Read {metrics['reading']}."] if "reading" in metrics else []
    if names := metrics.get("trained_on_queries"):
        notes.append(
            f"Queries left out because the model was trained on them: {len(names):,}, such as {names[0]}."
        )
    if names := metrics.get("copied_queries"):
        notes.append(f"Queries left out as copies of database images: {len(names):,}, such as {names[0]}.")
    if skipped := metrics.get("skipped"):
        notes.append(
            f"Files skipped: {len(skipped):,}, such as {skipped[0]['path']}: {skipped[0]['detail']}."
        )
    for protocol, figures in metrics["hamming"][str(metrics["bits"])].items():
        if count := figures["queries_without_relevant"]:
            notes.append(f"Queries with no relevant image, left out of the {protocol} means: {count:,}.")
    if "categories" in metrics and not metrics["categories"]["per_class"]:
        notes.append("The model has none of the data's classes, so there are no figures by class.")
    return notes


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
