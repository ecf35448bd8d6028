"""Where the two cut-offs fall beside the true rank above which 90% of a class lies.

    python benchmarks/cutoff.py DATASET[:SPLIT] [--clicks 25] [--checks 96] [--seeds 3]

Each class is taught from its name, or with `--start example` from one of its images, and is then audited.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_header, print_row
from teaching_words import BATCH, collection_of

from retrieval import FeedbackSearch, Model, load_dataset

RECALL = 0.9


def audited(space, name, truth, seed, options):
    """For the best estimate and the guarantee: its rank over the true one, and the recall that it reaches."""
    search = FeedbackSearch(space, seed)
    if options.start == "word":
        search.describe(name)
    else:
        search.label({np.random.default_rng(seed).choice(np.flatnonzero(truth)) + 1: True})
    for _ in range(options.clicks // BATCH):
        search.label({number: truth[number - 1] for number in search.suggest(BATCH).tolist()})
    search.label({number: truth[number - 1] for number in search.audit(options.checks).tolist()})
    estimate, recalls = search.estimate(RECALL), truth[search.rank() - 1].cumsum() / truth.sum()
    true_rank = recalls.searchsorted(RECALL) + 1
    return [(rank / true_rank, recalls[rank - 1]) for rank in (estimate.likely_cutoff, estimate.cutoff)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="voc20-siglip2")
    parser.add_argument("--start", choices=["word", "example"], default="word")
    parser.add_argument("--clicks", type=int, default=25)
    parser.add_argument("--checks", type=int, default=96)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    root, _, split = options.dataset.partition(":")
    dataset = load_dataset(root, split or None)
    with (
        tempfile.TemporaryDirectory() as scratch,
        collection_of(dataset, Model.load(options.model), Path(scratch) / "photos") as photos,
        photos.teach("any").reading() as search,
    ):
        runs = [
            [audited(search.space, name, truth, seed, options) for seed in range(options.seeds)]
            for name, truth in zip(dataset.classes, dataset.labels.T, strict=True)
        ]
    print_header(
        "Cut-off", "Times the true rank", "Within 1.5 times", "Median recall", "Least", "Reaches 90%"
    )
    for name, (ratios, recalls) in zip(
        ("Best estimate", "Guarantee"), np.transpose(runs, (2, 3, 0, 1)), strict=True
    ):
        near = np.abs(np.log(ratios)) <= np.log(1.5)
        figures = np.median(np.median(ratios, 1)), near.mean(), np.median(recalls), recalls.min()
        print_row(name, *(f"{x:.2f}" for x in (*figures, (recalls >= RECALL).mean())))


if __name__ == "__main__":
    main()
