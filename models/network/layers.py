"""Small layers that are fitted in closed form."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common.linalg import principal_axes

EMBEDDING_WIDTH = 256


class Standardiser(nn.Module):
    """Brings each channel to zero mean and unit variance, then layer-normalises each vector."""

    scale: Tensor
    shift: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    def fit(self, values: Tensor) -> None:
        deviation, mean = torch.std_mean(values.flatten(0, -2).float(), 0, correction=0)
        # The floor keeps a channel that is dead in the sample from exploding on other images.
        self.scale.copy_(1 / deviation.clamp(min=0.05 * deviation.mean() + 1e-6))
        self.shift.copy_(-mean * self.scale)

    def forward(self, values: Tensor) -> Tensor:
        device = values.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        standard = torch.addcmul(self.shift.to(dtype), values.to(dtype), self.scale.to(dtype))
        return functional.layer_norm(standard, self.scale.shape)


class Projection(nn.Module):
    """Centres vectors and projects them on fixed axes: the principal ones, once fitted."""

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.eye(width, count))

    def fit(self, vectors: Tensor) -> None:
        self.mean.copy_(vectors.mean(0))
        self.axes.copy_(principal_axes(vectors - self.mean, self.axes.shape[1]))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.axes


class Embedder(Projection):
    """Unit vectors from frozen features. It sees no label, so it serves untrained classes equally."""

    def __init__(self, width: int) -> None:
        super().__init__(width, min(width, EMBEDDING_WIDTH))

    def fit(self, vectors: Tensor) -> None:
        super().fit(vectors)
        # The opposite of whitening: the leading axes tell kinds of thing apart, and the later ones instances.
        spread = ((vectors - self.mean) @ self.axes).std(0)
        self.axes.mul_((spread / spread.max().clamp(min=1e-9)).clamp(min=0.01) ** 0.35)

    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(super().forward(vectors), dim=-1)


def drop_channels(values: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout with one mask for all the cells of an image: (batch, ..., channels)."""
    if not training or rate == 0:
        return values
    mask = values.new_ones(len(values), *[1] * (values.ndim - 2), values.shape[-1])
    return values * functional.dropout(mask, rate)


def prior_logits(labels: Tensor) -> Tensor:
    """The log odds of each class in (images, classes) labels, finite even for a class with no positives."""
    return ((labels.sum(0) + 0.5) / (len(labels) + 1)).logit()


class SceneClassifier(nn.Module):
    """Logits from the backbone's pooled vector: what the picture as a whole suggests."""

    def __init__(self, inputs: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.standardise, self.dropout = Standardiser(inputs), nn.Dropout(dropout)
        self.hidden, self.classify = nn.Linear(inputs, width), nn.Linear(width, classes)

    def prepare(self, pooled: Tensor, labels: Tensor) -> None:
        self.standardise.fit(pooled)
        self.classify.bias.copy_(prior_logits(labels))

    def inputs(self, pooled: Tensor) -> Tensor:
        return self.dropout(self.standardise(pooled))

    def forward(self, pooled: Tensor) -> Tensor:
        return self.classify(functional.gelu(self.hidden(self.inputs(pooled)))).float()
