"""Teaching from a word, beside the word alone and a start from one positive, through a real collection.

    python benchmarks/teaching_words.py DATASET[:SPLIT] [--model DIR] [--clicks 50] [--seeds 3]

A simulated user answers five questions a round. AP is always over the images that are not yet labelled, so
the word alone is scored again on those that are left to the search which started from it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_header, print_row

from retrieval import Collection, Model, load_dataset
from retrieval.collection.store.writer import add_rows, writing
from retrieval.common.precision import top_average_precision
from retrieval.data.images import read_header
from retrieval.evaluation.tasks.categories import box_masks

BATCH, LEAST = 5, 20


def collection_of(dataset, model, folder):
    """Its ids are the dataset's rows plus one. Unlike `add`, this reads the cache of features."""
    photos = Collection.create(folder, model)
    rows = model.encode(dataset.paths, cache=True, regions=True).searchable(model.thresholds)
    with writing(photos.folder) as catalogue, catalogue.committing() as state:
        add_rows(photos.folder, state, range(1, len(rows) + 1), rows)
        records = (
            (n, 1, 0, b"%d" % n, *[None] * 5, *read_header(x)[0]) for n, x in enumerate(dataset.paths, 1)
        )
        catalogue.put("images", records)
    return photos


def ap_left(ranking, truth, labelled):
    hits = truth[ranking[~np.isin(ranking, labelled)] - 1]
    return top_average_precision(hits, hits.sum(), len(hits))


def rounds(session, truth, clicks):
    """The ranking and the labelled ids at 0, 5, 10 ... clicks."""
    with session.reading() as search:
        for _ in range(clicks // BATCH + 1):
            yield search.rank(), list(search.labels)
            search.label({number: truth[number - 1] for number in search.suggest(BATCH).tolist()})


def compare(photos, dataset, clicks, seeds):
    """(starts, rounds) mean AP, and the share of right boxes after teaching from the word."""
    curves, boxes = [], np.zeros((*dataset.labels.shape, 4))
    taught = [
        x for x in range(len(dataset.classes)) if LEAST <= dataset.labels[:, x].sum() <= len(dataset) / 2
    ]
    for label in taught:
        name, truth = dataset.classes[label], dataset.labels[:, label]
        worded = list(rounds(session := photos.teach(name, text=name), truth, clicks))
        for hit in session.rank(len(dataset)):
            boxes[hit.id - 1, label] = hit.box
        session.delete()
        examples = []
        for first in np.random.default_rng(label).choice(np.flatnonzero(truth) + 1, seeds, replace=False):
            (session := photos.teach(name)).label({first: True})
            examples.append(
                [ap_left(ranking, truth, done) for ranking, done in rounds(session, truth, clicks)]
            )
            session.delete()
        alone = [ap_left(worded[0][0], truth, done) for _, done in worded]
        curves.append([alone, [ap_left(x, truth, done) for x, done in worded], np.mean(examples, 0)])
    boxed, _, located = box_masks(boxes, dataset.boxes)[..., taught]
    return np.nanmean(curves, 0), located.sum() / max(1, boxed.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="voc20-siglip2")
    parser.add_argument("--clicks", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    root, _, split = options.dataset.partition(":")
    dataset = load_dataset(root, split or None)
    model = Model.load(options.model)
    with (
        tempfile.TemporaryDirectory() as scratch,
        collection_of(dataset, model, Path(scratch) / "photos") as photos,
    ):
        curves, boxes = compare(photos, dataset, options.clicks, options.seeds)
    print_header("AP by clicks", *map(str, range(0, options.clicks + 1, BATCH)))
    for name, curve in zip(("The word alone", "From the word", "From one positive"), curves, strict=True):
        print_row(name, *(f"{100 * value:.1f}" for value in curve))
    print(f"\nAfter teaching from the word, {boxes:.3f} of the boxes are right.")


if __name__ == "__main__":
    main()
