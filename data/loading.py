"""Datasets and splits from a path."""

from pathlib import Path

from retrieval.data.dataset import Dataset
from retrieval.data.finding import existing
from retrieval.data.readers import voc
from retrieval.data.splits import Splits


def load_dataset(path: str | Path, split: str = "trainval") -> Dataset:
    return voc.read(existing(path), split)


def load_splits(root: str, train: str, query: str, format: str) -> Splits:
    training = load_dataset(root, train)
    return Splits(training, load_dataset(root, query).with_classes(training.classes), training)
