"""A picture with a word, and two pictures, beside each part alone.

    python benchmarks/combining.py DATASET COLLECTION

The collection has indexed the dataset's pictures. docs/collections.md has the protocol.
"""

import argparse
from itertools import permutations

import numpy as np
from measuring import print_header, print_row

from retrieval import Collection, load_dataset

LEAST, QUERIES = 6, 3  # the images in which a pair of classes meets, and the pictures tried for it


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("collection")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    dataset, photos = load_dataset(options.dataset), Collection.open(options.collection)
    ids = np.array([photos.find(path) for path in dataset.paths])
    holding = {
        name: set(ids[held].tolist()) for name, held in zip(dataset.classes, dataset.labels.T, strict=True)
    }

    def ranking(**query: object) -> list[int]:
        return [hit.id for hit in photos.search(k=len(photos), **query)]

    def ap(ranked: list[int], relevant: set[int], asked: list[int]) -> float:
        places = np.flatnonzero([n in relevant for n in ranked if n not in asked])
        return float(np.mean(np.arange(1, len(places) + 1) / (places + 1)))

    by_picture = {n: ranking(id=n) for n in ids.tolist()}
    by_word, mixed, paired = {name: ranking(text=name) for name in holding}, [], []
    for shown, word in permutations(holding, 2):
        both, alone = holding[shown] & holding[word], sorted(holding[shown] - holding[word])
        if len(both) >= LEAST and alone:
            figures = [
                [ap(ranked, both, [n]) for ranked in (by_picture[n], by_word[word], ranking(id=n, text=word))]
                for n in rng.permutation(alone)[:QUERIES].tolist()
            ]
            mixed.append(np.mean(figures, 0))
    for held in (held for held in holding.values() if len(held) >= LEAST):
        for two in (rng.permutation(sorted(held))[:2].tolist() for _ in range(QUERIES)):
            paired.append(
                [np.mean([ap(by_picture[n], held, two) for n in two]), ap(ranking(id=two), held, two)]
            )
    print_header("Mean AP", "Cases", "One picture", "The word", "Combined")
    print_row("A picture and a word", len(mixed), *(f"{x:.3f}" for x in np.mean(mixed, 0)))
    one, two = np.mean(paired, 0)
    print_row("Two pictures", len(paired), f"{one:.3f}", "", f"{two:.3f}")


if __name__ == "__main__":
    main()
