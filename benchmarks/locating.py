"""Locating: its speed beside the pipeline of transformers, what exports write, and other ways to ask.

    python benchmarks/locating.py speed FOLDER [--images 8] [--words umbrella]
    python benchmarks/locating.py export DATASET COLLECTION    # what a default COCO export writes
    python benchmarks/locating.py asking DATASET COLLECTION    # CorLoc in German, and taught from examples

The collection must hold the dataset's pictures. `asking` teaches in it, and then deletes its searches.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import duration, once, print_header, print_row

from retrieval import Collection, load_dataset
from retrieval.data.images import content_digest
from retrieval.evaluation.tasks.boxes import matched, score_classes
from retrieval.models.detection import sources
from retrieval.models.detection.detector import Detector, detected
from retrieval.models.detection.passes import File

# Ten of the commonest classes of COCO that are not the model's own, in German. Most are small.
COMMONEST = {
    "cup": "Tasse",
    "bowl": "Schüssel",
    "handbag": "Handtasche",
    "truck": "Lastwagen",
    "bench": "Sitzbank",
    "backpack": "Rucksack",
    "book": "Buch",
    "cell phone": "Handy",
    "sink": "Waschbecken",
    "clock": "Uhr",
}
OTHERS = {
    "umbrella": "Regenschirm",
    "tie": "Krawatte",
    "fork": "Gabel",
    "knife": "Messer",
    "spoon": "Löffel",
    "traffic light": "Ampel",
    "suitcase": "Koffer",
    "refrigerator": "Kühlschrank",
    "remote": "Fernbedienung",
    "bed": "Bett",
    "cake": "Kuchen",
    "wine glass": "Weinglas",
    "surfboard": "Surfbrett",
    "tennis racket": "Tennisschläger",
}
BATCH, ROUNDS = 5, 5


def speed(options):
    import transformers

    paths = sorted(map(str, Path(options.folder).iterdir()))[: options.images + 1]
    files, words = [File(x, content_digest(x)) for x in paths], options.words
    peer = transformers.pipeline("zero-shot-object-detection", str(sources.folder_of(sources.DEFAULT)))
    with tempfile.TemporaryDirectory() as os.environ["RETRIEVAL_CACHE"]:
        queries = (detector := Detector()).queries(words)

        def ours(some):
            return [[detected(x, query[None]) for query in queries] for x in detector.candidates(some)]

        def theirs(some):
            return [peer(x.path, candidate_labels=words) for x in some]

        print_header(f"{', '.join(words)}", "An image")
        for name, call in (("transformers' pipeline", theirs), ("Ours", ours), ("Ours, again", ours)):
            call(files[:1])
            print_row(name, duration(once(call, files[1:])[0] / options.images))


def export(options):
    dataset, photos = load_dataset(options.dataset), Collection.open(options.collection)
    names = [
        x for x, count in zip(dataset.classes, dataset.labels.sum(0), strict=True) if count and x != "person"
    ]
    rows, totals = {path: row for row, path in enumerate(dataset.paths)}, np.zeros(5)
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            truth = dataset.with_classes([name]).boxes
            totals[0] += (~truth.difficult).sum()
            if not photos.count(name):
                continue
            (file,) = photos.export_dataset(Path(scratch, "set.json"), name, pictures=False, background=0)
            coco = json.loads(file.read_text())
            for image in coco["images"]:
                own = [
                    x["bbox"] for x in coco["annotations"] if x["image_id"] == image["id"] and x["located"]
                ]
                boxes = np.reshape(own, (-1, 4))
                boxes[:, 2:] += boxes[:, :2]
                outcomes = matched(boxes, truth.of(rows[image["original"]]))
                totals[1:] += (outcomes >= 0).sum(), (outcomes > 0).sum(), 1, not own
    objects, written, right, labels, unboxed = totals
    print_header("Person aside", "Precision", "Recall", "Labels with no box")
    print_row(
        f"{len(names)} classes", *(f"{x:.3f}" for x in (right / written, right / objects, unboxed / labels))
    )


def taught_from_examples(photos, truth, seed):
    """From one positive, a simulated user answers five rounds of questions."""
    taught = photos.teach(f"benchmark {seed}")
    taught.label({int(np.random.default_rng(seed).choice([n for n in truth if truth[n]])): True})
    for _ in range(ROUNDS):
        taught.label({hit.id: truth[hit.id] for hit in taught.suggest(BATCH)})
    as_class = taught.as_class(photos.snapshot())
    taught.delete()
    return as_class


def asking(options):
    german = OTHERS if options.others else COMMONEST
    dataset, photos = (
        load_dataset(options.dataset).with_classes(list(german)),
        Collection.open(options.collection),
    )
    ids, snapshot = list(map(photos.find, dataset.paths)), photos.snapshot()
    ways = {"English": map(snapshot.word_class, german), "German": map(snapshot.word_class, german.values())}
    truths = [dict(zip(ids, column.tolist(), strict=True)) for column in dataset.labels.T]
    for seed in range(options.seeds):
        ways[f"Examples, seed {seed}"] = [taught_from_examples(photos, truth, seed) for truth in truths]
    print_header("Asked by", "CorLoc", "CorLoc of the rough box")
    for name, classes in ways.items():
        figures = score_classes(photos.locator(), list(classes), dataset, snapshot.rows_of(ids))
        print_row(name, *(f"{figures[x]['corloc']:.3f}" for x in ("located", "rough")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(required=True)
    for job in speed, export, asking:
        (own := jobs.add_parser(job.__name__)).set_defaults(job=job)
        for name in ["folder"] if job is speed else ["dataset", "collection"]:
            own.add_argument(name)
    jobs.choices["speed"].add_argument("--images", type=int, default=8)
    jobs.choices["speed"].add_argument("--words", nargs="+", default=["umbrella"])
    jobs.choices["asking"].add_argument("--seeds", type=int, default=3)
    jobs.choices["asking"].add_argument("--others", action="store_true", help="fourteen rarer classes")
    (options := parser.parse_args()).job(options)


if __name__ == "__main__":
    main()
