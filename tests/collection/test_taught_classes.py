"""A taught search as a class, and any class as a dataset."""

import csv
import json
import os
import shutil
import unicodedata
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from retrieval import Collection, InputError, load_dataset
from retrieval.collection.several import Collections


@pytest.fixture
def taught(forty, tmp_path):
    """A copy of `forty` with the search "mine", which has answers for the first 16 images."""
    photos = Collection.open(shutil.copytree(forty.folder, tmp_path / "copy"))
    wanted = {hit.id for hit in photos.search(id=1, by="appearance", k=15)}
    photos.teach("mine").label({number: number in wanted for number in range(1, 17)})
    return photos


def ids(hits):
    return [hit.id for hit in hits]


def confirmed_in(hits):
    return {image.id for image in hits.labelled().images if any(x.confirmed for x in image.labels)}


def test_it_is_a_class_in_searches_and_filters(taught):
    lesson = taught.teach("mine")
    members, hits = lesson.ids("shortlist"), taught.search(classes="Mine", k=40)
    assert set(ids(hits)) == set(members) > confirmed_in(hits) == set(lesson.ids("confirmed"))
    assert ids(hits)[len(confirmed_in(hits)) :] == lesson.ids("predicted")
    assert {hit.label for hit in hits} == {"mine"}
    assert set(ids(taught.search(id=2, k=40, without="mine"))) == set(range(1, 41)) - set(members)
    assert len(taught.search(classes="mine", k=40, min_score=0)) == 40 - len(lesson.ids("rejected"))
    lesson.label({members[-1]: False})
    assert members[-1] not in ids(taught.browse("mine"))


def test_only_the_users_own_answers_are_marked_confirmed(taught, model, tmp_path, fill):
    confirmed = set(taught.teach("mine").ids("confirmed"))
    label = next(found.label for photo in taught.get_many(confirmed) for found in photo.objects)
    hits = taught.search(classes=["mine", label], k=40)
    assert confirmed_in(hits) == confirmed & set(ids(hits)) != set()
    other = Collection.create(tmp_path / "other", model)
    other.add(fill(tmp_path / "later", range(16, 40)))  # Its ids are those of other pictures.
    both = Collections([other.folder, taught.folder]).search(classes="mine", k=99, min_score=0)
    marked = {image.path for image in both.labelled().images if image.labels[0].confirmed}
    assert marked == {photo.path for photo in taught.get_many(confirmed)}


def test_a_trained_class_keeps_its_name(taught):
    label, before = taught.classes[0], taught.browse(taught.classes[0])
    taught.teach(label).label({40: True})
    assert taught.browse(label) == before
    assert taught.browse(f"taught:{label}")[0].id == 40
    taught.teach("empty").label({1: False})
    for name, words in (
        ("empty", "no relevant image"),
        ("taught:none", "no taught search"),
        ("minee", "mean mine"),
    ):
        with pytest.raises(InputError, match=words):
            taught.browse(name)


def test_it_serves_another_collection_with_the_same_model(taught, model, tmp_path, fill, run):
    other = Collection.create(tmp_path / "other", model)
    other.add(fill(tmp_path / "later", range(16, 40)))
    hits = other.search(classes=taught.teach("mine"), k=40)
    assert [hit.name for hit in hits] == [hit.name for hit in taught.teach("mine").images("predicted")]
    assert not confirmed_in(hits)
    assert len(Collections([other.folder, taught.folder]).search(classes="mine", k=99)) == len(
        hits
    ) + taught.count("mine")
    printed = run("search", "-c", other.folder, "--class", "mine", "--taught-in", taught.folder, "--json")
    assert [hit["id"] for hit in printed["hits"]] == ids(hits)
    with pytest.raises(InputError, match="model"):
        Collection.from_vectors(tmp_path / "vectors", np.eye(3)).search(classes=taught.teach("mine"))
    with pytest.raises(InputError, match="give -c once"):
        run("teach", "mine", "-c", other.folder, "-c", taught.folder)


@pytest.mark.parametrize("name", ["set.json", "set.yaml", "set.csv"])
def test_a_dataset_is_read_back_with_its_labels_and_boxes(taught, tmp_path, run, name):
    label, path = taught.classes[0], tmp_path / "out" / name
    for _ in range(2):  # The second replaces the first.
        run("export", path, "-c", taught.folder, "--class", "mine", "--class", label, "--labels")
    dataset = load_dataset(path)
    by_content = {Path(hit.path).read_bytes(): hit.id for hit in taught.browse()}
    numbers = np.array([by_content[Path(file).read_bytes()] for file in dataset.paths])
    assert (dataset.skipped, sorted(dataset.classes)) == ([], sorted(["mine", label]))
    for held, column in zip(dataset.classes, dataset.labels.T, strict=True):
        assert set(numbers[column]) == set(ids(taught.browse(held)))
    assert not dataset.labels.any(1).all()
    for hit in taught.browse(label) if dataset.boxes else ():
        boxes = dataset.boxes.of(numbers.tolist().index(hit.id))
        located = np.array([x.box for x in taught.locate([hit], label)[0]])
        assert boxes.corners[boxes.label == dataset.classes.index(label)] == pytest.approx(located, abs=0.2)


