"""`retrieval train-proposals`: fit the small models behind learned proposals again."""

import os
from pathlib import Path
from typing import Annotated

import typer

from retrieval.errors import InputError


def train_proposals(
    boxes: Annotated[Path, typer.Argument(help="A dataset with boxes: VOC, COCO or YOLO.")],
    masks: Annotated[Path, typer.Argument(help="A COCO instances file with polygons.")],
    output: Annotated[Path, typer.Option(help="The new file of weights.")] = Path("proposals.safetensors"),
    split: Annotated[
        str | None, typer.Option(help="The part of BOXES to use.", show_default="its training split")
    ] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.5, help="The last share of that part, kept to report recall.")
    ] = 0.12,
    effort: Annotated[float, typer.Option(min=0, max=100, help="Scales the number of steps.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train the seed, boundary, mask and ranking models of the learned proposals, on the CPU."""
    if output.exists():
        raise InputError(f"{output} already exists. Remove it, or choose another --output.")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {output}: {folder} is not a writable folder.")

    from retrieval.models.proposals.fitting.recipe import fit_proposals, recalls
    from retrieval.models.proposals.fitting.sources import boxed_examples, masked_examples
    from retrieval.models.proposals.proposer import Proposer
    from retrieval.models.proposals.stored import save_weights

    outlined, boxed = masked_examples(masks), boxed_examples(boxes, split)
    kept = len(boxed) - int(holdout * len(boxed))
    typer.echo(f"Training on {kept} images with boxes and {len(outlined)} with masks.")
    save_weights(fit_proposals(boxed[:kept] + outlined, effort, seed), output)
    typer.echo(f"Wrote {output}")
    if any(len(example.boxes) for example in boxed[kept:]):
        loose, tight = recalls(Proposer(100, weights=output), boxed[kept:])
        typer.echo(f"Held-out recall of 100 boxes: {loose:.3f} at IoU 0.5, {tight:.3f} at 0.7.")
