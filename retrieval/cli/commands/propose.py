"""`retrieval propose`: draw the object proposals of one photograph."""

import json
from pathlib import Path
from typing import Annotated

import typer

from retrieval.cli.showing import Overwrite
from retrieval.common.outputs import require_replaceable
from retrieval.errors import InputError


def propose(
    image: Annotated[Path, typer.Argument(help="The photograph.")],
    n: Annotated[int, typer.Option("-n", help="How many boxes.")] = 10,
    method: Annotated[str, typer.Option(help="learned or heuristic.")] = "learned",
    output: Annotated[
        Path | None, typer.Option(help="The PNG or JPEG to draw.", show_default="NAME-proposals.png")
    ] = None,
    masks: Annotated[
        Path | None, typer.Option(help="A new folder for the segment of each box, as a PNG.")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="A file from train-proposals.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the boxes as JSON.")] = False,
) -> None:
    """Draw a photograph's superpixels, seeds, best segments and best boxes, and print the boxes."""
    output = output or Path(f"{image.stem}-proposals.png")
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--output must end in .png or .jpg, not {output.name}.")
    if output.exists() and image.exists() and output.samefile(image):
        raise InputError(f"--output would overwrite the photograph {image}. Choose another name.")
    require_replaceable(output, overwrite)
    if masks and masks.exists() and (not masks.is_dir() or any(masks.iterdir())):
        raise InputError(f"--masks must name a new or empty folder, and {masks} is not one.")

    from PIL import Image

    from retrieval.data.images import read_image

    pixels = read_image(image)  # before torch is imported, so that a wrong name is reported at once

    from retrieval.data.inspection.drawing import save_image
    from retrieval.models.proposals.api import segment
    from retrieval.models.proposals.picture import draw_stages

    found = segment(pixels, n, method, weights)
    try:
        save_image(draw_stages(pixels, found), output)
        if masks:
            for index in range(len(found.boxes)):
                save_image(Image.fromarray(found.mask(index)), masks / f"{index + 1:04}.png")
    except OSError as error:
        raise InputError(
            f"Cannot write to {Path(error.filename or output).parent}: {error.strerror}."
        ) from None

    boxes = found.boxes.astype(float).round(1).tolist()
    if as_json:
        typer.echo(json.dumps({"boxes": boxes, "picture": str(output)}))
        return
    typer.echo("rank" + "".join(f"{name:>9}" for name in ("x0", "y0", "x1", "y1")))
    for rank, box in enumerate(boxes, 1):
        typer.echo(f"{rank:4}" + "".join(f"{value:9.1f}" for value in box))
    typer.echo(f"Drew {output}" + (f", and wrote the masks to {masks}" if masks else ""))
