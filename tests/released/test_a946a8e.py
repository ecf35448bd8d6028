"""What commit a946a8e stored opens with the same answers. `make_a946a8e.py` says how it was written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from retrieval import Collection, FeedbackSearch, InputError, Model
from retrieval.feedback.concept import Concept
from retrieval.models.proposals import proposer

STORED = Path(__file__).with_name("a946a8e")
ANSWERS = json.loads((STORED / "answers.json").read_text())
VECTORS = np.random.default_rng(0).normal(size=(30, 8))


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def assert_answers(collection, name):
    for by, expected in ANSWERS[name].items():
        hits = collection.search(id=1, k=5, by=by)
        assert [[hit.id, hit.name] for hit in hits] == [row[:2] for row in expected]
        assert [hit.score for hit in hits] == pytest.approx([row[2] for row in expected], abs=1e-3)
    # Rankings follow today's learner, but for the confirmed images, which lead them.
    confirmed = collection.teach("mine").ids("confirmed")
    assert confirmed == ANSWERS[f"{name} taught"][: len(confirmed)] == ([4] if name == "vectors" else [1, 3])
    assert [hit.id for hit in collection.teach("mine").rank(8)][: len(confirmed)] == confirmed
    assert collection.info(check=True)["problems"] == []


def assert_codes(model, name):
    model.network.backbone.precision = "float32"
    found, expected = model.encode(sorted((STORED / "photos").iterdir())[:4]), ANSWERS[name]
    assert np.unpackbits(found.semantic_codes ^ np.array(expected["codes"], np.uint8)).sum() <= 2
    np.testing.assert_allclose(found.probabilities, expected["probabilities"], atol=5e-3)
    np.testing.assert_allclose(found.embeddings[:, :8], expected["embeddings"], atol=1e-3)


@pytest.mark.parametrize("name", ["photos", "vectors"])
def test_a_collection_is_read_without_being_changed(root, name):
    folder = root / f"{name}.collection"
    before = (folder / "catalogue.sqlite").read_bytes()
    assert_answers(Collection.open(folder), name)
    assert (folder / "catalogue.sqlite").read_bytes() == before


@pytest.mark.parametrize("job", [Collection.add, Collection.rebuild])
def test_the_first_write_upgrades_a_collection_and_keeps_its_labels(root, job):
    reader, photos = (Collection.open(root / "photos.collection") for _ in range(2))
    assert (reader.info()["format_version"], job(photos).total, reader.info()["format_version"]) == (1, 11, 3)
    assert_answers(reader, "photos")
    assert not photos.folder.stat().st_mode & 0o077
    (root / "gone.jpg").rename(root / "photos" / "back.jpg")
    photos.add()
    assert photos.teach("mine").labels == {1: True, 2: False, 3: True, 12: False}
    assert [problem["cause"] for problem in photos.info()["skipped"]] == ["not_an_image"]


def test_vectors_can_be_added_to(root):
    items = Collection.open(root / "vectors.collection")
    assert items.add_vectors(VECTORS[:2], ["item 0", "item 1"]).unchanged == 2
    assert_answers(items, "vectors")


def test_a_saved_search_and_a_concept():
    search = FeedbackSearch.load(STORED / "search.json", VECTORS)
    assert (search.labels, search.revision[:2]) == ({1: True, 2: False, 5: True}, "1-")
    assert spearmanr(search.rank().argsort(), np.argsort(ANSWERS["search"])).statistic > 0.8
    scores = Concept.load(STORED / "concept.safetensors").score(VECTORS)
    np.testing.assert_allclose(scores, ANSWERS["concept"], atol=1e-4)


def test_a_model_outlives_new_proposal_weights_and_being_saved_again(tmp_path, monkeypatch):
    monkeypatch.setattr(proposer, "SHIPPED", tmp_path / "other weights")
    monkeypatch.setattr(proposer, "REVISION", 2)
    model = Model.load(next(STORED.glob("photos.collection/model-*")))
    assert_codes(model, "small")
    fingerprint = model.fingerprint
    model.save(tmp_path / "again")
    assert_codes(again := Model.load(tmp_path / "again"), "small")
    assert again.fingerprint == fingerprint


@pytest.mark.parametrize("name", ["voc20", "voc20-mobilenet"])
def test_the_shipped_models_give_the_codes_that_they_gave(name):
    try:
        model = Model.load(name, "cpu")
    except InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("its backbone cannot be downloaded")
    assert_codes(model, name)


def test_a_baseline_opens_without_its_loss_and_saves_again(tmp_path):
    Model.load(STORED / "orthohash", "cpu").save(tmp_path)
    for folder in (STORED / "orthohash", tmp_path):
        (model := Model.load(folder, "cpu")).network.backbone.precision = "float32"
        codes = model.encode(sorted((STORED / "photos").iterdir())[:4]).semantic_codes
        expected = np.array(json.loads((STORED / "orthohash" / "codes.json").read_text()), np.uint8)
        assert np.unpackbits(codes ^ expected).sum() <= 1 < len(np.unique(codes, axis=0))
