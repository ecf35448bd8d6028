"""Search by words in a million distinct images: time, recall of the exact top 20, and size.

    python benchmarks/words.py DATASET... [--images 1000000] [--device cuda] [--work FOLDER]

Each image is bred from three of the datasets' real ones. It takes each region and each byte of its whole
code from one of them, and a quarter of its regions' bytes from unrelated regions. So no two images, and no
two regions, are alike. The texts are the datasets' class names, some scenes and some sentences.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cases import command
from generated import fill, kept, perturbed
from measuring import duration, laps, median_seconds, once, print_header, print_row

from retrieval import Collection, Model, load_dataset
from retrieval.common.files import absolute, cache_folder
from retrieval.models.encoding import Encoding, WordCodes
from retrieval.search import words

SCENES = "beach", "kitchen", "city at night", "forest", "snow", "airport", "living room", "farmland"
SENTENCES = (
    "a red car",
    "a man riding a horse",
    "two dogs playing on the grass",
    "a cat asleep on a sofa",
    "a child holding an umbrella",
    "people sitting around a table with food",
    "a train leaving a station",
    "an old wooden boat on a lake",
)
HITS = 20


@torch.no_grad()
def bred(model: Model, originals: Encoding, count: int, rng: np.random.Generator) -> Encoding:
    rows, real = perturbed(replace(originals, words=None), count, rng), originals.words
    parents = rng.integers(len(originals), size=(count, 3))

    def inherited(width: int) -> tuple[np.ndarray, np.ndarray]:
        return np.take_along_axis(parents, rng.integers(3, size=(count, width)), 1), np.arange(width)

    whole, regions = real.whole[inherited(real.whole.shape[1])], inherited(real.cells.shape[1])
    residuals = real.residuals[regions]
    strangers = real.residuals[rng.integers(len(originals), size=count)]
    residuals = np.where(rng.integers(4, size=residuals.shape, dtype=np.uint8), residuals, strangers)
    vectors = torch.from_numpy(model.codebook.whole.decode(whole) + model.codebook.whole.mean)
    sketches = torch.cat([model.network.words.sketch(x.to(model.device))[0] for x in vectors.split(256)])
    first = parents[:, 0]
    codes = (
        whole,
        sketches.cpu().numpy(),
        real.cells[regions],
        residuals,
        real.layouts[first],
        real.proposals[first],
    )
    return replace(rows, words=WordCodes(*codes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+", metavar="DATASET[:SPLIT]")
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--work", type=absolute, default=cache_folder("benchmarks"), help="keeps the inputs")
    options = parser.parse_args()
    datasets = [
        load_dataset(root, split or None) for root, _, split in (x.partition(":") for x in options.datasets)
    ]
    model = Model.load("voc20-siglip2", options.device)

    def make(folder: Path) -> None:
        paths = [path for dataset in datasets for path in dataset.paths]
        originals = model.encode(paths, cache=True, regions=True).searchable(model.thresholds)
        fill(Collection.create(folder, model), originals, options.images, vary=partial(bred, model))

    name = f"words-{model.fingerprint}-{sum(map(len, datasets))}-{options.images}"
    photos = Collection.open(kept(options.work / name, make), device=options.device)
    print(f"{len(photos):,} images, {photos.info(check=False)['bytes'] / len(photos):,.0f} bytes each.")

    def top(text: str) -> set[int]:
        return {hit.id for hit in photos.search(text=text, k=HITS)}

    names = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))[::2]
    kinds, share = {"Class names": names, "Scenes": SCENES, "Sentences": SENTENCES}, words.SHORTLIST_SHARE
    print_header("Texts", "Count", "Median", "Slowest", "Of the exact top 20", "Exact search")
    for kind, texts in kinds.items():
        words.SHORTLIST_SHARE = 1
        times, exact = zip(*(once(top, text) for text in texts), strict=True)  # It also encodes the texts.
        words.SHORTLIST_SHARE = share
        recall = np.mean([len(top(text) & hits) / HITS for text, hits in zip(texts, exact, strict=True)])
        seconds = laps(top, texts)
        print_row(
            kind,
            len(texts),
            duration(np.median(seconds)),
            duration(seconds.max()),
            f"{recall:.1%}",
            duration(min(times)),
        )
    session = photos.teach("benchmark", text="dog")

    def round_of_teaching() -> None:
        session.label({hit.id: hit.id % 2 == 0 for hit in session.suggest(5)})
        session.rank(32)

    def anew(**query: object) -> None:
        photos.snapshot().word_class.cache_clear()
        photos.search(**query)

    calls = {
        "Encoding a text": lambda: model.codebook.terms(["a red car"]),
        "Two texts": lambda: photos.search(text=["umbrella", "bench"]),
        "Two words as classes": lambda: anew(classes=["umbrella", "bench"]),
        "A picture with a text": lambda: photos.search(id=7, text="umbrella"),
        "A box": lambda: photos.search(id=7, box=(500, 500, 2500, 2000)),
        "A picture, with a word as a filter": lambda: anew(id=7, classes="umbrella"),
        "A round of teaching": round_of_teaching,
        "`retrieval search --text`, from start to end": command(
            "search", "--text", "a red car", "-c", photos.folder
        ),
    }
    print_header("Also", "Median")
    for title, call in calls.items():
        call()
        print_row(title, duration(median_seconds(call, repeats=5)))
    session.delete()


if __name__ == "__main__":
    main()
