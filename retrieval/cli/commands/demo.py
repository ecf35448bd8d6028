"""`retrieval demo`."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import Overwrite


def demo(
    output: Annotated[Path, typer.Option(help="Where the model and the report go.")] = Path("runs/demo"),
    backbone: Annotated[str, typer.Option(help="A backbone config; tiny needs no download.")] = "mobilenet",
    scenes: Annotated[int, typer.Option(min=20, help="How many scenes to train on.")] = 400,
    overwrite: Overwrite = False,
) -> None:
    """Generate scenes, train on them, evaluate, and search."""
    from retrieval.demo import run_demo

    result = run_demo(output, backbone, scenes, overwrite)
    print(f"\nSearching for {result.query}")
    for column in result.columns:
        print(f"  {column.name} ({column.probability:.2f}): {', '.join(column.hits)}")
    print(f"\nOpen the report: {result.report}")
