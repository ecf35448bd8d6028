"""The review's method, as written."""

import torch
from torch import Tensor, nn

from retrieval.data.batching.targets import Targets
from retrieval.models.losses.labels import softmax_label_loss
from retrieval.models.losses.triplets import category_triplet_loss, semantic_triplet_loss
from retrieval.models.network.head import Evidence, Features, Head, Outputs, Shape
from retrieval.models.network.layers import Standardiser, drop_channels
from retrieval.models.network.pooling import cross_hypothesis_max, fuse, pyramid_max
from retrieval.models.proposals.boxes import take


class PaperHead(Head):
    reads = ("coarse", "pooled", "boxes", "valid")

    def __init__(
        self, shape: Shape, channels: int, levels: list[int], threshold: float, dropout: float
    ) -> None:
        super().__init__(shape, dropout)
        self.levels = tuple(levels)
        width = channels * sum(level**2 for level in levels)
        self.standardise = Standardiser(shape.coarse_width)
        self.reduce = nn.Linear(shape.coarse_width, channels)
        self.classify = nn.Linear(width, shape.classes)
        self.project = nn.Linear(width, shape.category_bits)
        self.semantic = nn.Linear(shape.classes * shape.category_bits, sum(shape.lengths))
        self.thresholds.fill_(threshold)

    def _score_and_fuse(self, features: Features) -> tuple[Tensor, Tensor]:
        """The (batch, proposals, classes) scores M and the (batch, classes, category bits) matrix f."""
        cells = drop_channels(self.standardise(features.coarse), self.dropout, self.training)
        regions = pyramid_max(self.reduce(cells), features.boxes, self.levels)
        scores = self.classify(regions).float()
        share = features.valid / features.valid.sum(1, keepdim=True)
        return scores, fuse(scores.softmax(-1) * share[..., None], self.project(regions)).float()

    def prepare(self, features: Features, labels: Tensor) -> None:
        self.standardise.fit(features.coarse)

    def predict(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        scores, fused = self._score_and_fuse(features)
        return {"logits": cross_hypothesis_max(scores, features.valid), "fused": fused}

    def losses(self, predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        fused, labels = predicted["fused"], targets.labels
        most_labels = None if labels.is_cpu else targets.present.shape[1]
        codes = self.semantic(fused.flatten(1)).float().split(self.shape.lengths, 1)
        with torch.autocast(fused.device.type, enabled=False):
            return {
                "label": softmax_label_loss(predicted["logits"], labels),
                "category": category_triplet_loss(fused, labels, most_labels),
                "semantic": torch.stack([semantic_triplet_loss(code, labels) for code in codes]).sum(),
            }

    def evidence(self, features: Features) -> Evidence:
        scores, fused = self._score_and_fuse(features)
        return Evidence(cross_hypothesis_max(scores, features.valid), features.pooled, fused)

    def finish(self, evidence: Evidence, labels: Tensor, held_logits: Tensor, held_labels: Tensor) -> Tensor:
        # Triplets see only differences and so leave the bias free. This one balances each bit.
        self.semantic.bias.sub_(self.semantic(evidence.appearances.flatten(1).mean(0)))
        return super().finish(evidence, labels, held_logits, held_labels)

    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        return features.boxes, self._score_and_fuse(features)[0].softmax(-1) * features.valid[..., None]

    def forward(self, features: Features) -> Outputs:
        scores, fused = self._score_and_fuse(features)
        best = scores.masked_fill(~features.valid[..., None], -torch.inf).argmax(1)
        return Outputs(
            probabilities=cross_hypothesis_max(scores, features.valid).softmax(-1),
            boxes=take(features.boxes, best),
            embeddings=self.embedder(features.pooled),
            category=fused,
            semantic=self.semantic(fused.flatten(1)),
            regions=fused,
        )
