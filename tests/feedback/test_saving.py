import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from retrieval import FeedbackSearch, InputError
from retrieval.feedback import concept
from retrieval.feedback.concept import Concept
from retrieval.feedback.index_file import IndexFile
from retrieval.feedback.sign_hash import SignHash
from retrieval.feedback.space import Space


@pytest.mark.parametrize("options", [{}, {"pool": True, "pool_size": 256}, {"strategy": "paper"}])
@pytest.mark.parametrize("dtype", ["<f2", ">f8", "i1"])
def test_a_search_resumes_from_a_read_only_memory_map(clusters, teach, tmp_path, options, dtype):
    vectors, truth = clusters(600)
    vectors = (vectors * 10).astype(dtype)
    np.save(tmp_path / "vectors.npy", vectors)
    search = teach(FeedbackSearch(vectors, seed=5, **options), truth, rounds=3)
    search.skip(search.suggest(1))
    search.save(tmp_path / "search.json")
    resumed = FeedbackSearch.load(tmp_path / "search.json", np.load(tmp_path / "vectors.npy", mmap_mode="r"))
    for _ in range(3):
        assert resumed.suggest(5).tolist() == search.suggest(5).tolist()
        assert resumed.rank().tolist() == search.rank().tolist()
        assert (resumed.undo(), search.undo()) == (True, True)


@pytest.mark.parametrize("ids", [np.arange(300) * 7 + 2**60, np.array([f"é {x}.jpg" for x in range(300)])])
def test_labels_follow_their_ids_and_outlive_their_items(clusters, tmp_path, ids):
    (vectors, truth), path = clusters(300, noise=0.3), tmp_path / "search.json"
    search = FeedbackSearch(vectors, ids=ids)
    search.label(dict(zip(ids[:60], truth[:60], strict=True)))
    search.save(path)
    kept = np.random.default_rng(0).permutation(np.arange(5, 300))
    resumed = FeedbackSearch.load(path, vectors[kept], ids=ids[kept].tolist())
    assert set(resumed.rank(truth[kept].sum())) == set(ids[kept][truth[kept]])
    resumed.save(path)
    assert FeedbackSearch.load(path, vectors, ids=ids).rank().tolist() == search.rank().tolist()
    with pytest.raises(InputError, match="Pass the ids"):
        FeedbackSearch.load(path, vectors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "damaged"),
        (lambda text: "[]", "not a saved search"),
        (lambda text: text.replace("[1, true]", '[1, "yes"]'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"version": 4}), "version 4"),
        (lambda text: json.dumps(json.loads(text) | {"dimensions": 4, "version": 1}), "4 dimensions"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, change, message):
    search, path = FeedbackSearch(np.eye(3)), tmp_path / "search.json"
    search.label({1: True})
    search.save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        FeedbackSearch.load(path, np.eye(3))


@pytest.mark.parametrize("options", [{}, {"strategy": "paper", "normalize": False}, {"kernel": "linear"}])
def test_a_saved_concept_scores_other_items(clusters, teach, tmp_path, options):
    vectors, truth = clusters(noise=0.4)
    regions = np.stack([vectors, vectors[:, ::-1]], 1)
    search = teach(FeedbackSearch(vectors[:800], regions=regions[:800], **options), truth[:800])
    search.concept().save(tmp_path / "concept")
    scores = Concept.load(tmp_path / "concept").score(vectors, regions)
    np.testing.assert_allclose(scores[:800], search.scores(), atol=1e-4)
    assert average_precision_score(truth[800:], scores[800:]) > 0.8
    assert balanced_accuracy_score(truth[800:], scores[800:] > 0) > 0.95
    assert ((scores > 0) == truth)[800:].mean() > (0.92 if options.get("kernel") else 0.95)
    assert set(search.predicted()) == set(np.flatnonzero(scores[:800] > 0)) - set(search.labels)


def test_a_wrong_concept_is_refused(tmp_path, monkeypatch):
    search, path = FeedbackSearch(np.eye(3)), tmp_path / "concept"
    search.label({1: True})
    with pytest.raises(InputError, match="Cannot read"):
        Concept.load(path)
    search.concept().save(path)
    with pytest.raises(InputError, match="2 dimensions"):
        Concept.load(path).score(np.eye(2))
    monkeypatch.setattr(concept, "VERSION", 0)
    with pytest.raises(InputError, match="version 3"):
        Concept.load(path)
    search.save(path)
    with pytest.raises(InputError, match="not a saved concept"):
        Concept.load(path)


def test_numpy_options_are_saved_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    search = FeedbackSearch(np.eye(3), np.int8(1), np.str_("default"), normalize=np.True_, pool=np.False_)
    search.label({1: True})
    search.save("~/search.json")
    search.concept().save("~/concept")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["concept", "search.json"]
    assert FeedbackSearch.load("~/search.json", np.eye(3)).settings == search.settings
    assert Concept.load("~/concept").score(np.eye(3)).argmax() == 1
    with pytest.raises(InputError, match="Cannot save"):
        search.concept().save("~/search.json/concept")


def test_labels_by_number_do_not_become_labels_by_name(tmp_path):
    search, path = FeedbackSearch(np.eye(3)), tmp_path / "search.json"
    search.label({1: True})
    search.save(path)
    named = FeedbackSearch.load(path, Space(np.eye(3), ids=["0", "1", "2"]))
    named.label({"2": True, "0": False})
    assert named.rank().tolist() == ["2", "1", "0"]
    assert named.labels == {1: True, "2": True, "0": False}


def test_no_flipped_bit_changes_a_saved_search_or_concept_unnoticed(clusters, teach, tmp_path):
    vectors, truth = clusters(60, 4)
    search, rng = teach(FeedbackSearch(vectors), truth, rounds=1), np.random.default_rng(0)
    for save, load in (
        (search.save, lambda x: FeedbackSearch.load(x, vectors)),
        (search.concept().save, Concept.load),
    ):
        save(path := tmp_path / "saved")
        content = path.read_bytes()
        for place in rng.integers(len(content), size=100):
            path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
            with pytest.raises(InputError, match="saved"):
                load(path)


def test_an_index_file_spares_hashing_unless_it_is_stale_or_damaged(clusters, tmp_path, monkeypatch):
    (vectors, truth), path, learned = clusters(), tmp_path / "index", []
    learn = SignHash._learn
    monkeypatch.setattr(SignHash, "_learn", lambda *given: learned.append(1) or learn(*given))

    def ranking(vectors, identity="1", path=path):
        search = FeedbackSearch(Space(vectors, index_file=IndexFile(path, identity)), pool=True, pool_size=64)
        search.label(dict(enumerate(truth[:40])))
        return search.rank(100, within_pool=True).tolist()

    first = ranking(vectors)
    assert (ranking(vectors), len(learned)) == (first, 1)
    for damage in (lambda x: x[:-9], lambda x: x[:-9] + bytes(9), lambda x: b""):
        path.write_bytes(damage(path.read_bytes()))
        assert ranking(vectors) == first
    assert ranking(vectors, "2") == ranking(vectors, path=tmp_path / "absent" / "index") == first
    ranking(-vectors, "2")
    assert len(learned) == 7