def test_confirmed_and_predicted_are_told_apart(taught, tmp_path):
    lesson = taught.teach("mine")
    content = json.loads(taught.export_dataset(tmp_path / "set.json", "mine")[0].read_text())
    number = {image["id"]: taught.find(image["original"]) for image in content["images"]}
    for status in ("confirmed", "predicted"):
        marked = {number[x["image_id"]] for x in content["annotations"] if x["status"] == status}
        assert marked == set(lesson.ids(status))
    (table,) = taught.export_dataset(tmp_path / "own.csv", "mine", confirmed_only=True)
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert {int(row["id"]): row["status"] == "confirmed" for row in rows} == lesson.labels
    lesson.export(tmp_path / "lists")
    confirmed = load_dataset(tmp_path / "lists" / "confirmed.csv")
    assert (confirmed.classes, len(confirmed)) == (["mine"], len(lesson.ids("confirmed")))


def test_an_export_replaces_nothing_of_the_users(taught, tmp_path):
    (tmp_path / "own.json").write_text("{}")
    folder = taught.export_dataset(tmp_path / "set.yaml", "mine")[1]
    (edited := next(folder.rglob("*.txt"))).write_text("0 .5 .5 .1 .1")
    os.utime(edited, (2**32, 2**32))
    for name, words in (("own.json", "--overwrite"), ("set.yaml", "--overwrite"), ("set.xml", "must end")):
        with pytest.raises(InputError, match=words):
            taught.export_dataset(tmp_path / name, "mine")
    assert edited.read_text() == "0 .5 .5 .1 .1"


@pytest.mark.parametrize("table", ["the user's", "exported", "of a YOLO export"])
def test_a_yolo_export_deletes_no_file_that_is_older_than_a_table_beside_it(taught, tmp_path, fill, table):
    if table == "of a YOLO export":
        taught.export_dataset(tmp_path / "set.yaml", "mine")
    os.utime(own := fill(tmp_path / "set", [0]) / "00.jpg", (0, 0))
    if table == "the user's":
        (tmp_path / "set" / "labels.csv").write_text("name,label\n00.jpg,dog\n")
    elif table == "exported":
        taught.export_dataset(tmp_path / "set" / "labels.csv", "mine")
    with nullcontext() if table == "of a YOLO export" else pytest.raises(InputError, match="other files"):
        taught.export_dataset(tmp_path / "set.yaml", "mine", overwrite=True)
    assert own.exists()


def test_hits_become_a_dataset_pictures_and_a_frame(taught, tmp_path, run):
    taught.teach("<b>").label({1: True})
    hits = taught.search(classes="<b>", k=3, min_score=0)
    shown = hits[:2]._repr_html_()
    assert (shown.count("<img"), "<b>" in shown, "&lt;b&gt;" in shown) == (2, False, True)
    run(
        "search", "-c", taught.folder, "--id", 1, "-k", 5, "--export", tmp_path / "hits.json", "--no-pictures"
    )
    assert load_dataset(tmp_path / "hits.json").paths == [hit.path for hit in taught.search(id=1, k=5)]
    pytest.importorskip("pandas", reason="pandas is not installed")
    assert hits.to_pandas()[["id", "status"]].to_numpy().tolist()[:2] == [
        [1, "confirmed"],
        [hits[1].id, "predicted"],
    ]


def test_names_that_look_the_same_are_one_search(taught):
    for name in (
        "夕方\u3000海",
        "no\u00a0break",
        "👨\u200d👩\u200d👧",
        unicodedata.normalize("NFD", "crème"),
    ):
        taught.teach(name).label({1: True})
    assert taught.teach("crème").labels == taught.teach("no break").labels == {1: True}
    assert len(taught.taught_searches()) == 5


def test_a_search_of_format_2_under_a_decomposed_name_opens(taught):
    content = json.loads(taught.teach("mine").path.read_text()) | {"version": 2}
    del content["checksum"]
    content["checksum"] = zlib.crc32(json.dumps(content).encode())
    (taught.folder / "searches" / "cre%CC%80me.json").write_text(json.dumps(content))
    assert taught.teach("crème").labels == taught.teach("mine").labels


def test_under_a_filter_the_counts_cut_offs_and_files_are_parts_of_the_whole(taught, tmp_path, run):
    lesson, label = taught.teach("mine"), taught.classes[0]
    wanted = set(ids(taught.search(id=1, by="appearance", k=15)))
    lesson.label({number: number in wanted for number in lesson.audit(8)})
    part, held = lesson.within(classes=label), set(ids(taught.browse(label)))
    shown = run("teach", "mine", "-c", taught.folder, "--class", label, "--export", tmp_path, "--json")
    for kind, count in shown["exported"].items():
        assert part.ids(kind) == [number for number in lesson.ids(kind) if number in held]
        assert len((tmp_path / f"{kind}.csv").read_text("utf-8").splitlines()) == 1 + count
    counts = {"likely": shown["estimate"]["likely_cutoff"], "shortlist": shown["estimate"]["cutoff"]}
    counts |= {"predicted": part.count_predicted()[0]} | {x: shown[x] for x in ("confirmed", "rejected")}
    assert counts == shown["exported"]
    assert 0 < counts["shortlist"] < lesson.estimate().cutoff


def test_an_estimate_stays_until_the_next_audit_is_better(taught):
    lesson = taught.teach("mine")
    lesson.label(dict.fromkeys(lesson.audit(6), False))
    first, drawn = lesson.estimate(), lesson.audit(12)
    assert lesson.estimate() == first
    assert first.found <= first.likely_cutoff <= first.cutoff
    lesson.label(dict.fromkeys(drawn[:3], False))
    with lesson.changing() as search:
        search.stop_audit()
        assert (search.audit_left(), search.estimate().audited) == ([], 6)
    lesson.label(dict.fromkeys(drawn[3:7], False))
    assert lesson.estimate().audited == 7
    assert len(lesson.ids("likely")) == lesson.estimate().likely_cutoff
