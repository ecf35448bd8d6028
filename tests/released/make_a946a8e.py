"""How `a946a8e/` was written. Run it with that commit's code, never a later one's: python THIS FOLDER"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from retrieval import Collection, FeedbackSearch, Model
from retrieval.data.scenes import scene_dataset
from retrieval.settings import configure
from retrieval.training import train

SMALL = """model/backbone=tiny data.train=200 model.head.cell_width=16 model.head.region_width=16
model.head.outline_width=4 model.head.appearance_width=8 model.head.scene_width=16 model.proposals.n=12
model.head.semantic_steps=100 model.head.triplet_steps=20 model.fit.least_steps=0"""


def baseline(root):
    """A baseline stored its loss's weights, and OrthoHash has a batch norm of its own."""
    options = "model=orthohash model/backbone=tiny data.train=48 model.head.width=8 model.bits=16"
    options += " model.fit.least_steps=0"
    with tempfile.TemporaryDirectory() as run:
        model = train(configure("train", *options.split(), output=run))
    model.save(root / "orthohash")
    model.network.backbone.precision = "float32"
    codes = model.encode(sorted((root / "photos").iterdir())[:4]).semantic_codes
    (root / "orthohash" / "codes.json").write_text(json.dumps(codes.tolist()))


def main(root):
    (root / "photos").mkdir(parents=True)
    for number, path in enumerate(scene_dataset(12, seed=7).paths):
        Image.open(path).resize((160, 120)).save(root / "photos" / f"{number:02}.jpg", quality=60)
    paths = sorted((root / "photos").iterdir())
    with tempfile.TemporaryDirectory() as run:
        model = train(configure("train", *SMALL.split(), output=run))
        model.thresholds = (
            np.quantile(model.encode(paths).probabilities, 0.6, axis=0).astype(np.float32) + 1e-3
        )
        photos = Collection.create(root / "photos.collection", model)
    (root / "photos" / "bad.jpg").write_text("no picture")
    photos.add(root / "photos")
    photos.teach("mine").label({1: True, 2: False, 3: True, 12: False})
    paths[-1].rename(root / "gone.jpg")
    photos.add()

    vectors = np.random.default_rng(0).normal(size=(30, 8))
    items = Collection.from_vectors(root / "vectors.collection", vectors, [f"item {n}" for n in range(30)])
    items.teach("mine").label({4: True, 9: False})
    search = FeedbackSearch(vectors)
    search.label({1: True, 2: False, 5: True})
    search.save(root / "search.json")
    search.concept().save(root / "concept.safetensors")

    answers = {"concept": search.scores().tolist(), "search": search.rank().tolist()}
    for name, collection, ways in (
        ("photos", photos, ("default", "semantic", "appearance", "category", "labels", "clusters")),
        ("vectors", items, ("default", "semantic")),
    ):
        answers[name] = {
            by: [[x.id, x.name, x.score] for x in collection.search(id=1, k=5, by=by)] for by in ways
        }
        answers[f"{name} taught"] = [hit.id for hit in collection.teach("mine").rank(8)]
    for name, encoder in (("small", model), *((x, Model.load(x)) for x in ("voc20", "voc20-mobilenet"))):
        encoder.network.backbone.precision = "float32"
        found = encoder.encode(paths[:4])
        answers[name] = {
            "codes": found.semantic_codes.tolist(),
            "probabilities": found.probabilities.astype(float).round(4).tolist(),
            "embeddings": found.embeddings[:, :8].astype(float).round(4).tolist(),
        }
    (root / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    baseline(Path(sys.argv[1]))
