"""Calibration after a warm start needs images that the first model has never seen."""

import numpy as np
import pytest

from retrieval.data.images import content_digest
from retrieval.data.splits import hold_out
from retrieval.training import run as training


@pytest.mark.parametrize(("images", "warns"), [(120, False), (48, True)])
def test_held_out_images_are_new_to_the_first_model(
    tiny_model, quick_config, tmp_path, monkeypatch, caplog, images, warns
):
    held, fit = [], training.TrainingData

    def watching(source, rows_of, rows, *others):
        held.extend(rows)
        return fit(source, rows_of, rows, *others)

    read, datasets = training.read_once, []
    monkeypatch.setattr(training, "TrainingData", watching)
    monkeypatch.setattr(training, "read_once", lambda x, *others: datasets.append(x) or read(x, *others))
    training.train(quick_config(tmp_path, f"data.train={images}", f"warm_start={tiny_model.folder}"))
    seen = np.array([content_digest(path) in tiny_model.trained_on for path in datasets[0].paths])
    assert (seen.sum(), len(held) > 3) == (48, True)
    assert seen[held].any() == warns == ("too sure" in caplog.text)


def test_sparing_rows_keeps_every_class_among_the_held():
    labels = np.eye(2, dtype=bool).repeat(50, 0)
    spared = np.arange(100) < 75
    _, held = hold_out(labels, 0.2, 0, spared)
    assert labels[held].sum(0).tolist() == [10, 10]
    assert (spared[held] == labels[held, 0]).all()
