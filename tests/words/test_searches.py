"""Words through each interface, on pictures of coloured squares."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

from retrieval import Collection, InputError, load_dataset
from retrieval.cli.app import app
from retrieval.collection.several import Collections
from retrieval.evaluation.run import evaluate
from retrieval.models.proposals.boxes import iou
from retrieval.search.ways import SEARCHES
from retrieval.settings import configure


def holding(dataset, *names):
    return set(np.flatnonzero(dataset.with_classes(names).labels.all(1)) + 1)


def ids(hits):
    return {hit.id for hit in hits}


def share_boxed(dataset, hits, name):
    truth = dataset.with_classes([name]).boxes
    true = torch.tensor(np.array([truth.of(hit.id - 1).corners[0] for hit in hits]))
    return (iou(torch.tensor([hit.box for hit in hits]), true) > 0.5).float().mean()


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("colour", ["red", "green", "blue"])
def test_a_word_finds_its_objects_and_boxes_them(squares, towers, colour):
    expected = holding(towers.dataset, colour)
    hits = squares.search(text=f" {colour.upper()}", k=len(expected))
    assert ids(hits) == expected == ids(squares.search(text=colour, k=40, min_score=0.5))
    assert share_boxed(towers.dataset, hits, colour) > 0.8
    assert ({hit.label for hit in hits}, hits.matches_well) == ({colour.upper()}, True)
    assert [hit.id for hit in squares.browse(colour, 3, 4)] == [hit.id for hit in hits[3:7]]
    assert squares.search(text=colour, k=0) == []


def test_words_combine_with_each_other_with_classes_and_with_a_picture(squares, towers):
    red, blue = (holding(towers.dataset, name) for name in ("red", "blue"))
    assert ids(squares.search(classes=["red", "blue"], k=len(red & blue))) == red & blue
    assert ids(squares.search(text="red", without="blue", k=40, min_score=0.5)) == red - blue
    assert ids(squares.search(without="blue", k=40)) == set(range(1, 41)) - blue
    assert ids(squares.search(id=1, classes="red", without="blue", k=40, by="semantic")) == red - blue
    for name, count in squares.counts().items():  # A trained class uses its head.
        assert ids(squares.search(text="red", classes=name, k=40)) == ids(squares.browse(name))
        assert len(squares.browse(name)) == count


def test_a_text_leaves_out_what_it_rules_out_and_says_how_it_was_read(squares, towers):
    red, blue = (holding(towers.dataset, name) for name in ("red", "blue"))
    squares.teach("blue").label({1: False})  # A taught search never shadows a word of a text.
    for text in ("red -blue", "red without blue", "red, but no blue"):
        hits = squares.search(text=text, k=40)
        assert (ids(hits[: hits.matches]), ids(hits) & blue) == (red - blue, set())
        assert "'red', without 'blue'" in hits.notes[0]
    whole = squares.search(text='"red without blue"', k=40)
    assert (len(whole), whole.notes) == (40, [])
    assert squares.teach("mine", text="red -blue").text == "red"


def test_a_slip_or_a_list_is_read_as_words_with_a_hint(squares, caplog):
    assert "Did you mean 'flower'?" in squares.search(without="flowr").notes[0]
    assert squares.search(without="flowers").notes == squares.search(without="red and blue").notes == []
    assert squares.count(without="flower, ball") == 40
    assert "one phrase" in caplog.text


def test_texts_combine_with_each_other_and_with_a_picture(squares, towers):
    red, blue = (holding(towers.dataset, name) for name in ("red", "blue"))
    hits = squares.search(text=["red", "blue"], k=40)
    assert (ids(hits[: hits.matches]), len(hits), hits[1:].matches) == (red & blue, 40, len(red & blue) - 1)
    number = min(red - blue)
    alike = [hit.id for hit in squares.search(id=number, k=40, by="appearance") if hit.id in blue]
    both = squares.search(id=number, text="blue", k=len(blue), by="appearance")
    assert (ids(both), both[0].id, both.matches) == (blue, alike[0], None)
    box = towers.dataset.with_classes(["red"]).boxes.of(number - 1).corners[0]
    assert ids(squares.search(id=number, box=box, text="blue", k=len(red & blue))) == red & blue


def test_a_box_searches_the_regions_and_needs_no_model(squares, towers):
    dataset, red = towers.dataset, holding(towers.dataset, "red")
    number = min(red & holding(dataset, "blue"))
    box = dataset.with_classes(["red"]).boxes.of(number - 1).corners[0]
    fresh = Collection.open(squares.folder)
    hits = fresh.search(id=number, box=box, k=len(red))
    assert (ids(hits), fresh._model) == (red, None)
    assert share_boxed(dataset, hits, "red") > 0.8
    assert ids(squares.search(np.array(Image.open(dataset.paths[number - 1])), box=box, k=len(red))) == red
    with pytest.raises(InputError, match="holds nothing of a 240 x 180"):
        squares.search(id=number, box=[300, 0, 400, 50])


@pytest.mark.parametrize("device", ["cpu:0", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_collection_answers_alike_on_a_device(squares, device):
    elsewhere = Collection.open(squares.folder, device=device)
    assert elsewhere.snapshot().searcher.device == torch.device(device)
    for query in (
        *({"id": 3, "by": by} for by in SEARCHES),
        {"id": 3, "classes": "red", "without": "blue"},
        {"id": 3, "box": [0, 0, 120, 180]},
        {"text": "red"},
        {"classes": ["red", "green"], "without": "blue"},
    ):
        found, expected = ({x.id: x.score for x in c.search(k=40, **query)} for c in (elsewhere, squares))
        assert found == pytest.approx(expected, abs=1e-4)
    taught = [photos.teach(name, text="red") for name, photos in (("a", elsewhere), ("b", squares))]
    for session in taught:
        session.label({1: True, 2: False, 3: True, 4: False})
    found, expected = ({hit.id: hit.score for hit in session.rank(40)} for session in taught)
    assert found == pytest.approx(expected, abs=1e-2)


def test_removed_images_are_not_found_and_several_collections_search_as_one(towers, tmp_path):
    whole = Collection.create(tmp_path / "whole", towers.model)
    assert whole.search(text="red") == []
    for name, rows in {"a": slice(8), "b": slice(0), "c": slice(8, 20)}.items():
        (tmp_path / name).mkdir()
        paths = [shutil.copy(path, tmp_path / name) for path in towers.dataset.paths[rows]]
        for photos in (whole, part := Collection.create(tmp_path / f"{name}.collection", towers.model)):
            photos.add(tmp_path / name)
    shutil.move(paths[0], tmp_path)
    for photos in (whole, part):
        photos.add()
    several = Collections(sorted(tmp_path.glob("*.collection")))
    for query in (
        {"text": "red"},
        {"classes": "red", "without": "blue"},
        {"image": paths[1], "box": [0, 0, 99, 99]},
    ):
        found, expected = (photos.search(k=30, **query) for photos in (several, whole))
        assert [(hit.path, hit.box) for hit in found] == [(hit.path, hit.box) for hit in expected]
        assert paths[0] not in [hit.path for hit in found]
    assert len(found) == 19


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"text": "red -red"}, "both with and without"),
        ({"text": "red", "box": [0, 0, 9, 9]}, "needs an image"),
        ({"text": "red", "by": "semantic"}, "needs an image"),
        ({"text": "Red", "without": "red."}, "both with and without"),
        ({"text": ""}, "no word"),
        ({"classes": [f"word{n}" for n in range(17)]}, "at most 16"),
    ],
)
def test_a_wrong_query_is_refused(squares, query, message):
    with pytest.raises(InputError, match=message):
        squares.search(**query)


def test_a_collection_without_words_says_how_to_rebuild_it_and_keeps_its_labels(towers, tiny_model, tmp_path):
    photos = Collection.create(tmp_path / "old", tiny_model)
    photos.add(towers.folder / "squares" / "images")
    photos.teach("mine").label({1: True})
    for ask in (
        lambda: photos.search(text="red"),
        lambda: photos.search(classes="xylophone"),
        lambda: photos.teach("new", text="red"),
        lambda: photos.export(tmp_path / "codes.npz", words=True),
    ):
        with pytest.raises(InputError, match="index --rebuild --model voc20-siglip2"):
            ask()
    photos.rebuild(model=towers.model)
    assert ids(photos.search(text="red", k=40, min_score=0.5)) == holding(towers.dataset, "red")
    assert (photos.taught_searches(), photos.teach("mine", text="red").labels) == (["mine"], {1: True})
    photos.rebuild(model=tiny_model)
    assert (photos.teach("mine").text, photos.teach("mine").rank(3)[0].id) == ("red", 1)


def test_a_new_collection_can_be_searched_by_words_and_downloads_nothing_until_it_must(tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.models.network.hub.fetch", None)
    photos = Collection.create(tmp_path / "new")
    assert (photos.info()["model"], photos.search(text="a red car")) == ("voc20-siglip2", [])


def test_the_commands_take_words(squares, towers, tmp_path):
    where, red = ("-c", squares.folder), holding(towers.dataset, "red")
    answer = json.loads(
        run("search", "--text", "red", *where, "--json", "--html", tmp_path / "a.html").stdout
    )
    assert answer == json.loads(json.dumps(squares.search(text="red").summary()))
    assert "red" in (tmp_path / "a.html").read_text()
    assert "Nothing matches well" not in run("search", "--text", "red", *where).stderr
    assert "Nothing matches well" in run("search", "--text", "a unicorn", *where).stderr
    taught = json.loads(run("teach", "mine", "--text", "red", *where, "--json", "-k", 5).stdout)
    assert (taught["text"], len({hit["id"] for hit in taught["hits"]} & red)) == ("red", 5)


@pytest.mark.parametrize("pool", [False, True])
def test_teaching_starts_from_words_keeps_them_and_can_overrule_them(squares, towers, pool, monkeypatch):
    monkeypatch.setattr("retrieval.feedback.learning.learner.Learner._uses_pool", lambda _: pool)
    red, blue = (holding(towers.dataset, name) for name in ("red", "blue"))
    session = squares.teach("mine", text="red")
    assert ids(session.rank(len(red))) == ids(session.images("predicted")) == red
    assert len(session.suggest(4)) == 4
    session.label({max(set(range(1, 41)) - red): False})
    assert ids(session.rank(len(red))) == red
    session.label({min(red): True})
    resumed = Collection.open(squares.folder).teach("mine", text="red")
    assert [hit.id for hit in resumed.rank(len(red))] == [hit.id for hit in session.rank(len(red))]
    assert ids(resumed.rank(len(red))) == red
    assert share_boxed(towers.dataset, resumed.rank(len(red)), "red") > 0.8
    assert [resumed.undo() for _ in range(4)] == [True, True, True, False]
    assert (resumed.text, resumed.rank()) == (None, [])

    wanted, session = red - blue, squares.teach("red alone", text="red")
    session.label({number: number in wanted for number in range(1, 31)})
    rest = [hit.id for hit in session.rank(40) if hit.id > 30]
    assert set(rest[: len(wanted & set(rest))]) <= wanted


@pytest.mark.parametrize("colour", ["red", "green", "blue"])
def test_teaching_from_examples_alone_ranks_and_boxes_unlabelled_pictures(squares, towers, colour):
    # Random weights carry a colour only to places that labels cover, so 48 other pictures are labelled.
    examples = load_dataset(towers.folder / "fitting")
    squares.add(towers.folder / "fitting" / "images")
    answers = zip(examples.paths, examples.with_classes([colour]).labels[:, 0].tolist(), strict=True)
    (taught := squares.teach("mine")).label({squares.find(path): answer for path, answer in answers})
    wanted, hits = holding(towers.dataset, colour), [hit for hit in taught.rank(88) if hit.id <= 40]
    assert ids(hits[: len(wanted)]) == wanted
    assert share_boxed(towers.dataset, hits[: len(wanted)], colour) > 0.8


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_exported_codes_and_their_codebook_give_the_same_chances(squares, towers, tmp_path, suffix):
    run("export", path := tmp_path / f"codes{suffix}", "--words", "-c", squares.folder)
    file = np.load(path) if suffix == ".npz" else loadmat(path, squeeze_me=True)

    def decoded(name, codes):
        return file[f"codebook_{name}_centroids"][np.arange(codes.shape[-1]), codes].reshape(
            *codes.shape[:-1], -1
        )

    regions = file["codebook_regions_cells"][file["word_cells"]] + decoded("regions", file["word_residuals"])
    regions = regions @ file["codebook_regions_decoder"] + file["codebook_regions_mean"]
    whole, term = (
        decoded("whole", file["word_whole"]) + file["codebook_whole_mean"],
        towers.model.codebook.term("red"),
    )
    logits = (regions @ term.regions).max(1) + whole @ term.whole + term.bias
    expected = [hit.score for hit in sorted(squares.search(text="red", k=40))]
    np.testing.assert_allclose(0.5 + np.tanh(logits / 2) / 2, expected, atol=1e-3)
    with pytest.raises(InputError, match=r"\.npz or \.mat"):
        squares.export(tmp_path / "codes.csv", words=True)
    assert "word_cells" not in np.load(squares.export(tmp_path / "plain.npz")[0])


def test_the_words_task_scores_classes_and_captions_beside_the_whole_image(squares, towers, tmp_path):
    def figures(*options):
        trained = str(towers.model.folder)
        return evaluate(
            configure("evaluate", "task=words", *options, trained=trained, output=str(tmp_path / "out"))
        )

    dataset = towers.dataset
    found = figures(
        "data=coco", f"data.root={towers.folder / 'squares'}", "task.images=all", "task.least_pair=2"
    )
    for name, column in zip(dataset.classes, dataset.labels.T, strict=True):
        scores = [hit.score for hit in sorted(squares.search(text=name, k=40))]
        assert found["regions"]["per_class"][name] == pytest.approx(average_precision_score(column, scores))
    assert found["regions"]["box_accuracy"] > 0.8 > found["whole_image"]["box_accuracy"] == 0
    assert found["regions"]["pairs_map"] > 0.95
    assert (found["images"], found["regions"]["small_map"]) == (40, None)
    assert found["chances"]["f1"] > 0.95
    assert found["chances"]["false_alarms"]["nonsense"] == {
        "images_held": 0,
        "most_images_held": 0,
        "matched": 0,
    }

    # One picture of each colour alone, after one that is skipped.
    alone = {
        name: np.flatnonzero(column & (dataset.labels.sum(1) == 1))[-1]
        for name, column in zip(dataset.classes, dataset.labels.T, strict=True)
    }
    captions = {dataset.paths[0]: ["wrong"]} | {
        dataset.paths[row]: [f"a {name} square"] for name, row in alone.items()
    }
    (tmp_path / "captions.json").write_text(json.dumps(captions), "utf-8-sig")
    found = figures(f"task.captions={tmp_path / 'captions.json'}", "task.skip=1")
    assert (found["texts"], found["regions"]["recall_at_1"], found["whole_image"]["recall_at_5"]) == (4, 1, 1)
