"""`retrieval compare`: many evaluations as one table."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import Overwrite, say


def compare(
    folders: Annotated[list[Path], typer.Argument(help="Every metrics.json under these is read.")],
    out: Annotated[
        list[Path] | None, typer.Option(help="A .csv, .tex, .md or .html file. Repeat it for more.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="Such as ndcg or radius.2.precision. By default, the papers' mAP.")
    ] = None,
    protocol: Annotated[str, typer.Option(help="seen or unseen.")] = "seen",
    overwrite: Overwrite = False,
) -> None:
    """Compare evaluations: methods by code length, with the mean and standard deviation over seeds."""
    from retrieval.common.files import expanded
    from retrieval.common.outputs import require_replaceable
    from retrieval.evaluation.compare.comparison import Comparison
    from retrieval.evaluation.compare.files import cells, files_for, write_comparison

    paths = list(map(expanded, out or ()))
    for file in (file for path in paths for file in files_for(path)):
        require_replaceable(file, overwrite)
    comparison = Comparison.read(list(map(expanded, folders)), protocol)
    rows = cells(comparison.table(metric), between=" +- ")
    rows[0][0] = f"{comparison.title(metric)}, {protocol}"
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    for path in paths:
        write_comparison(comparison, metric, path)
        say(f"Wrote {' and '.join(map(str, files_for(path)))}", aside=True)
