"""Baselines on the backbone's pooled vector. They see no proposal and no box."""

from operator import index

import torch
from torch import Tensor, nn

from retrieval.common.linalg import itq
from retrieval.data.batching.targets import Targets
from retrieval.errors import InputError
from retrieval.models.losses.labels import sigmoid_label_loss
from retrieval.models.network.calibrated import CalibratedHead
from retrieval.models.network.coders import SemanticCoder
from retrieval.models.network.head import Evidence, Features, Outputs, Shape
from retrieval.models.network.layers import Projection, SceneClassifier


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


class WholeImageHead(CalibratedHead):
    """Gives probabilities from a perceptron. A subclass adds semantic codes."""

    reads = ("pooled",)

    def __init__(self, shape: Shape, width: int, dropout: float) -> None:
        super().__init__(shape, dropout)
        self.scene = SceneClassifier(shape.pooled_width, width, shape.classes, dropout)

    def _codes(self, features: Features, probabilities: Tensor) -> Tensor:
        raise NotImplementedError

    def prepare(self, features: Features, labels: Tensor) -> None:
        self.scene.prepare(features.pooled, labels)

    def predict(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        return {"logits": self.scene(features.pooled)}

    def losses(self, predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"label": sigmoid_label_loss(predicted["logits"], targets.labels)}

    def evidence(self, features: Features) -> Evidence:
        logits = self.scene(features.pooled)
        return Evidence(logits, features.pooled, logits.new_empty(*logits.shape, 0))

    def forward(self, features: Features) -> Outputs:
        evidence = self.evidence(features)
        probabilities = self.probabilities(evidence.logits)
        boxes = probabilities.new_zeros(*probabilities.shape, 4)
        boxes[..., 2:] = 1
        codes = self._codes(features, probabilities)
        nothing = evidence.appearances
        return Outputs(probabilities, boxes, self.embedder(evidence.descriptors), nothing, codes, nothing)


class ClassifierHead(WholeImageHead):
    """The default's semantic coder and ranking, on whole-image probabilities."""

    ranks_by_probability = True

    def __init__(self, shape: Shape, width: int, dropout: float, semantic_steps: int) -> None:
        super().__init__(shape, width, dropout)
        self.semantic_steps = index(semantic_steps)
        self.semantic = SemanticCoder(shape.classes, shape.lengths)

    def fit_codes(self, evidence: Evidence, labels: Tensor, unseen: Tensor) -> None:
        self.semantic.fit(self.probabilities(evidence.logits), labels, unseen, self.semantic_steps)

    def _codes(self, features: Features, probabilities: Tensor) -> Tensor:
        return self.semantic(probabilities)


class HashingHead(WholeImageHead):
    """Codes for `model.loss`. Each length has its own perceptron and loss, as if it were trained alone.

    The classifier beside them gives the probabilities, and never moves the backbone.
    """

    def __init__(
        self, shape: Shape, width: int, dropout: float, batch_norm: bool = False, linear: bool = False
    ) -> None:
        super().__init__(shape, width, dropout)
        self.towers = nn.ModuleList()
        for bits in shape.lengths:
            tower = (
                nn.Sequential(nn.Linear(shape.pooled_width, bits))
                if linear
                else _perceptron(shape.pooled_width, width, bits)
            )
            self.towers.append(tower.append(nn.BatchNorm1d(bits)) if batch_norm else tower)
        self.objectives = nn.ModuleList()  # They are here only while it trains.

    def predict(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        return {"logits": self.scene(features.pooled.detach()), "inputs": self.scene.inputs(features.pooled)}

    def losses(self, predicted: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        inputs = predicted["inputs"]  # The towers' batch norm needs every image.
        codes = [tower(inputs).float() for tower in self.towers]
        with torch.autocast(inputs.device.type, enabled=False):
            terms = [loss(code, targets) for loss, code in zip(self.objectives, codes, strict=True)]
        if not all(isinstance(term, Tensor) and term.ndim == 0 for term in terms):
            raise InputError("model.loss must return one number, as a tensor. Take the mean of its terms.")
        return {**super().losses(predicted, targets), "hashing": torch.stack(terms).sum()}

    def training_codes(self, features: Features) -> Tensor:
        return self.towers[-1](self.scene.inputs(features.pooled))

    def _codes(self, features: Features, probabilities: Tensor) -> Tensor:
        inputs = self.scene.inputs(features.pooled)
        return torch.cat([tower(inputs) for tower in self.towers], 1)


class ItqHead(WholeImageHead):
    """Iterative quantisation: its codes use no label."""

    def __init__(self, shape: Shape, width: int, dropout: float) -> None:
        super().__init__(shape, width, dropout)
        self.project = Projection(shape.pooled_width, sum(shape.lengths))

    def fit_codes(self, evidence: Evidence, labels: Tensor, unseen: Tensor) -> None:
        vectors = nn.functional.normalize(evidence.descriptors, dim=-1)
        self.project.mean.copy_(vectors.mean(0))
        axes = [itq(vectors - self.project.mean, bits) for bits in self.shape.lengths]
        self.project.axes.copy_(torch.cat(axes, 1))

    def _codes(self, features: Features, probabilities: Tensor) -> Tensor:
        return self.project(nn.functional.normalize(features.pooled, dim=-1))
