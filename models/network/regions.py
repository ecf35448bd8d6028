"""The default head: the review's stages, with a sigmoid for each class and attention over proposals."""

from operator import index
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.data.batching.targets import Targets
from retrieval.models.losses import localisation
from retrieval.models.losses.labels import sigmoid_label_loss
from retrieval.models.network.calibrated import CalibratedHead
from retrieval.models.network.coders import CategoryCoder, SemanticCoder
from retrieval.models.network.head import Evidence, Features, Outputs, Shape
from retrieval.models.network.layers import (
    Projection,
    SceneClassifier,
    Standardiser,
    drop_channels,
    prior_logits,
)
from retrieval.models.network.pooling import cross_hypothesis_smooth_max, fuse, mean_weights, pyramid_mean
from retrieval.models.proposals.boxes import iou, sizes, take

# A 3 x 3 grid on the box, and a strip outside each side that shows whether the object goes on.
BINS = [[x / 3, y / 3, (x + 1) / 3, (y + 1) / 3] for y in range(3) for x in range(3)]
BINS += [[-0.3, 0, 0, 1], [1, 0, 1.3, 1], [0, -0.3, 1, 0], [0, 1, 1, 1.3]]
VOTING_IOU = 0.5


class Regions(NamedTuple):
    """What the head makes of a batch. The whole image is proposal 0."""

    boxes: Tensor  # (batch, proposals, 4)
    valid: Tensor  # (batch, proposals)
    refined: Tensor  # (batch, proposals, 4)
    box_weights: Tensor  # (batch, proposals, coarse cells)
    fine: Tensor  # the standardised maps
    coarse: Tensor
    cell_scores: Tensor  # (batch, rows, columns, classes)
    scores: Tensor  # (batch, proposals, classes): whether a proposal shows a class
    attention: Tensor  # (batch, proposals, classes): logits of which proposal frames it best
    cell_logits: Tensor  # (batch, classes)
    region_logits: Tensor  # (batch, classes)


def _resize(maps: Tensor, like: Tensor) -> Tensor:
    """Bring (batch, rows, columns, channels) maps to another map's grid."""
    grid = like.shape[1], like.shape[2]
    planes = maps.permute(0, 3, 1, 2)
    if grid[0] < maps.shape[1]:
        return functional.adaptive_avg_pool2d(planes, grid).permute(0, 2, 3, 1)
    return functional.interpolate(planes, grid).permute(0, 2, 3, 1)


