"""Teaching in a real collection, by how common the class is: on its embeddings, its word codes and words.

    retrieval index VOC2007/JPEGImages -c voc.collection
    python benchmarks/feedback_bands.py voc.collection VOC2007 --splits train val [--without CLASS ...]

It is `task=feedback` from one positive, with its broad categories, and with what only a collection has.
"""

import argparse
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from measuring import print_header, print_row
from omegaconf import OmegaConf

from retrieval import Collection, FeedbackSearch, load_dataset
from retrieval.data.dataset import concatenate
from retrieval.evaluation.tasks.feedback import bands_of
from retrieval.evaluation.tasks.feedback_data import with_groups
from retrieval.evaluation.tasks.feedback_simulation import JUDGED, Protocol, simulate
from retrieval.feedback.learning.word_guide import WordGuide
from retrieval.feedback.space import Space

METHODS = {
    "default": {},
    "default_pool": {"pool": True, "pool_size": 384},
    "exhaustive": {"strategy": "exhaustive"},
    "paper": {"strategy": "paper"},
    "word_codes": {},
    "words": {},
    "words_pool": {"pool": True, "pool_size": 384},
}
WORDS = {"any_animal": "animal", "any_vehicle": "vehicle", "anything_indoors": "furniture"}
EDGES = 0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 1


def run(space, method, name, truth, seed):
    """The judged figures, and the last chances of the unlabelled images beside their truth."""
    search, protocol = FeedbackSearch(space, seed, **METHODS[method]), Protocol(1, 0)
    if method.startswith("words"):
        search.describe(WORDS.get(name, name))
        protocol = replace(protocol, positives=0)
    figures = simulate(search, truth, protocol, np.random.default_rng([seed, truth.sum(), truth.argmax()]))
    while len(search.labels) > protocol.positives + 25:
        search.undo()
    left = partial(np.delete, obj=list(search.labels))
    return [figures[key] for key in JUDGED], (left(search.chances()), left(truth))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collection")
    parser.add_argument("dataset")
    parser.add_argument("--splits", nargs="+", default=[None])
    parser.add_argument("--without", nargs="+", default=[], help="classes to leave out")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    images = concatenate([load_dataset(args.dataset, split) for split in args.splits])
    images, _ = with_groups(
        images, OmegaConf.load(str(files("retrieval.configs") / "task/feedback.yaml")).groups
    )
    counts = dict(zip(images.classes, images.labels.sum(0), strict=True))
    images = images.with_classes([x for x in counts if x not in args.without and counts[x] >= 10])
    photos = Collection.open(args.collection)
    snapshot = photos.snapshot()
    places = {Path(path).name: place for place, path in enumerate(images.paths)}
    truths = images.labels[[places[Path(x.path).name] for x in photos.get_many(snapshot.ids.tolist())]].T
    space, reliability = Space(snapshot.encoding.embeddings), {}
    print_header("Method", "Share (classes)", "AP at 25 / 50 / 125 clicks", "F1", "Count ÷ truth")
    for method in args.methods:
        is_worded = method.startswith("word")
        space.guide = WordGuide(snapshot.searcher.words, np.arange(len(space))) if is_worded else None
        seeds = range(1 if method.startswith("words") else args.seeds)  # Words leave nothing to chance.
        runs = [
            [run(space, method, *x, seed) for x in zip(images.classes, truths, strict=True)] for seed in seeds
        ]
        ap, f1, count = np.moveaxis([[figures for figures, _ in row] for row in runs], 2, 0)
        for band, columns in bands_of(images).items():
            means = (" / ".join(f"{100 * x:.1f}" for x in y[:, columns].mean((0, 1))) for y in (ap, f1))
            ratios = " / ".join(f"{x:.2f}" for x in np.median(np.median(count[:, columns], 0), 0))
            print_row(method, f"{band} ({len(columns)})", *means, ratios)
        chances, hits = np.concatenate([pair for row in runs for _, pair in row], 1)
        bins = np.digitize(chances, EDGES[1:-1])
        reliability[method] = [
            f"{chances[bins == x].mean():.3f}: {hits[bins == x].mean():.3f}" for x in np.unique(bins)
        ]
    print("\nAt 25 clicks, the mean chance and the share that is relevant, among unlabelled images:")
    for method, cells in reliability.items():
        print(f"{method}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
