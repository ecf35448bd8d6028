"""The layers that turn probabilities and fused rows into bits, fitted once the rest is trained."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from retrieval.common.linalg import itq
from retrieval.models.losses.ranking import smooth_hamming_ranking
from retrieval.models.losses.triplets import squared_distances, weighted_hinge

NOISE = 1.6  # the expected length of what is added to a semantic code while it is fitted
QUERIES, ITEMS = 96, 256  # of a step of that fit
DRAWN_STEPS = 20  # whose rankings are drawn at once
ITQ_MEMBERS = 512
ANCHORS = 24  # members of each class in a step
IMPOSTORS = 128  # the likeliest false entries of each class
LIKENESS_SCALE, DISTANCE_SCALE = 8, 0.7  # of the two softmaxes that the appearance term compares


@torch.enable_grad()
def _minimise(module: nn.Module, loss_at: Callable[[float], Tensor], steps: int, rate: float) -> None:
    """Adam with a warm-up and a linear decay. `loss_at` takes the progress, from 0 to 1."""
    optimiser = torch.optim.Adam(module.requires_grad_().train().parameters(), fused=True)
    for step in range(steps):
        progress = (step + 0.5) / steps
        optimiser.param_groups[0]["lr"] = rate * min(10 * progress, (1 - progress) / 0.9)
        optimiser.zero_grad()
        loss_at(progress).backward()
        optimiser.step()
    module.requires_grad_(False).eval()


def _soft_bits(values: Tensor, progress: float) -> Tensor:
    return (values * (1 + 3 * progress**2)).tanh()


class SemanticCoder(nn.Module):
    """Class probabilities to a code of each length, fitted for the expected AP and NDCG of its ranking."""

    def __init__(self, classes: int, lengths: tuple[int, ...], width: int = 192) -> None:
        super().__init__()
        self.lengths = lengths
        self.layers = nn.Sequential(
            nn.Linear(2 * classes, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, sum(lengths)),
            nn.BatchNorm1d(sum(lengths), momentum=0.5),
        )
        self.requires_grad_(False)

    def forward(self, probabilities: Tensor) -> Tensor:
        return self.layers(torch.cat([probabilities, probabilities.sqrt()], 1))

    def fit(self, seen: Tensor, labels: Tensor, unseen: Tensor, steps: int) -> None:
        """All the lengths at once: each is a row of `own`, which masks its bits among those of all."""
        bits = seen.new_tensor(self.lengths)
        own = torch.block_diag(*(seen.new_ones(length) for length in self.lengths))[:, None]
        # Without noise, the fit ranks by small real differences, which taking signs then loses.
        noise = (NOISE / bits.sqrt()) @ own[:, 0]
        halves, sharpness = bits[:, None, None] / 2, 6 / bits[:, None, None]
        draws = _drawn_rankings(seen, labels, unseen)

        def loss_at(progress: float) -> Tensor:
            probabilities, relevance, gains, wanted = next(draws)
            values = self(probabilities)
            codes = _soft_bits(values.addcmul(noise, torch.randn_like(values)), progress)
            queries, items = codes.split([QUERIES, ITEMS])
            agreement = (queries * own) @ items.T  # (lengths, queries, items)
            distances = halves.sub(agreement, alpha=0.5)
            precision, gain = smooth_hamming_ranking(distances, self.lengths[-1], relevance, gains)
            # Histograms see only neighbouring distances; a softmax lays the codes out at first.
            layout = ((agreement * sharpness).log_softmax(-1) * wanted).sum((1, 2)) @ bits
            merit = precision.add(gain, alpha=0.3).sum().add(layout, alpha=(1 - progress) / 200)
            return (merit / -QUERIES).sub(codes.square().mean(), alpha=0.05 * progress * len(self.lengths))

        _minimise(self, loss_at, steps, rate=1.5e-2)


def _drawn_rankings(seen: Tensor, labels: Tensor, unseen: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """For each step, the probabilities of its queries and items, and three (queries, items) targets.

    Queries come from the `unseen` probabilities. Half of the items do too, and half are `seen`. The targets
    are relevance, gains as shares of the ideal DCG, and relevance as shares of its sum.
    """
    discounts = 1 / torch.arange(2.0, ITEMS + 2, device=seen.device).log2()
    while True:
        unsure = unseen[torch.randint(len(unseen), (DRAWN_STEPS, QUERIES + ITEMS // 2), device=seen.device)]
        known = torch.randint(len(seen), (DRAWN_STEPS, ITEMS // 2), device=seen.device)
        asked = unsure[:, :QUERIES].clamp(max=1 - 1e-6)
        item_labels = torch.cat([unsure[:, QUERIES:].bernoulli(), labels[known]], 1).mT
        relevance = -((-asked).log1p() @ item_labels).expm1()  # The chance of a shared label.
        gains = (asked.log1p() @ item_labels).expm1()  # The expectation of 2^shared - 1.
        ideal = (gains.sort(2, descending=True).values @ discounts).clamp(min=0.1)
        wanted = relevance / relevance.sum(2, keepdim=True).clamp(min=1)
        yield from zip(
            torch.cat([unsure, seen[known]], 1), relevance, gains / ideal[..., None], wanted, strict=True
        )


class CategoryCoder(nn.Module):
    """A hashing layer for each class, on its row of the fused matrix and its probability."""

    centres: Tensor

    def __init__(self, classes: int, width: int, bits: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(classes, 1, width))
        self.weights = nn.Parameter(torch.zeros(classes, width, bits))
        self.absence = nn.Parameter(torch.zeros(classes, 1, bits))
        self.bias = nn.Parameter(torch.zeros(classes, 1, bits))
        self.requires_grad_(False)

    def _centred(self, appearances: Tensor) -> Tensor:
        return functional.normalize(functional.normalize(appearances, dim=-1) - self.centres, dim=-1)

    def _codes(self, centred: Tensor, probabilities: Tensor) -> Tensor:
        """Classes first: (classes, images, width) and (classes, images) give (classes, images, bits)."""
        return centred @ self.weights + (1 - probabilities[..., None]) * self.absence + self.bias

    def forward(self, appearances: Tensor, probabilities: Tensor) -> Tensor:
        """(batch, classes, width) and (batch, classes) give (batch, classes, bits)."""
        return self._codes(self._centred(appearances.transpose(0, 1)), probabilities.T).transpose(0, 1)

    def fit(
        self, appearances: Tensor, labels: Tensor, unseen: Tensor, steps: int, triplet_weight: float = 1
    ) -> None:
        """Start from ITQ on each class's members, then part them by triplets from its likely false entries.

        Triplets alone would give all members one code, so a second term keeps their order of likeness.
        Row i of the `unseen` probabilities belongs to image i modulo their number.
        """
        classes, bits = len(self.weights), self.weights.shape[-1]
        column = torch.arange(classes, device=labels.device)[:, None]
        members_first = (labels.T + torch.rand_like(labels.T) / 2).argsort(1, descending=True)
        self._start_from_itq(appearances, labels, members_first[:, :ITQ_MEMBERS])

        copies, sizes = len(unseen) // len(labels), labels.sum(0).long()[:, None]
        impostors = (unseen - labels.repeat(copies, 1)).T.topk(min(IMPOSTORS, len(unseen))).indices
        others = 1 - torch.eye(ANCHORS, device=labels.device)

        def loss_at(progress: float) -> Tensor:
            members = members_first.gather(
                1, (torch.rand(classes, ANCHORS, device=labels.device) * sizes).long()
            )
            negatives = impostors[:, torch.randint(impostors.shape[1], (ANCHORS // 2,), device=labels.device)]
            rows = torch.cat([members + len(labels) * torch.randint_like(members, copies), negatives], 1)
            centred = self._centred(appearances[rows % len(labels), column])
            codes = _soft_bits(self._codes(centred, unseen[rows, column]), progress)
            # Scaled so that the margin of 1 is an eighth of the bits.
            distances = squared_distances(codes[:, :ANCHORS], codes) * (2 / bits)
            among, beyond = distances[..., :ANCHORS], distances[..., ANCHORS:]
            usable = (1 - labels[negatives % len(labels), column]) * (sizes > 0)
            triplets = weighted_hinge(among, beyond, others[..., None] * usable[:, None, None])
            likeness = LIKENESS_SCALE * centred[:, :ANCHORS] @ centred[:, :ANCHORS].mT
            wanted = likeness.masked_fill(others == 0, -1e4).softmax(-1)
            order = (-DISTANCE_SCALE * among).masked_fill(others == 0, -1e4).log_softmax(-1)
            return triplet_weight * triplets - (wanted * order).sum(-1).mean()

        _minimise(self, loss_at, steps, rate=6e-2)

    def _start_from_itq(self, appearances: Tensor, labels: Tensor, rows: Tensor) -> None:
        """`rows` (classes, images) list each class's members, then whatever fills the rest."""
        classes, width, bits = self.weights.shape
        column = torch.arange(classes, device=labels.device)[:, None]
        sample, is_member = appearances[rows, column], labels[rows, column][..., None]
        total = (functional.normalize(sample, dim=-1) * is_member).sum(1, keepdim=True)
        self.centres.copy_(total / (is_member.sum(1, keepdim=True) + 1))
        # A little of any image gives a rare class as many directions as it has bits.
        anyone = appearances[torch.randint(len(labels), (classes, width), device=labels.device), column]
        spread = torch.cat([self._centred(sample) * is_member, 0.2 * self._centred(anyone)], 1)
        self.weights.copy_(itq(spread, bits, rounds=20) * bits**0.5)
