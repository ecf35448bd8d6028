"""What commit 8f0adc8 stored opens with the same answers. `make_8f0adc8.py` says how it was written."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import spearmanr

from retrieval import Collection, FeedbackSearch, Model
from retrieval.feedback.concept import Concept

HERE = Path(__file__).parent
STORED = HERE / "8f0adc8"
ANSWERS = json.loads((STORED / "answers.json").read_text())
making = SimpleNamespace(**runpy.run_path(str(HERE / "make_8f0adc8.py")))


@pytest.fixture(scope="module", autouse=True)
def towers(tmp_path_factory):
    stand_in, folder = runpy.run_path(str(HERE.parent / "stand_in.py")), tmp_path_factory.mktemp("towers")
    with pytest.MonkeyPatch.context() as patch:
        making.towers(stand_in, folder, STORED / "texts.safetensors").install(patch)
        yield


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def kept_of(taught):
    """Today's learner orders the unlabelled images, and chooses questions unless they were saved."""
    confirmed, is_scripted = (
        sum(answer for _, answer in taught["labels"]),
        taught["estimate"] or not taught["labels"],
    )
    return taught | {"rank": taught["rank"][:confirmed], "suggest": is_scripted and taught["suggest"]}


def assert_answers(collection, name):
    found = making.answers_of(collection, name)
    assert found.keys() == ANSWERS[name].keys()
    for question, expected in ANSWERS[name].items():
        if isinstance(expected, list) and expected and isinstance(expected[0], list):
            expected = [[number, file, pytest.approx(score, abs=1e-3)] for number, file, score in expected]
        if question.startswith("taught "):
            found[question], expected = map(kept_of, (found[question], expected))
        assert found[question] == expected, question
    assert collection.info(check=True)["problems"] == []


def stored_files(folder):
    paths = [folder / "catalogue.sqlite", *folder.glob("arrays-*/*"), *folder.glob("searches/*.json")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", making.WAYS)
def test_a_collection_is_read_without_being_changed(root, name):
    before = stored_files(folder := root / f"{name}.collection")
    assert_answers(Collection.open(folder), name)
    assert before.items() <= stored_files(folder).items()


@pytest.mark.parametrize("name", ["photos", "words"])
def test_indexing_again_changes_no_answer(root, name):
    report = (photos := Collection.open(root / f"{name}.collection")).add()
    assert (report.added, report.removed, report.unchanged) == (0, 0, report.total)
    assert_answers(photos, name)
    assert not photos.snapshot().missing_sums()


@pytest.mark.parametrize("job", [Collection.add, Collection.rebuild])
def test_labels_return_with_their_file_and_a_forgotten_folder_stays_forgotten(root, job):
    assert job(photos := Collection.open(root / "photos.collection")).total == 11
    (root / "gone.jpg").rename(root / "photos" / "back.jpg")
    assert photos.add().total == 12
    assert photos.teach("mine").labels == {1: True, 2: False, 3: True, 12: False}
    assert photos.get(12).name == "back.jpg"
    assert [problem["cause"] for problem in photos.info()["skipped"]] == ["not_an_image"]


def test_vectors_can_be_added_to(root):
    items = Collection.open(root / "vectors.collection")
    assert items.add_vectors(making.VECTORS[:2], ["item 0", "item 1"]).unchanged == 2
    assert_answers(items, "vectors")
    assert items.add_vectors(-making.VECTORS[:1], ["new"]).total == 31
    assert items.search(vector=-making.VECTORS[0], k=1)[0].name == "new"
    assert items.info(check=True)["problems"] == []


def test_a_saved_search_and_a_concept():
    ids = [f"item {n}" for n in range(30)]
    search = FeedbackSearch.load(STORED / "search.json", making.VECTORS, ids=ids, regions=making.REGIONS)
    ranking, *kept = ANSWERS["search"]
    assert [search.labels, sorted(search.skipped), search.estimate().audited] == kept
    assert spearmanr(search.rank().argsort(), np.argsort(ranking)).statistic > 0.9
    assert not search.audit_left()
    scores = Concept.load(STORED / "concept.safetensors").score(making.VECTORS, making.REGIONS)
    np.testing.assert_allclose(scores, ANSWERS["concept"], atol=1e-4)


@pytest.mark.parametrize("name", ["photos.collection/model-*", "words.collection/model-*", "orthohash"])
def test_a_model_gives_its_codes_and_saves_again(tmp_path, name):
    Model.load(folder := next(STORED.glob(name)), "cpu").save(tmp_path)
    for model in (Model.load(folder, "cpu"), Model.load(tmp_path, "cpu")):
        found, expected = making.codes_of(model, sorted((STORED / "photos").iterdir())[:4]), ANSWERS[name]
        assert np.unpackbits(np.uint8(found["codes"]) ^ np.uint8(expected["codes"])).sum() <= 2
        np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=5e-3)
        np.testing.assert_allclose(found["embeddings"], expected["embeddings"], atol=1e-3)


def test_images_gain_their_fingerprints_with_no_model(root, monkeypatch):
    monkeypatch.delattr(Model, "load")
    (photos := Collection.open(root / "photos.collection")).add()
    digests = [bytes.fromhex(photo.digest) for photo in photos.get_many(x.id for x in photos.browse())]
    assert len({fingerprint for *_, fingerprint in photos.catalogue.contents(digests)}) == 11
    assert not photos.catalogue.state().lacks_contents


def test_a_file_that_was_retagged_before_it_had_a_fingerprint_keeps_its_label(root):
    content = (path := root / "photos" / "00.jpg").read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x07hello" + content[2:])
    assert (photos := Collection.open(root / "photos.collection")).add().changed == 1
    assert (photos.find(path), photos.teach("mine").labels[1]) == (1, True)
