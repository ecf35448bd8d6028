"""Each search against a plain reference worked out from Model.encode."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from retrieval import Collection, HammingIndex, InputError, read_image
from retrieval.evaluation.run import evaluate
from retrieval.evaluation.tasks.searches import score_search
from retrieval.index.topk import highest_first, lowest
from retrieval.models.encoding import Encoding
from retrieval.models.vectors import sketch, unit
from retrieval.search import fused
from retrieval.search.categories import CategoryTable
from retrieval.search.matches import Matches
from retrieval.search.request import Request
from retrieval.search.searcher import Searcher
from retrieval.search.ways import SEARCHES, Way
from retrieval.settings import configure
from retrieval.training import train


@pytest.fixture(scope="module")
def found(model, scenes):
    return model.encode(scenes[:40])


@pytest.fixture(scope="module")
def entered(found, model):
    return found.probabilities > model.thresholds


@pytest.fixture(scope="module")
def busy(entered):
    """The row of an image with several classes."""
    return int(entered.sum(1).argmax())


def rows_of(hits):
    return [hit.id - 1 for hit in hits]


def test_default_scores_follow_their_formula(forty, model, found, entered, busy):
    hits, ranking = forty.search(id=busy + 1, k=40), model.ranking
    decoded = ranking.centroids[found.ranking_codes[:, ranking.groups], np.arange(len(model.classes))]
    asked = np.where(entered[busy], found.probabilities[busy], decoded[busy])
    chance = 1 - (1 - asked * decoded).prod(1)
    expected = 1 - (1 - found.embeddings @ found.embeddings[busy]) * (1 - fused.LABEL_WEIGHT * chance)
    np.testing.assert_allclose([hit.score for hit in hits], expected[rows_of(hits)], atol=1e-4)
    np.testing.assert_allclose([hit.score for hit in hits], np.sort(expected)[::-1], atol=1e-4)


def test_a_query_with_no_class_gets_its_look_alikes(tmp_path, forty, entered):
    photo = forty.get(int(entered.sum(1).argmin()) + 1)
    assert photo.objects == []
    hits = forty.search(id=photo.id)
    assert (len(hits), hits[0].id, hits[0].label, hits[0].box) == (20, photo.id, None, None)
    Image.open(photo.path).resize((256, 192)).save(tmp_path / "smaller.png")
    assert forty.search(tmp_path / "smaller.png")[0].id == photo.id


def test_semantic_agrees_with_the_hamming_index(forty, found, busy):
    index = HammingIndex(64)
    index.add(found.semantic_codes)
    distances, rows = (part[0] for part in index.search(found.semantic_codes[busy], 40))
    hits = forty.search(id=busy + 1, k=15, by="semantic")
    assert [hit.distance for hit in hits] == distances[:15].tolist()
    assert {(hit.id - 1, hit.distance) for hit in hits} <= set(
        zip(rows.tolist(), distances.tolist(), strict=True)
    )
    assert hits[0].id == busy + 1


def test_category_agrees_with_the_category_table(forty, model, found, busy):
    table = CategoryTable(model.thresholds, model.category_bits)
    table.add(found.probabilities, found.category_codes)
    expected = table.search(found.probabilities[busy], found.category_codes[busy], 40)
    groups = forty.search(id=busy + 1, k=40, by="category").groups()
    assert list(groups) == [model.classes[label] for label in expected]
    for (label, (distances, rows)), hits in zip(expected.items(), groups.values(), strict=True):
        assert [hit.distance for hit in hits] == distances.tolist()
        assert sorted(rows_of(hits)) == sorted(rows)
        np.testing.assert_allclose([hit.box for hit in hits], found.boxes[rows_of(hits), label], atol=0.06)


def test_labels_and_appearance_rank_by_probability_and_cosine(forty, model, found, entered, busy):
    groups = forty.search(id=busy + 1, k=5, by="labels").groups()
    assert len(groups) == entered[busy].sum()
    for name, hits in groups.items():
        assert rows_of(hits) == np.argsort(-found.probabilities[:, model.classes.index(name)])[:5].tolist()
    nearest = np.argsort(-found.embeddings @ found.embeddings[busy])[:20]
    assert rows_of(forty.search(id=busy + 1, by="appearance")) == nearest.tolist()


def test_classes_with_and_without(forty, model, found, entered):
    for first, second, third in ((0, 1, 2), (3, 7, 5), (6, 4, 0)):
        names = [model.classes[first].upper(), f" {model.classes[second]}"]
        hits = forty.search(k=40, classes=names, without=model.classes[third])
        wanted = np.flatnonzero(entered[:, first] & entered[:, second] & ~entered[:, third])
        product = found.probabilities[wanted, first] * found.probabilities[wanted, second]
        assert rows_of(hits) == wanted[np.argsort(-product)].tolist()
    assert rows_of(forty.search(k=40, without="ball")) == np.flatnonzero(~entered[:, 0]).tolist()
    assert forty.counts() == dict(zip(model.classes, entered.sum(0).tolist(), strict=True))
    assert forty.browse("ball", 2, 3) == forty.search(classes="ball")[2:5]


@pytest.mark.parametrize("by", SEARCHES)
def test_filters_and_cut_offs_hold_in_every_search(forty, model, entered, busy, by):
    label = int(entered[busy].argmax())
    hits = forty.search(id=busy + 1, by=by, classes=model.classes[label], reach=9)
    assert hits
    assert entered[rows_of(hits), label].all()
    assert not entered[rows_of(forty.search(id=busy + 1, by=by, without=model.classes[label])), label].any()
    cut = hits[len(hits) // 2].score
    kept = forty.search(id=busy + 1, by=by, classes=model.classes[label], reach=9, min_score=cut)
    assert kept == [hit for hit in hits if hit.score >= cut]


@pytest.mark.parametrize("by", SEARCHES)
def test_a_removed_image_is_never_a_hit(photos, album, scenes, by):
    photo = max(photos.get_many(range(1, 7)), key=lambda photo: len(photo.objects))
    assert photo.id in [hit.id for hit in photos.search(id=photo.id, by=by, reach=9)]
    (album / photo.name).unlink()
    photos.add()
    assert photo.id not in [hit.id for hit in photos.search(scenes[photo.id - 1], by=by, reach=9)]


def test_paths_arrays_ids_and_boxes_are_one_query(forty, encoded):
    photo, pixels = forty.get(9), read_image(forty.get(9).path)
    assert forty.search(photo.path) == forty.search(id=9) == forty.search(photo.name)
    assert not encoded
    assert forty.search(pixels)[0].id == 9
    cropped, boxed = forty.search(pixels[20:110, 40:130]), forty.search(id=9, box="40, 20, 130, 110")
    assert rows_of(boxed) == rows_of(cropped) != rows_of(forty.search(id=9))
    assert rows_of(forty.search(photo.name, box=(40, 20, 130, 110))) == rows_of(boxed)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "nothing to search for"),
        ({"classes": "flowr"}, "Did you mean flower"),
        ({"classes": "ball", "without": "Ball"}, "both with and without"),
        ({"id": 41}, "no image with the id 41"),
        ({"id": 1, "by": "colour"}, "The searches are"),
        ({"id": 1, "k": -1}, "k must be"),
        ({"id": 1, "box": "1,2,3"}, "four numbers"),
        ({"id": 1, "box": (50, 50, 20, 90)}, "is empty"),
        ({"id": 1, "box": (0, 0, 1, 1)}, "in pixels"),
        ({"id": 1, "box": (900, 900, 990, 990)}, "holds nothing"),
        ({"classes": "ball", "box": (0, 0, 9, 9)}, "needs an image"),
        ({"image": "absent.jpg"}, "no such file"),
        ({"id": [1, 2], "box": (0, 0, 9, 9)}, "only one"),
    ],
)
def test_bad_queries_are_explained(forty, query, message):
    with pytest.raises(InputError, match=message):
        forty.search(**query)


def test_a_whole_image_model(tmp_path, quick_config, album):
    photos = Collection.create(tmp_path / "collection", train(quick_config(tmp_path / "run", model="itq")))
    photos.add(album)
    for by in ("default", "semantic", "appearance"):
        assert photos.search(id=4, by=by)[0].id == 4
    assert photos.search(id=4, by="clusters").grouped
    assert photos.export(tmp_path / "codes.parquet")
    with pytest.raises(InputError, match="no category codes"):
        photos.search(id=4, by="category")


@pytest.mark.parametrize("filtered", [False, True])
def test_the_shortlist_keeps_the_exact_best(forty, model, monkeypatch, filtered):
    rng = np.random.default_rng(0)
    rows = forty.snapshot().encoding[rng.integers(40, size=20_000)]
    embeddings = unit(rows.embeddings + 0.7 * unit(rng.normal(size=rows.embeddings.shape)))
    rows = replace(rows, embeddings=embeddings, sketches=sketch(embeddings))

    def best(**options):
        live = np.arange(20_000) % 2 == 0 if filtered else None
        searcher = Searcher(rows, model.category_bits, lambda: model.ranking, None, live, **options)
        return SEARCHES["default"].run(searcher, Request(20, pictures=[rows[[0]]], allowed=live))[0]

    exact = best()
    monkeypatch.setattr(fused, "EXACT_UP_TO", 0)
    for found in (best(compiled=False), best(compiled=True), best(device=torch.device("cpu"))):
        np.testing.assert_array_equal(found.rows, exact.rows)
        np.testing.assert_allclose(found.scores, exact.scores, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_ordering_agrees_with_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    values, k = (
        rng.integers(rng.choice([3, 60, 9999]), size=rng.choice([5, 30_000])),
        int(rng.choice([1, 7, 200])),
    )
    values[:: 32 if seed % 3 == 0 else len(values)] -= 9999  # The sample then misleads.
    order = np.argsort(values, kind="stable")[:k]
    np.testing.assert_array_equal(highest_first(-values, k), order)
    np.testing.assert_array_equal(lowest(values, k), np.flatnonzero(values <= values[order[-1]]))


def test_the_comparison_scores_what_each_search_returns(monkeypatch):
    lists = [Matches(np.array([0, 1]), np.ones(2)), Matches(np.array([2]), np.ones(1))]
    monkeypatch.setitem(SEARCHES, "any", Way(lambda *_: lists))
    searcher = SimpleNamespace(encoding=Encoding.of_vectors(np.eye(4)))

    # In turn, that is 0, 2, 1. The four queries then see [2, 1], [0, 2], [0, 1] and [0, 2].
    figures = score_search(searcher, np.array([[1, 0], [1, 0], [0, 1], [0, 1]], bool), "any", k=2)
    assert figures["precision"] == 3 / 8
    assert figures["labels_covered"] == 3 / 4
    assert figures["map"] == pytest.approx((1 / 2 + 1 + 1 / 3 + 1 / 2) / 4)
    assert figures["ndcg"] == pytest.approx((1 + 2 / np.log2(3)) / 4)


def test_evaluate_compares_every_search(tmp_path, model):
    options = "task=searches", "data.train=48", "data.query=16", "task.k=5"
    metrics = evaluate(configure("evaluate", *options, trained=str(model.folder), output=str(tmp_path)))
    assert list(metrics["searches"]) == list(SEARCHES)
    assert metrics["searches"]["default"]["answered"] == 1
    assert all(0 < figures["map"] <= 1 for figures in metrics["searches"].values())
