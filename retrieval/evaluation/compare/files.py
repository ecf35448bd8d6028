"""A comparison as CSV, LaTeX, Markdown or HTML, and the figures that papers print beside it."""

import csv
import html
import io
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from retrieval.collection.export.spreadsheet import as_text
from retrieval.common.outputs import write_output
from retrieval.errors import InputError
from retrieval.evaluation.compare.comparison import Cell, Comparison

Table = dict[str, dict[int, Cell]]
_LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"} | {
    c: f"\\{c}" for c in "&%$#_{}"
}


def cells(
    table: Table, escape: Callable[[str], str] = str, between: str = " ± ", bold: str = "{}"
) -> list[list[str]]:
    """A row of headings, and one for each method. The best of each column is `bold`."""
    lengths = sorted({bits for row in table.values() for bits in row})
    best = {bits: max(row[bits].mean for row in table.values() if bits in row) for bits in lengths}

    def shown(cell: Cell | None, bits: int) -> str:
        if cell is None:
            return "-"
        mean = (bold if cell.mean == best[bits] else "{}").format(f"{cell.mean:.3f}")
        return mean if cell.deviation is None else f"{mean}{between}{cell.deviation:.3f}"

    rows = [["Method", *(f"{bits} bits" for bits in lengths), "Runs"]]
    for name, row in table.items():
        counts = "/".join(map(str, sorted({cell.runs for cell in row.values()})))
        rows.append([escape(name), *(shown(row.get(bits), bits) for bits in lengths), counts or "0"])
    return rows


def _csv(table: Table, title: str) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [
            ["method", "bits", "metric", "mean", "standard_deviation", "runs"],
            *(
                [as_text(name), bits, as_text(title), *cell]
                for name, row in table.items()
                for bits, cell in row.items()
            ),
        ]
    )
    return f"\ufeff{text.getvalue()}"


def _markdown(table: Table, title: str) -> str:
    head, *rows = cells(table, lambda name: re.sub(r"([\\`*_<>|\[\]&])", r"\\\1", name), bold="**{}**")
    lines = [f"| {' | '.join(row)} |" for row in ([title, *head[1:]], ["---"] * len(head), *rows)]
    return "\n".join([*lines, ""])


def _latex(table: Table, title: str) -> str:
    escapes = str.maketrans(_LATEX)
    head, *rows = cells(table, lambda name: name.translate(escapes), r" $\pm$ ", r"\textbf{{{}}}")
    first, *lines = (" & ".join(row) + r" \\" for row in ([title.translate(escapes), *head[1:]], *rows))
    start = rf"\begin{{tabular}}{{l{'c' * (len(head) - 1)}}}"
    return "\n".join(
        [
            "% Needs booktabs",
            start,
            r"\toprule",
            first,
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def _html(table: Table, title: str) -> str:
    head, *rows = cells(table, html.escape, bold="<b>{}</b>")
    body = "".join(f"<tr><td>{'<td>'.join(row)}\n" for row in rows)
    style = "body { font: 15px sans-serif; margin: 2em } td, th { padding: 4px 12px; text-align: left }"
    style += " svg { max-width: 100%; height: auto }"
    return (
        '<!doctype html><meta charset="utf-8"><title>Comparison</title>'
        f"<style>{style}</style>\n<h1>{html.escape(title)}</h1><table><tr><th>{'<th>'.join(head)}\n{body}</table>\n"
    )


WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex, ".html": _html}


def files_for(path: Path) -> list[Path]:
    """A page holds its figures. Any other table has them beside it."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(
            f"The name {path.name} must end in one of {', '.join(WRITERS)}, which says its format."
        )
    return [path] if path.suffix.lower() == ".html" else [path, path.with_name(f"{path.stem}-figures.pdf")]


def write_comparison(comparison: Comparison, metric: str | None, path: Path) -> None:
    _, *beside = files_for(path)
    text = WRITERS[path.suffix.lower()](
        comparison.table(metric), f"{comparison.title(metric)}, {comparison.protocol}"
    )
    figures = _figures(comparison, "pdf" if beside else "svg")
    write_output(
        path, text.encode(errors="backslashreplace") + (b"" if beside else figures[figures.index(b"<svg") :])
    )
    for file in beside:
        write_output(file, figures)


def _figures(comparison: Comparison, kind: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(16, 4.4), layout="constrained")
    by_bits, by_radius, by_recall, by_rank = figure.subplots(1, 4)
    longest = max(max(lengths) for lengths in comparison.methods.values())
    for number, (name, row) in enumerate(comparison.table().items()):
        style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
        means, spreads = [x.mean for x in row.values()], [x.deviation or 0 for x in row.values()]
        by_bits.errorbar(list(row), means, spreads, marker="o", label=name.replace("$", r"\$"), **style)
        near = {
            n: [x["radius"]["2"]["precision"] for x in comparison.figures(name, n) if "radius" in x]
            for n in row
        }
        by_radius.plot(
            list(near), [np.mean(values or np.nan) for values in near.values()], marker="o", **style
        )
        if longest in row:
            curves = [x["curve"] for x in comparison.figures(name, longest) if x["curve"]]
            ranks = curves[0]["ranks"]
            precision, recall = (
                np.mean([np.interp(ranks, x["ranks"], x[key]) for x in curves], 0)
                for key in ("precision", "recall")
            )
            by_recall.plot(recall, precision, **style)
            by_rank.semilogx(ranks, precision, **style)
    by_bits.set(xlabel="bits", ylabel=comparison.title(None))
    by_radius.set(xlabel="bits", ylabel="precision within Hamming radius 2")
    by_recall.set(xlabel="recall", ylabel=f"precision, {longest} bits")
    by_rank.set(xlabel="k", ylabel=f"precision@k, {longest} bits")
    figure.legend(loc="outside lower center", ncols=6)
    figure.savefig(content := io.BytesIO(), format=kind)
    return content.getvalue()
