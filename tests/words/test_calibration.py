"""The chances of words: how they are fitted, which codebooks get the shipped ones, and their figures."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import expit, softmax
from sklearn.metrics import f1_score

from retrieval import Collection, Model, load_dataset
from retrieval.evaluation.tasks.chances import ABSENT, chance_figures, false_alarms
from retrieval.models.network import hub
from retrieval.models.network.whole_network import shipped_codebook
from retrieval.models.stored import SHIPPED, WORDS_MODEL, read_description
from retrieval.models.vectors import unit
from retrieval.models.words import text
from retrieval.models.words.calibrating import fit_calibration
from retrieval.models.words.calibration import SHIPPED_CALIBRATION, WordCalibration
from retrieval.models.words.codebook import FOUND, Codebook, Term
from retrieval.models.words.trials import FITTING_SEED, NONSENSE, Trial, labelled_trials, nonsense
from retrieval.search.words import WordIndex

ROOT = Path(__file__).parents[2]


@pytest.fixture
def codes(towers):
    return towers.model.encode(towers.dataset.paths, regions=True).words


def chances_of(texts, codes, arrays):
    index = WordIndex(codes, Codebook(arrays))
    return expit([index.logits(term) for term in index.codebook.terms(texts)])


def test_collections_of_the_shipped_model_gain_the_calibration_and_keep_their_identity():
    codebook, shipped = shipped_codebook(), load_file(SHIPPED_CALIBRATION)
    assert read_description(SHIPPED / WORDS_MODEL).fingerprint == "f7af0c52608947cc"
    assert not any(name.startswith("corrections") for name in codebook.arrays)  # A model stores these.
    refitted = Codebook(codebook.arrays | {"text_mean": codebook.text_mean + 1e-5})
    for found in (codebook, refitted):
        np.testing.assert_array_equal(found.calibration.corrections.biases, shipped["corrections.biases"])
        np.testing.assert_array_equal(found.calibration.scaling, shipped["calibration"])


def test_an_older_codebook_of_another_tower_keeps_its_own_scaling():
    arrays = shipped_codebook().arrays
    vectors = unit(np.random.default_rng(0).normal(size=(5, 768)))
    found = WordCalibration(arrays | {"text_mean": -arrays["text_mean"]})(vectors, np.ones(5))
    scaling = softmax(vectors @ arrays["kinds"][:-2] + arrays["kinds"][-1], 1) @ arrays["calibration"]
    np.testing.assert_allclose(found.regions, scaling[:, :1] * vectors, rtol=1e-4)
    np.testing.assert_allclose(found.bias, scaling[:, 2], rtol=1e-4)


def test_a_text_that_scores_high_everywhere_is_held_to_its_own_usual_score(towers, codes):
    """Every region and image leans toward one text that has no labels, further than its objects do."""
    arrays, dataset = towers.model.codebook.arrays, towers.dataset
    leaning = arrays | {x: arrays[x] + 2 * towers.vectors["red"] for x in ("regions.mean", "whole.mean")}
    assert chances_of(["red"], codes, leaning).min() > 0.9
    fitted = fit_calibration(
        leaning, labelled_trials(dataset.with_classes(["green", "blue", "yellow"]), codes)
    )
    chances = chances_of(dataset.classes, codes, leaning | fitted)
    np.testing.assert_array_equal(chances > FOUND, dataset.labels.T)


def test_missing_tags_do_not_lower_the_chances(towers, codes):
    arrays, dataset = towers.model.codebook.arrays, towers.dataset
    held = np.tile(dataset.labels.T, 8)
    tags, codes = held & (np.random.default_rng(0).random(held.shape) < 0.6), codes[np.arange(320) % 40]

    def typical(complete):
        fitted = fit_calibration(arrays, [Trial(codes, dataset.classes, tags, complete)])
        chances = chances_of(dataset.classes, codes, arrays | fitted)
        assert chances[~held].mean() < 0.05
        return chances[held].mean()

    assert typical(complete=True) == pytest.approx(0.55, abs=0.08)
    assert typical(complete=False) > 0.75


def test_a_folder_in_which_every_picture_holds_the_word_gives_the_same_chances(squares, towers, tmp_path):
    (folder := tmp_path / "red").mkdir()
    for row in np.flatnonzero(towers.dataset.with_classes(["red"]).labels[:, 0]):
        shutil.copy(towers.dataset.paths[row], folder)
    with Collection.create(tmp_path / "red.collection", towers.model, "cpu") as red:
        red.add(folder)
        alone, mixed = (
            {Path(hit.path).name: hit.score for hit in photos.search(text="red", k=len(red))}
            for photos in (red, squares)
        )
    assert alone == pytest.approx(mixed, abs=0.01)
    assert min(alone.values()) > 0.5


def test_trials_say_of_each_phrase_what_the_labels_say(towers, codes):
    dataset = towers.dataset
    words, phrases, nothing, qualified = labelled_trials(dataset, codes)
    np.testing.assert_array_equal(words.truth, dataset.with_classes(words.texts).labels.T)
    for phrase, truth in zip(phrases.texts, phrases.truth, strict=True):
        names = [word for word in phrase.split() if word in dataset.classes]
        np.testing.assert_array_equal(truth, dataset.with_classes(names).labels.all(1))
    assert (nothing.truth.any(), qualified.ranks) == (False, False)
    assert set(nothing.texts).isdisjoint([*nonsense(NONSENSE, FITTING_SEED + 1), *ABSENT])


def test_the_script_fits_a_calibration_that_finds_the_classes(towers, codes, tmp_path, monkeypatch):
    given = tmp_path / "fitted", f"{towers.folder / 'fitting'}::40", "--model", towers.model.folder
    monkeypatch.setattr(sys, "argv", ["fit_calibration.py", *map(str, given)])
    runpy.run_path(str(ROOT / "benchmarks" / "fit_calibration.py"), run_name="__main__")
    chances = chances_of(towers.dataset.classes, codes, towers.model.codebook.arrays | load_file(given[0]))
    np.testing.assert_array_equal(chances > FOUND, towers.dataset.labels.T)


def test_the_figures_of_chances_equal_plain_counts():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 3, (6, 5000))
    held, terms = rng.random(logits.shape) < expit(logits), [Term(None, None)] * 6
    figures = chance_figures(logits, held, terms)
    assert figures["f1"] == pytest.approx(f1_score(held.T, expit(logits.T) > FOUND, average="macro"))
    assert figures["largest_error"] < 0.03 < 0.2 < chance_figures(logits + 1, held, terms)["largest_error"]


@pytest.mark.skipif(
    not any(hub.cached_files(hub.SIGLIP2, name=text.TOKENIZER[0])), reason="SigLIP 2 is not downloaded"
)
def test_the_shipped_model_finds_things_and_snow_in_photographs_and_no_nonsense(shared, monkeypatch):
    monkeypatch.setattr("retrieval.evaluation.tasks.chances.NONSENSE", 6)
    dataset = load_dataset(shared / "datasets" / "coco300").with_classes(["giraffe", "pizza", "skis"])
    dataset = dataset.subset(np.concatenate([np.flatnonzero(x)[:2] for x in dataset.labels.T]))
    model = Model.load(WORDS_MODEL, "cpu")
    codes = model.encode(dataset.paths, regions=True).words
    chances = chances_of(["giraffe", "pizza", "snow"], codes, model.codebook.arrays)
    np.testing.assert_array_equal(chances > FOUND, dataset.labels.T)
    alarms = false_alarms(WordIndex(codes, model.codebook), ABSENT[2:])["false_alarms"]
    assert {value for figures in alarms.values() for value in figures.values()} == {0}
