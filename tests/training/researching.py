"""What the tests of a researcher's work share."""

import csv
from pathlib import Path

from retrieval.evaluation.run import evaluate
from retrieval.settings import configure
from retrieval.training import train

GUIDE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
OWN = """
from retrieval import FeedbackSearch
from retrieval.models.network.whole_image import HashingHead

class Head(HashingHead):
    def __init__(self, shape, twist, **options):
        super().__init__(shape, **options)
        self.twist = 1 / twist

class Greedy(FeedbackSearch):
    def suggest(self, k=5):
        return self.rank()[len(self.labels):][:k]

class Broken(Loss):
    def __init__(self, bits, classes, images):
        raise ValueError("her own mistake")

def half(progress):
    return 0.5
"""
FEATURES = "data=features", "data.root=features.npz"


def trained(*options, dataset=None, output="run"):
    quick = "model=csq", "model.fit.epochs=4", "model.fit.final_epochs=1", "trainer.enable_progress_bar=false"
    return train(configure("train", *FEATURES, *quick, *options, output=output, device="cpu"), dataset)


def scored(*options, model="run"):
    return evaluate(configure("evaluate", *FEATURES, *options, trained=model, output="scores"))


def logged(name, folder="run"):
    with Path(folder, "logs", "version_0", "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]
