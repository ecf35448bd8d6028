"""`retrieval export-model`: a model's encoder, to run without this package."""

from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import Overwrite, say


def export_model(
    model: Annotated[Path, typer.Argument(help="A training run's folder, or a shipped model's name.")],
    file: Annotated[Path, typer.Argument(help="It ends in .pt2 or .onnx.")],
    grid: Annotated[
        bool, typer.Option("--grid", help="Fixed windows in place of proposals as an input.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Export the encoder through torch.export or ONNX, with a JSON file that states its preprocessing."""
    from retrieval.common.files import expanded
    from retrieval.common.outputs import require_replaceable
    from retrieval.models.exporting import description_of, export_encoder
    from retrieval.models.trained import Model

    paths = (path := expanded(file)), description_of(path)
    for each in paths:
        require_replaceable(each, overwrite)
    export_encoder(Model.load(model, "cpu"), path, grid)
    say(f"Wrote {paths[0]} and {paths[1]}")