class RegionHead(CalibratedHead):
    reads = ("fine", "coarse", "pooled", "boxes", "valid")
    ranks_by_probability = True
    bins: Tensor

    def __init__(
        self,
        shape: Shape,
        cell_width: int,
        outline_width: int,
        region_width: int,
        appearance_width: int,
        dropout: float,
        region_share: float,
        scene_width: int,
        scene_dropout: float,
        scene_share: float,
        fusion: bool,
        semantic_steps: int,
        triplet_steps: int,
        triplet_weight: float = 1.0,
    ) -> None:
        super().__init__(shape, dropout)
        self.region_share, self.scene_share, self.fusion = region_share, scene_share, fusion
        self.semantic_steps, self.triplet_steps = index(semantic_steps), index(triplet_steps)
        self.triplet_weight = triplet_weight
        self.register_buffer("bins", torch.tensor(BINS), persistent=False)
        self.standardise_fine = Standardiser(shape.fine_width)
        self.standardise_coarse = Standardiser(shape.coarse_width)
        self.coarse_to_cell = nn.Linear(shape.coarse_width, cell_width)
        self.fine_to_cell = nn.Linear(shape.fine_width, cell_width, bias=False)
        self.classify_cell = nn.Linear(cell_width, shape.classes)
        self.fine_to_outline = nn.Linear(shape.fine_width, outline_width)
        self.cell_to_outline = nn.Linear(cell_width, outline_width, bias=False)
        self.smooth_outline = nn.Conv2d(outline_width, outline_width, 3, padding=1)
        self.cell_to_region = nn.Linear(cell_width, region_width)
        self.outline_to_region = nn.Linear(len(BINS) * outline_width + 8, region_width, bias=False)
        self.context_to_region = nn.Linear(cell_width, region_width, bias=False)
        self.classify_region = nn.Linear(region_width, shape.classes)
        self.attend = nn.Linear(region_width, shape.classes, bias=False)
        self.framing = nn.Linear(region_width, region_width)
        self.judge_framing = nn.Linear(region_width, 1, bias=False)
        self.refine = nn.Linear(region_width, 4)
        self.read_fused = nn.Parameter(torch.zeros(shape.classes, region_width))
        self.scene = SceneClassifier(shape.pooled_width, scene_width, shape.classes, scene_dropout)
        self.appearance = Projection(shape.coarse_width, appearance_width)
        self.semantic = SemanticCoder(shape.classes, shape.lengths)
        self.category = CategoryCoder(shape.classes, appearance_width, shape.category_bits)
        # These start from nothing, so that without labelled boxes the proposals stay as they are.
        for parameter in (*self.refine.parameters(), *self.classify_region.parameters()):
            nn.init.zeros_(parameter)
        nn.init.normal_(self.classify_cell.weight, std=0.005)

    def prepare(self, features: Features, labels: Tensor) -> None:
        self.standardise_fine.fit(features.fine)
        self.standardise_coarse.fit(features.coarse)
        cells = self.standardise_coarse(features.coarse)
        self.appearance.fit((mean_weights(features.boxes[:, :8], cells) @ cells.flatten(1, 2)).flatten(0, 1))
        self.classify_cell.bias.copy_(prior_logits(labels))
        self.scene.prepare(features.pooled, labels)

    def _look(self, features: Features) -> Regions:
        boxes = functional.pad(features.boxes, (0, 0, 1, 0))
        boxes[:, 0, 2:] = 1
        valid = functional.pad(features.valid, (1, 0), value=True)
        fine, coarse = self.standardise_fine(features.fine), self.standardise_coarse(features.coarse)
        kept_fine, kept_coarse = (drop_channels(maps, self.dropout, self.training) for maps in (fine, coarse))
        cells = functional.gelu(
            self.coarse_to_cell(kept_coarse) + self.fine_to_cell(_resize(kept_fine, coarse))
        )
        cell_scores = self.classify_cell(cells).float()
        box_weights = mean_weights(boxes, cells)
        regions = self._pool(boxes, box_weights, cells, kept_fine)

        scores = self.classify_region(regions).float() + box_weights @ cell_scores.flatten(1, 2)
        framing = functional.gelu(self.framing(regions))
        attention = self.attend(regions).float() + 3 * self.judge_framing(framing) + scores.detach() / 2
        attention = attention.masked_fill(~valid[..., None], -1e4)
        refined = boxes + self.refine(framing) * sizes(boxes).tile(2) / 2
        region_logits = cross_hypothesis_smooth_max(scores, valid)
        if self.fusion:
            fused = fuse(attention.detach().softmax(1), regions)
            region_logits = region_logits + (fused * self.read_fused).sum(-1)
        every_cell = valid.new_ones(cells.flatten(1, 2).shape[:2])
        cell_logits = cross_hypothesis_smooth_max(cell_scores.flatten(1, 2), every_cell)
        return Regions(
            boxes,
            valid,
            refined,
            box_weights,
            fine,
            coarse,
            cell_scores,
            scores,
            attention,
            cell_logits,
            region_logits,
        )

    def _pool(self, boxes: Tensor, box_weights: Tensor, cells: Tensor, fine: Tensor) -> Tensor:
        """(batch, proposals, region width): what is in a box, its outline and place, and the whole scene."""
        outline = functional.gelu(self.fine_to_outline(fine) + _resize(self.cell_to_outline(cells), fine))
        outline = outline + functional.gelu(self.smooth_outline(outline.permute(0, 3, 1, 2))).permute(
            0, 2, 3, 1
        )
        size = sizes(boxes).clamp(min=1e-3)
        place = torch.cat([2 * boxes - 1, 2 * size - 1, size.log() + 1], -1).to(outline.dtype)
        return functional.gelu(
            box_weights @ self.cell_to_region(cells).flatten(1, 2)
            + self.outline_to_region(torch.cat([pyramid_mean(outline, boxes, self.bins), place], -1))
            + self.context_to_region(cells.mean((1, 2)))[:, None]
        )

    def predict(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        seen, present = self._look(features), targets.present.clamp(min=0)
        names = "boxes", "valid", "refined", "scores", "cell_logits", "region_logits"
        predicted = {name: getattr(seen, name) for name in names} | {"scene": self.scene(features.pooled)}
        # These are for each image's own classes alone.
        predicted["cell_scores"] = seen.cell_scores.take_along_dim(present[:, None, None], -1)
        predicted["attention"] = seen.attention.take_along_dim(present[:, None], -1)
        if not (targets.all_boxed and targets.boxes.shape[1]):
            with torch.autocast(seen.boxes.device.type, enabled=False):
                predicted["cam_ious"] = localisation.cam_iou(predicted["cell_scores"], seen.fine, seen.boxes)
        return predicted

    def losses(self, predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        # Each branch must be right alone, so that their mean is an ensemble.
        region, cell, scene = (
            sigmoid_label_loss(predicted[x], targets.labels)
            for x in ("region_logits", "cell_logits", "scene")
        )
        label = self.region_share * region + (1 - self.region_share) * cell
        with torch.autocast(targets.labels.device.type, enabled=False):
            return {"label": 2 * label, "scene": scene, **_box_losses(predicted, targets)}

    def _evidence(self, seen: Regions, features: Features) -> Evidence:
        shares = seen.attention.softmax(1)
        if not self.fusion:
            shares = torch.zeros_like(shares).scatter(1, shares.argmax(1, keepdim=True), 1)
        appearances = seen.box_weights @ self.appearance(seen.coarse).flatten(1, 2)
        logits = seen.cell_logits.lerp(seen.region_logits, self.region_share)
        logits = logits.lerp(self.scene(features.pooled), self.scene_share)
        return Evidence(logits, features.pooled, fuse(shares, appearances))

    def evidence(self, features: Features) -> Evidence:
        return self._evidence(self._look(features), features)

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        seen = self._look(features)
        framing = (seen.attention - seen.attention.amax(1, keepdim=True)).exp()  # as a share of the best
        return seen.refined.clamp(0, 1), seen.scores.sigmoid() * framing * seen.valid[..., None]

    def fit_codes(self, evidence: Evidence, labels: Tensor, unseen: Tensor) -> None:
        self.semantic.fit(self.probabilities(evidence.logits), labels, unseen, self.semantic_steps)
        self.category.fit(evidence.appearances, labels, unseen, self.triplet_steps, self.triplet_weight)

    def forward(self, features: Features) -> Outputs:
        seen = self._look(features)
        evidence = self._evidence(seen, features)
        probabilities = self.probabilities(evidence.logits)
        return Outputs(
            probabilities=probabilities,
            boxes=_vote(seen.refined.clamp(0, 1), seen.attention),
            embeddings=self.embedder(evidence.descriptors),
            category=self.category(evidence.appearances, probabilities),
            semantic=self.semantic(probabilities),
            regions=evidence.appearances,
        )


def _vote(boxes: Tensor, attention: Tensor) -> Tensor:
    """(batch, classes, 4): the attention-weighted mean of the boxes that agree with each class's best."""
    best = attention.argmax(1)
    agree = iou(boxes[:, :, None], take(boxes, best)[:, None]) > VOTING_IOU
    shares = attention.masked_fill(~agree.scatter(1, best[:, None], True), -torch.inf).softmax(1)
    voted = fuse(shares, boxes).clamp(0, 1)
    return torch.cat([voted[..., :2].minimum(voted[..., 2:]), voted[..., :2].maximum(voted[..., 2:])], -1)


def _box_losses(predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
    """A label with a box learns from it; one without learns from the cells that it excites."""
    is_present, present = targets.present >= 0, targets.present.clamp(min=0)
    boxes, valid, scores, attention = (predicted[name] for name in ("boxes", "valid", "scores", "attention"))
    if targets.boxes.shape[1] == 0:
        wanted = predicted["cam_ious"]
        return {"attention": 0.8 * localisation.attention_loss(attention, wanted, valid, is_present)}

    belongs = (targets.box_labels[:, :, None] == targets.present[:, None]) & is_present[:, None]
    has_box = belongs.any(1)
    ious = iou(boxes[:, :, None], targets.boxes[:, None]) * valid[..., None]
    wanted = labelled = (ious[..., None] * belongs[:, None]).amax(2)
    if not targets.all_boxed:
        wanted = labelled.where(has_box[:, None], predicted["cam_ious"])
    by_class = torch.zeros_like(scores).scatter_add(2, present[:, None].expand_as(labelled), labelled)
    known = (1 - targets.labels).scatter_add(1, present, has_box.float()) * has_box.any(1, keepdim=True)
    return {
        "attention": 0.8 * localisation.attention_loss(attention, wanted, valid, is_present),
        "cell": 0.4 * localisation.cell_loss(predicted["cell_scores"], targets.boxes, belongs),
        "region": localisation.region_loss(scores, by_class, known[:, None] * valid[..., None]),
        "refinement": 4 * localisation.refinement_loss(predicted["refined"], boxes, targets.boxes, ious),
    }
