"""Geodesic proposals with learned seeds, boundaries, masks and ranking."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from retrieval.models.proposals.boxes import centres, take
from retrieval.models.proposals.geodesic import Candidates, LevelSets, distances_to, edge_weights, level_sets
from retrieval.models.proposals.kernels import kernels_for
from retrieval.models.proposals.networks.classifiers import BoundaryClassifier, MaskClassifier, appearance
from retrieval.models.proposals.networks.ranker import LEVELS, SIBLINGS, Cues, Ranker, describe
from retrieval.models.proposals.networks.seed_network import SCALES, SeedNetwork
from retrieval.models.proposals.pixels import SIDE, gradients
from retrieval.models.proposals.superpixels import Superpixels, oversegment

SEEDS, MANY_SEEDS = 128, 512
SEED_SOFT_NMS = (0.3, 0.85)
FOREGROUND, BACKGROUND = -1.0, -3.0  # the log odds above and below which a superpixel joins a mask
SHARPNESS = (
    2.5  # the power of a probability that gives a score: the higher, the less overlap holds a box back
)
SOFT_NMS = (0.2, 0.9)
WHOLE_IMAGE = 0.0  # its score, as a share of the best: seeds offer it wherever it is likely


class Survey(NamedTuple):
    """An image's superpixels and seeds. Seeds are best first."""

    gradients: Tensor
    superpixels: Superpixels
    context: Tensor
    looks: Tensor  # (batch, superpixels, APPEARANCE)
    seeds: Tensor  # (batch, seeds): superpixels
    cells: Tensor  # (batch, seeds)
    extents: Tensor  # (batch, seeds, 4)
    logits: Tensor  # (batch, seeds)


class LearnedProposals(nn.Module):
    """The four small models, and the stages that use them."""

    def __init__(self) -> None:
        super().__init__()
        self.seeds = SeedNetwork()
        self.boundaries = BoundaryClassifier()
        self.masks = MaskClassifier()
        self.ranker = Ranker()

    def forward(self, pixels: Tensor, many: bool) -> Candidates:
        survey = self.survey(pixels, MANY_SEEDS if many else SEEDS)
        levels = self.segment(survey)
        boxes, logits = self.ranker(self.cues(survey, levels))
        return Candidates(boxes, logits.sigmoid() ** SHARPNESS, levels, survey.superpixels, survey.seeds)

    def survey(self, pixels: Tensor, count: int = SEEDS) -> Survey:
        """World seeds where the network expects objects, each unlike the ones before it."""
        edges = gradients(pixels)
        superpixels, maps = oversegment(pixels, edges), self.seeds(pixels, edges)
        extents = maps.extents.clamp(0, 1)
        places = (
            kernels_for(pixels).soft_nms(extents, maps.logits.sigmoid(), count, *SEED_SOFT_NMS).clamp(min=0)
        )
        extents = take(extents, places)
        x, y = (centres(extents) * SIDE).long().clamp(max=SIDE - 1).unbind(-1)
        seeds = superpixels.labels.flatten(1).gather(1, y * SIDE + x).long()
        looks, logits = appearance(superpixels, maps), maps.logits.gather(1, places)
        return Survey(edges, superpixels, maps.context, looks, seeds, places // len(SCALES), extents, logits)

    def segment(self, survey: Survey) -> LevelSets:
        """The stable level sets of the signed distance between each seed's two masks."""
        superpixels = survey.superpixels
        boundaries = self.boundaries(survey.looks, superpixels.border_lengths, superpixels.border_gradients)
        logits = self.masks(survey.looks, superpixels.positions, survey.seeds, survey.extents)
        logits.scatter_(2, survey.seeds[..., None], torch.inf)
        masks = torch.cat([logits > FOREGROUND, logits < BACKGROUND], 1)
        weights = edge_weights(boundaries.sigmoid(), superpixels)
        foreground, background = distances_to(masks.mT, weights).chunk(2, 2)
        return level_sets((foreground - background).mT, superpixels.bounds, LEVELS)

    def cues(self, survey: Survey, levels: LevelSets) -> Cues:
        boxes, features = describe(survey.extents, survey.logits, levels, survey.gradients)
        return Cues(
            boxes, features, survey.cells[..., None].expand(-1, -1, SIBLINGS).flatten(1), survey.context
        )
