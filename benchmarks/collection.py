"""A million learned codes: what the default search's shortlist misses, and HammingIndex beside faiss.

    python benchmarks/collection.py DATASET [--model DIR] [--images 1000000] [--work FOLDER]

The images are not real: they are the dataset's real encodings, replicated and perturbed.
"""

import argparse
from pathlib import Path

import numpy as np
from generated import fill, kept
from hamming import BATCH, TITLES, compare, report_multi_hash
from measuring import duration, laps, print_header

from retrieval import Collection, Model, load_dataset
from retrieval.common.files import absolute, cache_folder
from retrieval.common.threads import default_threads
from retrieval.search import fused

QUERIES = 100


def build(options: argparse.Namespace) -> Collection:
    model = Model.load(options.model)

    def make(folder: Path) -> None:
        originals = model.encode(
            list(load_dataset(options.dataset).paths), cache=True, regions=True
        ).searchable(model.thresholds)
        fill(Collection.create(folder, model), originals, options.images)

    name = f"{options.dataset.name}-{model.fingerprint}-{options.images}"
    return Collection.open(kept(options.work / name, make))


def default_search(photos: Collection) -> None:
    def top(number: int) -> set[int]:
        return {hit.id for hit in photos.search(id=number)}

    ids = np.random.default_rng(1).integers(1, len(photos) + 1, QUERIES).tolist()
    found, (median, slow) = list(map(top, ids)), np.percentile(laps(top, ids), [50, 95])
    fused.EXACT_UP_TO = len(photos)
    recall = np.mean([len(hits & top(number)) / len(hits) for number, hits in zip(ids, found, strict=True)])
    print(f"{len(photos):,} images, {photos.info(check=False)['bytes'] / len(photos):,.0f} bytes each.")
    print(
        f"The default search takes {duration(median)}, or {duration(slow)} at the 95th percentile,", end=" "
    )
    print(f"and finds {recall:.1%} of the exact top 20.")


def hamming(photos: Collection) -> None:
    codes = photos.snapshot().encoding.semantic_codes
    drawn = np.concatenate([codes[np.random.default_rng(1).integers(len(codes), size=BATCH)], codes])
    print_header(*TITLES)
    compare("learned", drawn, [(BATCH, 10), (BATCH, 100), (1, 100)], default_threads())
    report_multi_hash(drawn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=absolute)
    parser.add_argument("--model", help="a training run, or the name of a shipped model")
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--work", type=absolute, default=cache_folder("benchmarks"), help="keeps the inputs")
    photos = build(parser.parse_args())
    default_search(photos)
    hamming(photos)


if __name__ == "__main__":
    main()
