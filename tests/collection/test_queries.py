"""What people type, and queries of several parts."""

import pickle

import numpy as np
import pytest
from typer.testing import CliRunner

from retrieval import Collection, InputError, Query
from retrieval.cli.app import app
from retrieval.collection.query.negation import split_text
from retrieval.collection.query.spellings import meaning_like, misspelt
from retrieval.search import combined

KNOWN = ["aeroplane", "bus", "car", "cat", "diningtable", "horse", "person", "tvmonitor", "knife", "puppies"]


@pytest.mark.parametrize(
    ("text", "wanted", "ruled_out"),
    [
        ("dog -person", "dog", ["person"]),
        ("-person dog -car", "dog", ["person", "car"]),
        ("a street with no cars", "a street", ["cars"]),
        ("A street WITHOUT any cars at night", "A street at night", ["cars"]),
        ("a beach, no people, no red boats", "a beach", ["people", "red boats"]),
        ("a road without cars, buses or trains", "a road", ["cars", "buses", "trains"]),
        ("no people, a beach", "a beach", ["people"]),
        ("a dog but not a cat", "a dog", ["cat"]),
        ("a park with a dog and no one in it", "a park with a dog in it", ["people"]),
        ('street -"fire hydrant" without “stop sign”', "street", ["fire hydrant", "stop sign"]),
        ("a lake (no boats).", "a lake", ["boats"]),
        ("without people", "", ["people"]),
        ('a "no parking" sign', "a no parking sign", []),
        ("a t-shirt at -5 degrees - piano notes, no 5", "a t-shirt at -5 degrees - piano notes, no 5", []),
        ('a 27" screen that says no', 'a 27" screen that says no', []),
    ],
)
def test_what_a_text_rules_out_is_taken_from_it(text, wanted, ruled_out):
    assert split_text(text) == (wanted, ruled_out)


@pytest.mark.parametrize(
    ("typed", "meant", "hinted"),
    [
        *((x, "person", None) for x in ("people", "Persons", "a person", "any humans")),
        *(("planes", "aeroplane", None), ("buses", "bus", None), ("TVs", "tvmonitor", None)),
        *(("dining tables", "diningtable", None), ("knives", "knife", None), ("puppy", "puppies", None)),
        *((x, None, "person") for x in ("persn", "perosn", "peple")),
        *(("hrose", None, "horse"), ("airplan", None, "aeroplane")),
        *((x, None, None) for x in ("woman", "house", "cart", "coats", "cares", "hat", "table", "asdfgh")),
    ],
)
def test_plurals_and_synonyms_mean_a_class_and_slips_get_a_hint(typed, meant, hinted):
    assert [KNOWN[place] for place in meaning_like(typed, KNOWN)] == ([meant] if meant else [])
    assert meant or misspelt(typed, KNOWN) == hinted


def test_a_plural_filters_as_its_class_does_and_needs_no_words(forty):
    assert forty.browse("Flowers") == forty.browse("flower") != []
    hits = forty.search(text="no flowers", k=40)
    assert hits == forty.search(without="flower", k=40)
    assert (hits.matches, hits.searched) == (None, 40 - forty.count("flower"))
    assert "without 'flower'" in hits.notes[0]


@pytest.mark.parametrize("by", ["default", "appearance", "semantic"])
@pytest.mark.parametrize("shortlisted", [False, True])
def test_several_pictures_score_the_mean_of_their_scores(forty, by, shortlisted, monkeypatch):
    if shortlisted:
        monkeypatch.setattr(combined, "CANDIDATES", 15)
    alone = [{hit.id: hit.score for hit in forty.search(id=n, k=40, by=by, without="ball")} for n in (3, 8)]
    means = {n: (alone[0][n] + alone[1][n]) / 2 for n in alone[0]}
    for pictures in ({"id": [3, 8]}, {"image": [forty.get(3).path, "07.jpg"]}, {"image": "02.jpg", "id": 8}):
        hits = forty.search(k=4, by=by, without="ball", **pictures)
        assert [hit.score for hit in hits] == pytest.approx(sorted(means.values())[:-5:-1], abs=2e-6)
        assert [hit.score for hit in hits] == pytest.approx([means[hit.id] for hit in hits], abs=2e-6)


@pytest.mark.parametrize("by", ["category", "labels", "clusters"])
def test_several_pictures_are_answered_for_the_classes_of_each(forty, by):
    alone = [set(forty.search(id=n, by=by, reach=9).groups()) for n in (3, 8)]
    both = forty.search(id=[3, 8], by=by, reach=9, k=5)
    assert set(both.groups()) == alone[0] | alone[1] != alone[0]
    assert all(len({hit.id for hit in hits}) == len(hits) <= 5 for hits in both.groups().values())


def test_several_vectors_combine(tmp_path):
    items = Collection.from_vectors(tmp_path / "items", [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert [hit.id for hit in items.search(vector=np.eye(3)[:2])] == [3, 1, 2, 4]


def test_one_query_serves_every_call(forty):
    query = Query(classes="flower", without="ball")
    assert forty.search(query, 40) == forty.browse(query) == forty.browse("flower", without="ball")
    assert forty.count(query) == len(forty.browse(query))
    with pytest.raises(InputError, match="only ranks"):
        forty.count(Query(id=1))


def test_hits_can_be_pickled(forty):
    copy = pickle.loads(pickle.dumps(hits := forty.search(id=3)))
    assert (copy, copy.objects) == (hits, hits.objects)
    with pytest.raises(InputError, match="Search again"):
        copy.labelled()


def test_the_command_uses_or_refuses_every_repeated_option(forty, run):
    found = run("search", "-c", forty.folder, "02.jpg", "04.jpg", "--id", 8, "--id", 9, "--json")
    assert [hit["id"] for hit in found["hits"]] == [hit.id for hit in forty.search(id=[3, 5, 8, 9])]
    for repeated in (
        ["search", "--after", "2020", "--after", "2021"],
        ["teach", "x", "--text=a", "--text=b"],
    ):
        refused = CliRunner().invoke(app, [*repeated, "-c", str(forty.folder)])
        assert (refused.exit_code, "takes one value" in refused.stderr) == (2, True)


def test_a_folder_that_cannot_be_is_explained(forty, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for folder in (tmp_path / "loop", tmp_path / "loop" / "inner", "a\0", "~a\0", "a" * 5000):
        with pytest.raises(InputError, match="folder"):
            forty.count(folder=folder)
    assert forty.find(tmp_path / "loop" / "a.jpg") is None
