"""How often the count's 90% interval holds the truth, and its width beside a uniform audit's.

python benchmarks/feedback_audit.py VOC2007 --splits train val
"""

import argparse

import numpy as np
from scipy.stats import betabinom

from retrieval.data.dataset import concatenate
from retrieval.data.loading import load_dataset
from retrieval.evaluation.tasks.feedback_simulation import Protocol, simulate
from retrieval.feedback.descriptor import describe
from retrieval.feedback.search import FeedbackSearch
from retrieval.feedback.space import Space
from retrieval.models.pipeline.pooled_features import pooled_features

STAGES = {
    "1 + 10 clicks": Protocol(1, 0, rounds=2),
    "20 + 25 clicks": Protocol(rounds=5),
    "20 + 125 clicks": Protocol(),
}
COLUMNS = "holds", "width", "uniform holds", "uniform width", "recall reached", "cut-off / relevant"


def audit_once(search: FeedbackSearch, truth: np.ndarray, clicks: int, random: np.random.Generator) -> list:
    """The uniform audit draws from the same unlabelled items, and takes Jeffreys's interval for the rest."""
    total, unlabelled = truth.sum(), np.delete(truth, [*search.labels])
    hits = random.choice(unlabelled, clicks, replace=False).sum()
    rest = betabinom(len(unlabelled) - clicks, hits + 0.5, clicks - hits + 0.5).pmf(
        np.arange(len(unlabelled))
    )
    low, high = total - unlabelled.sum() + hits + rest.cumsum().searchsorted([0.05, 0.95])
    search.label({item: truth[item] for item in search.audit(clicks)})
    found = search.estimate(recall=0.9, confidence=0.9)
    reached = truth[search.rank(found.cutoff)].sum() >= 0.9 * total
    stratified = [found.low <= total <= found.high, found.high - found.low]
    return [*stratified, low <= total <= high, high - low, reached, found.cutoff / total]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--splits", nargs="+", default=[None])
    parser.add_argument("--features", nargs="+", choices=["backbone", "descriptor"], default=["backbone"])
    parser.add_argument("--clicks", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    images = concatenate([load_dataset(args.root, split=split) for split in args.splits])
    truths = images.labels.T[images.labels.sum(0) >= 30]
    for kind in args.features:
        space = Space((describe if kind == "descriptor" else pooled_features)(images.paths))
        for place, (stage, protocol) in enumerate(STAGES.items()):
            runs = []
            for number, truth in enumerate(np.repeat(truths, args.seeds, axis=0)):
                seed = number * len(STAGES) + place
                search, random = FeedbackSearch(space, seed), np.random.default_rng(seed)
                simulate(search, truth, protocol, random)
                runs.append(audit_once(search, truth, args.clicks, random))
            means = ", ".join(f"{name} {x:.2f}" for name, x in zip(COLUMNS, np.mean(runs, 0), strict=True))
            print(f"{kind}, after {stage}, {len(runs)} runs: {means}", flush=True)


if __name__ == "__main__":
    main()
