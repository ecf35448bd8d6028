"""How `8f0adc8/` was written. Run it in a checkout of that commit, never a later one: python THIS FOLDER

The tests ask today's code the questions of this file, and compare with the answers that it stored.
"""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import ExifTags, Image
from safetensors.numpy import load_file, save_file

from retrieval import Collection, FeedbackSearch, Model

VECTORS = np.random.default_rng(0).normal(size=(30, 8))
REGIONS = np.random.default_rng(1).normal(size=(30, 3, 4))
WAYS = {
    "photos": ("default", "semantic", "appearance", "category", "labels", "clusters"),
    "words": ("default", "semantic", "appearance"),
    "vectors": ("default", "semantic"),
}
SMALL = """data.train=200 model.head.cell_width=16 model.head.region_width=16 model.head.outline_width=4
model.head.appearance_width=8 model.head.scene_width=16 model.proposals.n=12 model.head.semantic_steps=100
model.head.triplet_steps=20 model.fit.least_steps=0"""
TOWER = """model/backbone=tiny model.backbone.architecture=test_vit3.r160_in1k model.backbone.pretrained=true
model.backbone.side=160 model.backbone.precision=float32"""


def towers(stand_in, folder, texts=None):
    """Those of tests/stand_in.py, with weights that no release of torch or timm can change."""
    made = object.__new__(stand_in["StandIn"])
    made.folder, made.vectors, weights = folder, {}, {}
    shapes = timm.create_model(stand_in["ARCHITECTURE"], num_classes=0).state_dict()
    generator = np.random.RandomState(0)
    for name in sorted(shapes):
        is_gain = "norm" in name and name.endswith("weight")
        spread = 1e-5 if "gamma" in name else 0.02
        values = is_gain + generator.normal(0, spread, tuple(shapes[name].shape))
        weights[f"visual.trunk.{name}"] = values.astype(np.float32)
    save_file(weights, folder / "weights")
    if texts:
        made.vectors = load_file(texts)
        made.unseen = made.vectors.pop("unseen")
    return made


def listed(hits):
    return [[hit.id, hit.name, hit.score] for hit in hits]


def answers_of(collection, name):
    answers = {by: listed(collection.search(id=1, k=5, by=by)) for by in WAYS[name]}
    answers["counts"], answers["lessons"] = collection.counts(), collection.info()["searches"]
    if name != "vectors":
        answers["2020"] = [hit.id for hit in collection.browse(after="2020-01-01", before="2021-01-01")]
    if name == "words":
        answers |= {text: listed(collection.search(text=text, k=5)) for text in ("red", "blue")}
        answers["box"] = listed(collection.search(id=1, k=5, box=(0, 0, 120, 180)))
    for lesson in answers["lessons"]:
        taught = collection.teach(lesson)
        estimate = taught.estimate()
        answers[f"taught {lesson}"] = {
            "labels": [list(pair) for pair in taught.labels.items()],
            "text": taught.text,
            "rank": [hit.id for hit in taught.rank(8)],
            "suggest": [hit.id for hit in taught.suggest(2)],
            "estimate": estimate and [estimate.found, estimate.audited],
        }
    return answers


def codes_of(model, paths):
    model.network.backbone.precision = "float32"
    found = model.encode(paths)
    return {
        "codes": found.semantic_codes.tolist(),
        "probabilities": found.probabilities.astype(float).round(4).tolist(),
        "embeddings": found.embeddings[:, :8].astype(float).round(4).tolist(),
    }


def trained(options):
    from retrieval.settings import configure
    from retrieval.training import train

    with tempfile.TemporaryDirectory() as run:
        return train(configure("train", *options.split(), output=run))


