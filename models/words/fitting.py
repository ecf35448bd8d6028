"""Fitting a codebook. benchmarks/fit_codebook.py runs it on the data of the shipped one."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retrieval.common.linalg import k_means, lbfgs, principal_axes, squared_distances
from retrieval.data.dataset import Dataset
from retrieval.data.images import ImageError
from retrieval.models.encoding import WordCodes
from retrieval.models.network.backbone import Backbone
from retrieval.models.pipeline.cache import FeatureCache, Known
from retrieval.models.proposals.boxes import iou
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.vectors import unit
from retrieval.models.words.boxes import box_features, proposals_of
from retrieval.models.words.calibrating import fit_calibration
from retrieval.models.words.calibration import text_features
from retrieval.models.words.codebook import quantisers
from retrieval.models.words.coder import ProductCoder, WordCoder, region_vectors
from retrieval.models.words.text import text_tower
from retrieval.models.words.trials import ADJECTIVES, caption_trials, labelled_trials

CELLS, REGION_BYTES, SKETCH_BYTES = 4096, 32, 32
ROUNDS, MOST_POINTS = 10, 60_000  # of k-means; and points for the centroids of one byte


class Sample(NamedTuple):
    """Images before quantisation."""

    regions: Tensor  # (images, regions, width)
    whole: Tensor  # (images, width)
    layouts: Tensor
    boxes: Tensor
    sizes: Tensor  # (images, 2)

    def coded(self, arrays: Mapping[str, np.ndarray]) -> WordCodes:
        """As a collection would store them, but for what only shortlists and boxes read."""
        of_regions, of_whole = map(ProductCoder, quantisers(arrays)[:2])
        residuals, cells = map(torch.cat, zip(*map(of_regions, self.regions.split(64)), strict=True))
        whole, nothing = of_whole(self.whole)[0].numpy(), np.empty((len(cells), 0))
        return WordCodes(whole, nothing, cells.numpy(), residuals.numpy(), nothing, nothing)


def sampled(backbone: Backbone, proposer: Proposer, paths: Sequence[str]) -> Sample:
    cache = FeatureCache(backbone, proposer, WordCoder.reads)

    def work(images: list[Known | ImageError]) -> tuple[Tensor, ...]:
        known = [image for image in images if isinstance(image, Known)]
        if len(known) < len(images):
            raise next(image for image in images if isinstance(image, ImageError))
        features = cache.read([image.digest for image in known])
        regions, layouts = region_vectors(backbone, features)
        sizes = torch.tensor([image.size for image in known])
        return regions, functional.normalize(features.pooled), layouts, features.boxes, sizes

    return Sample(*map(torch.cat, zip(*cache.stream(work, paths, "Reading images"), strict=True)))


def fit_codebook(
    boxed: Sequence[tuple[Dataset, Sample]], captions: Sequence[Sequence[str]], captioned: Sample
) -> dict[str, np.ndarray]:
    """The arrays of a `Codebook`. The first of the `boxed` datasets calibrates things and scenes."""
    nouns, scenes = (
        files(__package__).joinpath(f"{x}.txt").read_text().splitlines() for x in ("nouns", "scenes")
    )
    phrases = [f"a {ADJECTIVES[number % len(ADJECTIVES)]} {noun}" for number, noun in enumerate(nouns[::2])]
    names = [name for dataset, _ in boxed for name in dataset.classes]
    kinds = [*nouns, *phrases, *names], scenes, [caption for some in captions for caption in some]
    texts = [text for kind in kinds for text in kind]
    vectors, lengths = text_tower()(texts)
    vectors = unit(vectors - (mean := vectors[: len(nouns)].mean(0)))
    rows = {text: row for row, text in enumerate(texts)}

    def vectors_of(some: Sequence[str]) -> Tensor:
        return torch.from_numpy(vectors[[rows[text] for text in some]])

    labels = torch.arange(len(kinds)).repeat_interleave(torch.tensor(list(map(len, kinds))))
    features, balance = torch.from_numpy(text_features(vectors, lengths)), 1 / labels.bincount()
    classifier = lbfgs(
        lambda x: functional.cross_entropy(features @ x, labels, balance) + 1e-4 * x[:-1].square().sum(),
        features.shape[1],
        len(kinds),
    )
    samples = [*(sample for _, sample in boxed), captioned]
    queries = torch.cat([vectors_of(kinds[0]), vectors_of(scenes), vectors_of(kinds[2][::5])])
    parts = _quantisers(
        torch.cat([x.regions for x in samples]), torch.cat([x.whole for x in samples]), queries
    )
    arrays = {name: values.half().contiguous().numpy() for name, values in parts.items()} | {
        "text_mean": mean,
        "kinds": classifier.numpy(),
        "box_weights": _box_weights([(*pair, vectors_of(pair[0].classes)) for pair in boxed]).numpy(),
    }
    dataset, sample = boxed[0]
    trials = [
        *labelled_trials(dataset, sample.coded(arrays)),
        *caption_trials(captions, captioned.coded(arrays)),
    ]
    return arrays | fit_calibration(arrays, trials)


def _quantisers(regions: Tensor, whole: Tensor, queries: Tensor) -> dict[str, Tensor]:
    generator, width = torch.Generator().manual_seed(0), whole.shape[1]
    # Errors matter along the directions that texts take, so those are stretched before the PCA.
    spreads, axes = torch.linalg.eigh(queries.T @ queries)
    stretch = (spreads.clamp(min=0) / spreads.mean() + 1).sqrt()

    def centres(points: Tensor, count: int) -> Tensor:
        return k_means(points.contiguous(), points[torch.arange(count) % len(points)], ROUNDS)

    def fit(name: str, points: Tensor, size: int, projected: int = 0, cells: int = 0) -> dict[str, Tensor]:
        arrays = {"mean": points.mean(0)}
        points = points[torch.randperm(len(points), generator=generator)] - arrays["mean"]
        if projected:
            kept = principal_axes(points @ (axes * stretch), projected)
            kept = kept @ torch.linalg.qr(torch.randn(projected, projected, generator=generator)).Q
            arrays |= {"encoder": axes * stretch @ kept, "decoder": (axes / stretch @ kept).T}
            points = points @ arrays["encoder"]
        if cells:
            arrays["cells"], points = (found := centres(points, cells)), points[:MOST_POINTS]
            points = points - found[squared_distances(points, found).argmin(1)]
        arrays["centroids"] = torch.stack([centres(part, 256) for part in points.chunk(size, 1)])
        return {f"{name}.{part}": values for part, values in arrays.items()}

    regions = regions.flatten(0, 1)
    return (
        fit("regions", regions, REGION_BYTES, min(width, 8 * REGION_BYTES), min(CELLS, len(regions) // 16))
        | fit("whole", whole, width // 2)
        | fit("sketch", whole, SKETCH_BYTES, min(width, 5 * SKETCH_BYTES))
    )


def _box_weights(datasets: Sequence[tuple[Dataset, Sample, Tensor]]) -> Tensor:
    """A linear ranker of proposals, by the chance that its choice lies on an object of the class."""
    features, rights = [], []
    for dataset, sample, texts in datasets:
        truth = dataset.boxes
        assert truth is not None
        (images, labels), pairs = np.unique([truth.image, truth.label], axis=1, return_inverse=True)
        nothing = np.empty((len(images), 0))
        proposals = (sample.boxes[images].clamp(0, 1) * 255).round().byte().numpy()
        codes = WordCodes(nothing, nothing, nothing, nothing, sample.layouts[images].numpy(), proposals)
        features.append(box_features(codes, (sample.regions @ texts.T)[images, :, labels].numpy()))
        corners = torch.from_numpy(truth.corners) / sample.sizes[truth.image].repeat(1, 2)
        on_object = iou(torch.from_numpy(proposals_of(codes)[pairs]), corners[:, None]) >= 0.5
        rights.append(
            torch.zeros(proposals.shape[:2]).index_add_(0, torch.from_numpy(pairs), on_object.float())
        )
    right = torch.cat(rights) > 0
    given, right = torch.from_numpy(np.concatenate(features)).float()[right.any(1)], right[right.any(1)]

    def loss(weights: Tensor) -> Tensor:
        chances = (given @ weights).log_softmax(1)
        return 1e-4 * weights.square().sum() - chances.masked_fill(~right, -torch.inf).logsumexp(1).mean()

    return lbfgs(loss, given.shape[2])
