"""The whole training run that makes the shipped weights."""

from collections.abc import Sequence

import numpy as np
import torch

from retrieval.models.proposals.fitting.examples import Example
from retrieval.models.proposals.fitting.ranking import collect, fit_ranker
from retrieval.models.proposals.fitting.seeds import fit_seeds
from retrieval.models.proposals.fitting.segments import fit_segments
from retrieval.models.proposals.learned import LearnedProposals
from retrieval.models.proposals.pixels import resize
from retrieval.models.proposals.proposer import Proposer
from retrieval.models.proposals.recall import best_overlaps

SEED_STEPS, SEGMENT_STEPS, RANKER_STEPS = 2600, 500, 4000
VIEWS = 7500  # held in memory for the ranker, at about 110 kB each


def fit_proposals(examples: Sequence[Example], effort: float = 1.0, seed: int = 0) -> LearnedProposals:
    """Fit each model on the output of those before it. `effort` scales every number of steps."""

    def scaled(count: int) -> int:
        return max(1, round(count * effort))

    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = LearnedProposals()
        model.seeds = fit_seeds(examples, scaled(SEED_STEPS), random)
        fit_segments(model, examples, scaled(SEGMENT_STEPS), random)
        shuffled = [examples[index] for index in random.permutation(len(examples))]
        fit_ranker(
            model.ranker, collect(model, shuffled, min(VIEWS, scaled(VIEWS)), random), scaled(RANKER_STEPS)
        )
    return model.eval()


def recalls(proposer: Proposer, examples: Sequence[Example]) -> tuple[float, float]:
    """The proposer's recall at overlaps of 0.5 and 0.7."""
    boxes, valid = proposer(torch.cat([resize(each.pixels[None]) for each in examples]))
    found = [each[kept] for each, kept in zip(boxes, valid, strict=True)]
    best = best_overlaps(found, [each.boxes for each in examples], [proposer.n])
    return (best >= 0.5).float().mean().item(), (best >= 0.7).float().mean().item()
