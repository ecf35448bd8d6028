"""Fit the ranker to labelled boxes, on candidates that are worked out once."""

from collections.abc import Sequence

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from retrieval.models.proposals.boxes import areas, iou, take
from retrieval.models.proposals.fitting.descent import minimise
from retrieval.models.proposals.fitting.examples import Example, altered
from retrieval.models.proposals.fitting.seeds import box_error
from retrieval.models.proposals.learned import LearnedProposals
from retrieval.models.proposals.networks.ranker import Cues, Ranker

BATCH = 16
CANDIDATES = 128
MOST_OBJECTS = 16


@torch.no_grad()
def collect(
    model: LearnedProposals, examples: Sequence[Example], views: int, random: np.random.Generator
) -> list[Tensor]:
    """The fields of `Cues` for altered views, then their padded objects, all at half precision."""
    table: list[Tensor] = []
    for row in track(range(views), "Candidates"):
        view = altered(examples[row % len(examples)], random)
        survey = model.survey(view.pixels[None])
        objects = view.boxes[None, :MOST_OBJECTS]
        fields = [
            *model.cues(survey, model.segment(survey)),
            F.pad(objects, (0, 0, 0, MOST_OBJECTS - objects.shape[1])),
        ]
        table = table or [torch.empty(views, *field.shape[1:], dtype=torch.half) for field in fields]
        for column, field in zip(table, fields, strict=True):
            column[row] = field[0]
    return table


def fit_ranker(ranker: Ranker, table: Sequence[Tensor], steps: int) -> None:
    boxes, features, cells, context, objects = table

    def loss() -> Tensor:
        rows = torch.randint(len(boxes), (BATCH,))
        picked = rows[:, None], torch.randint(boxes.shape[1], (BATCH, CANDIDATES))
        cues = Cues(
            boxes[picked].float(), features[picked].float(), cells[picked].long(), context[rows].float()
        )
        refined, logits = ranker(cues)
        return ranking_loss(refined, logits, cues.boxes, objects[rows].float())

    minimise(loss, ranker, steps, 4e-3, "Ranker")


def ranking_loss(refined: Tensor, logits: Tensor, boxes: Tensor, objects: Tensor) -> Tensor:
    """A box on an object moves toward it, and every box predicts how well it fits once moved.

    Loose boxes are left alone: pulling them in too would merge the variety that recall depends on.
    """
    before, nearest = iou(boxes[:, :, None], objects[:, None]).max(2)
    importance = (areas(boxes) + 0.005) ** -0.25  # small objects have few candidates each
    importance = importance / importance.mean()
    weight = ((before - 0.5) / 0.16).clamp(0, 1) * importance
    regression = (weight * box_error(refined, take(objects, nearest))).sum() / (weight.sum() + 1)
    after = iou(refined.detach()[:, :, None], objects[:, None]).amax(2)
    target = ((after - 0.4) / 0.4).clamp(0, 1)
    return regression + 4 * F.binary_cross_entropy_with_logits(logits, target, importance)
