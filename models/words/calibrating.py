"""Fitting a calibration: one logistic regression over all the pairs of a text and an image in some trials."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retrieval.common.linalg import lbfgs
from retrieval.models.vectors import unit
from retrieval.models.words import text
from retrieval.models.words.calibration import KINDS, kind_shares, likeness
from retrieval.models.words.codebook import FOUND, Quantiser, quantisers
from retrieval.models.words.trials import Trial

WHOLE_WEIGHTS = 0.5, 4.0, 4.0  # of the whole image's cosine beside the best region's, for each of KINDS
ENOUGH = 0.5, FOUND, FOUND  # Things that are absent have more look-alikes than scenes and sentences do.
# The deviations of the priors: of the shift for all things and for an anchor, and of the biases' weights.
SHARED_SHIFT, OWN_SHIFT, OWN_BIAS, TEXT_BIAS = 0.7, 2.0, 0.5, 1.5
TAGGED = 1.0  # the prior's mean logit of the share of true pictures that carry a tag
TRUST = 0.78  # of a fitted logit's distance from the threshold, which cross-validation finds too great
ROUNDS, STEPS = 3, 50  # The best regions are chosen again in each round.
FREE = 0.1  # the scale of the values with no prior. All pairs pull on them, so they must take small steps.


class _Parts(NamedTuple):
    slopes: Tensor  # (KINDS,): logs
    kind_biases: Tensor  # (KINDS,)
    usual: Tensor  # (2,): what the text's cosines with the mean region and image add after all
    shifts: Tensor  # (1 + anchors, projected)
    biases: Tensor  # (1 + anchors + width,)
    tagged: Tensor  # (texts,)


def fit_calibration(arrays: Mapping[str, np.ndarray], trials: Sequence[Trial]) -> dict[str, np.ndarray]:
    """The arrays of a `WordCalibration`, for a codebook with these quantisers, `text_mean` and `kinds`."""
    of_regions, of_whole, _ = quantisers(arrays)
    texts = list(dict.fromkeys(x for trial in trials for x in trial.texts))
    vectors, lengths = text.text_tower()(texts)
    vectors = unit(vectors - arrays["text_mean"]).astype(np.float32)
    rows = np.array([texts.index(x) for trial in trials for x in trial.texts])
    anchors = vectors[sorted({texts.index(x) for trial in trials if trial.anchors for x in trial.texts})]
    kinds = kind_shares(arrays["kinds"], vectors, lengths)
    usual = np.stack([of_regions.mean, of_whole.mean])
    assert of_regions.decoder is not None
    basis = np.linalg.qr(of_regions.decoder.T).Q  # of all that a region's code can hold
    images = [
        _Images(trial, vectors[[texts.index(x) for x in trial.texts]], of_regions, of_whole, basis)
        for trial in trials
    ]
    queries = torch.from_numpy(vectors[rows] @ basis)
    like, shares, centred, cosines = (
        torch.from_numpy(x[rows])
        for x in (likeness(vectors, kinds, anchors), kinds, vectors, vectors @ usual.T)
    )
    features, counts = torch.column_stack([like, centred]), [len(trial.texts) for trial in trials]
    ratios = torch.tensor([[1.0, weight] for weight in WHOLE_WEIGHTS])
    # Slopes start where scores have a deviation of 1.5, and the usual scores are in their own deviations.
    start = 1.5 / torch.stack([torch.cat([x.scores(w) for x in images]).std() for w in WHOLE_WEIGHTS])
    spread = cosines.std(0) + 1e-6
    scales = _Parts(
        torch.full([len(KINDS)], FREE / 4),
        torch.full([len(KINDS)], 2 * FREE),
        FREE / spread,
        torch.tensor([SHARED_SHIFT, *[OWN_SHIFT] * len(anchors)])[:, None].expand(-1, basis.shape[1]),
        torch.tensor([0, *[OWN_BIAS] * len(anchors), *[TEXT_BIAS] * vectors.shape[1]]),
        torch.ones(len(rows)),
    )
    sizes = [x.numel() for x in scales]

    def parts_of(values: Tensor) -> _Parts:
        return _Parts(
            *(x.view_as(scale) * scale for x, scale in zip(values.split(sizes), scales, strict=True))
        )

    def scaling(parts: _Parts) -> Tensor:
        return torch.column_stack([(start * parts.slopes.exp())[:, None] * ratios, parts.kind_biases - 6])

    def terms(parts: _Parts) -> list[tuple[Tensor, ...]]:
        region_slopes, whole_slopes, bias = (shares @ scaling(parts)).T
        regions = region_slopes[:, None] * queries + like @ parts.shifts
        bias = bias + cosines @ parts.usual + features @ parts.biases
        return list(zip(*(x.split(counts) for x in (regions, whole_slopes, bias, parts.tagged)), strict=True))

    def loss(step: Tensor) -> Tensor:
        values = found + step
        total = sum(x.loss(*term) for x, term in zip(images, terms(parts_of(values)), strict=True))
        free, rest = values.split([sum(sizes[:3]), sum(sizes[3:])])
        return total + rest.square().sum() / 2 + 1e-4 * free.square().sum()

    found = torch.zeros(sum(sizes))
    for _ in range(ROUNDS):
        for some, (regions, whole_slopes, *_) in zip(images, terms(parts_of(found)), strict=True):
            some.latest = some.choose_regions(regions) + whole_slopes[:, None] * some.whole
        found += lbfgs(loss, len(found), steps=STEPS)
    parts = parts_of(found)
    biases = parts.biases.numpy() + np.pad(parts.usual.numpy() @ usual, (1 + len(anchors), 0))
    by_kind = TRUST * scaling(parts)
    by_kind[:, 2] += (1 - TRUST) * np.log(FOUND / (1 - FOUND))
    return {
        "text_mean": arrays["text_mean"],
        "kinds": arrays["kinds"],
        "calibration": torch.column_stack([by_kind, torch.tensor(ENOUGH)]).numpy(),
        "corrections.usual": usual,
        "corrections.anchors": anchors.astype(np.float16),
        "corrections.shifts": (TRUST * parts.shifts.numpy() @ basis.T).astype(np.float16),
        "corrections.biases": TRUST * biases,
    }


class _Images:
    """A trial's images less their means, with the best region of each for each text."""

    def __init__(
        self, trial: Trial, vectors: np.ndarray, regions: Quantiser, whole: Quantiser, basis: np.ndarray
    ) -> None:
        assert regions.cells is not None
        assert regions.decoder is not None
        codes, self.complete, self.ranks = trial.codes, trial.complete, trial.ranks
        projected = regions.decode(codes.residuals) + regions.cells[codes.cells]
        self.regions = torch.from_numpy(projected) @ torch.from_numpy(regions.decoder @ basis)
        self.whole = torch.from_numpy(vectors @ whole.decode(codes.whole).T)
        # Platt's softened targets keep the slopes finite where no image is wrong.
        truth = torch.from_numpy(trial.truth).float()
        self.targets = truth.clamp(1 / ((1 - truth).sum() + 2), 1 - 1 / (truth.sum() + 2))
        self.cosines = self.latest = self.choose_regions(torch.from_numpy(vectors @ basis))

    def choose_regions(self, queries: Tensor) -> Tensor:
        scores, best = (self.regions @ queries.T).max(1)
        self.best = self.regions[torch.arange(len(best)), best.T.contiguous()]  # (texts, images, projected)
        return scores.T

    def scores(self, whole_weight: float) -> Tensor:
        return (self.cosines + whole_weight * self.whole).ravel()

    def loss(self, queries: Tensor, whole_slopes: Tensor, bias: Tensor, tagged: Tensor) -> Tensor:
        scores = self.latest  # as the round began, so that a trial that cannot rank moves only the biases
        if self.ranks:
            scores = (queries[:, None] @ self.best.mT)[:, 0] + whole_slopes[:, None] * self.whole
        logits = scores + bias[:, None]
        if not self.complete:  # Only a share of the pictures that show a text carry its tag (Elkan and Noto).
            share = TAGGED + tagged[:, None]
            logits = -torch.logaddexp(-share, functional.softplus(-share) - logits)
        return functional.binary_cross_entropy_with_logits(logits, self.targets, reduction="sum")