def write_photos(root, model):
    """With a file that is no picture, one that has gone, one that changed, and a forgotten folder."""
    from retrieval.data.scenes import scene_dataset

    (root / "photos" / "private").mkdir(parents=True)
    scenes = [Image.open(path).resize((160, 120)) for path in scene_dataset(14, seed=7).paths]
    for number, scene in enumerate(scenes[:12]):
        exif = Image.Exif()
        if number % 4:
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
                f"{2018 + number % 4}:06:01 12:00:00"
            )
        scene.save(root / "photos" / f"{number:02}.jpg", quality=60, exif=exif)
    scenes[12].save(root / "photos" / "private" / "12.jpg", quality=60)
    paths = sorted((root / "photos").glob("*.jpg"))
    model.thresholds = np.quantile(model.encode(paths).probabilities, 0.6, axis=0).astype(np.float32) + 1e-3
    (root / "photos" / "bad.jpg").write_text("no picture")
    photos = Collection.create(root / "photos.collection", model)
    photos.add(root / "photos")
    photos.forget(root / "photos" / "private")
    mine = photos.teach("mine")
    mine.label({1: True, 2: False, 3: True, 12: False, 4: True})
    mine.label({4: None})
    mine.skip([5])
    photos.teach("café / pictured").start_from(paths[6])
    paths[-1].rename(root / "gone.jpg")
    scenes[13].save(paths[10], quality=60)
    photos.add()
    return photos


def write_words(root, stand_in, model):
    """With a search that began from a word and is half way through an audit."""
    (root / "squares").mkdir()
    with tempfile.TemporaryDirectory() as drawn:
        for path in map(Path, stand_in["draw_squares"](Path(drawn), 16, seed=1).paths):
            (root / "squares" / path.name).write_bytes(path.read_bytes())
    squares = Collection.create(root / "words.collection", model)
    squares.add(root / "squares")
    red = {hit.id for hit in squares.search(text="red", k=16, min_score=0.5)}
    taught = squares.teach("reds", text="red")
    taught.label({hit.id: hit.id in red for hit in taught.suggest(4)})
    for number in taught.audit(8)[:4]:
        taught.label({number: number in red})
    return squares


def write_vectors(root):
    items = Collection.from_vectors(root / "vectors.collection", VECTORS, [f"item {n}" for n in range(30)])
    items.teach("mine").label({4: True, 9: False})
    search = FeedbackSearch(VECTORS, ids=[f"item {n}" for n in range(30)], regions=REGIONS)
    search.start_from(["item 7"])
    search.label({f"item {n}": bool(VECTORS[n, 0] > 0) for n in range(10)})
    search.skip(["item 0"], unlabel=True)
    search.label({item: bool(VECTORS[int(item[5:]), 0] > 0) for item in search.audit(10)[:6]})
    search.stop_audit()
    search.save(root / "search.json")
    search.concept().save(root / "concept.safetensors")
    return items, {
        "concept": search.concept().score(VECTORS, REGIONS).tolist(),
        "search": [search.rank().tolist(), search.labels, sorted(search.skipped), search.estimate().audited],
    }


def main(root):
    stand_in = runpy.run_path("tests/stand_in.py")
    root.mkdir()
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        os.chdir(scratch)
        (made := towers(stand_in, Path(scratch))).install(patch)
        save_file(made._fitted(), "codebook")
        texts = made.vectors | {"unseen": made.unseen}
        save_file({name: np.ascontiguousarray(x) for name, x in texts.items()}, root / "texts.safetensors")
        items, answers = write_vectors(root)
        photos = write_photos(root, trained(f"model/backbone=tiny {SMALL}"))
        squares = write_words(root, stand_in, trained(f"{TOWER} {SMALL} model.codebook=codebook"))
        options = "model=orthohash data.train=48 model.head.width=8 model.bits=16 model.fit.least_steps=0"
        trained(f"{options} {TOWER}").save(root / "orthohash")
        for name, collection in (("photos", photos), ("words", squares), ("vectors", items)):
            answers[name] = answers_of(collection, name)
        paths = sorted((root / "photos").iterdir())[:4]
        for name in ("photos.collection/model-*", "words.collection/model-*", "orthohash"):
            answers[name] = codes_of(Model.load(next(root.glob(name)), "cpu"), paths)
    (root / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
