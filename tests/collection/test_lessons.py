import csv
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from retrieval import Collection, FeedbackSearch, InputError
from retrieval.collection.teaching.loaded import AT_HAND
from retrieval.models.encoding import Encoding


@pytest.fixture
def blobs(tmp_path):
    """200 vectors, of which the ids 1 to 40 lie together."""
    vectors = np.random.default_rng(0).normal(size=(200, 8))
    vectors[:40, 0] += 9
    return Collection.from_vectors(tmp_path / "blobs", vectors)


def test_a_lesson_resumes_and_exports_confirmed_apart_from_predicted(tmp_path, blobs):
    lesson = blobs.teach("blob")
    lesson.label({1: True})
    for _ in range(4):
        lesson.label({hit.id: hit.id <= 40 for hit in lesson.suggest(5)})
    resumed = Collection.open(blobs.folder).teach("blob")
    assert (resumed.labels, resumed.rank(40)) == (lesson.labels, lesson.rank(40))
    assert sum(hit.id <= 40 for hit in resumed.rank(40)) >= 36
    resumed.export(tmp_path / "lists")
    confirmed, predicted, shortlist = (
        {
            int(line["id"])
            for line in csv.DictReader(
                (tmp_path / "lists" / f"{kind}.csv").read_text("utf-8-sig").splitlines()
            )
        }
        for kind in ("confirmed", "predicted", "shortlist")
    )
    assert confirmed == {number for number, answer in lesson.labels.items() if answer}
    assert predicted
    assert predicted.isdisjoint(lesson.labels)
    assert shortlist == confirmed | predicted

    assert lesson.estimate() is None
    drawn = lesson.audit(60)
    assert [hit.id for hit in lesson.suggest(3)] == drawn[:3]
    lesson.label({number: number <= 40 for number in drawn})
    assert lesson.estimate().low <= 40 <= lesson.estimate().high
    assert len(lesson.images("shortlist")) == lesson.estimate().cutoff


def test_no_label_is_lost_among_threads_and_copies_of_the_collection(blobs):
    handles = [blobs, Collection.open(blobs.folder)]

    def click(number):
        lesson = handles[number % 2].teach("shared")
        lesson.label({number: number <= 40})
        return len(lesson.rank(3)), len(blobs.search(id=number, k=3))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(click, range(30, 54))) == {(3, 3)}
    assert blobs.teach("shared").labels == {number: number <= 40 for number in range(30, 54)}


def test_labels_follow_their_pictures(photos, album, fill):
    lesson = photos.teach("mine")
    lesson.label({1: True, 2: False})
    (album / "00.jpg").rename(album / "renamed.jpg")
    (album / "01.jpg").unlink()
    photos.add(fill(album, [9]))
    assert (lesson.labels, lesson.rank(1)[0].name, len(lesson.rank())) == ({1: True}, "renamed.jpg", 6)
    photos.add(fill(album, [1]))
    assert lesson.labels == {1: True, 2: False}


def test_a_lesson_goes_on_when_all_its_pictures_have_gone(photos, album):
    photos.teach("mine").label({1: True})
    (album / "00.jpg").unlink()
    photos.add()
    photos.teach("mine").label({2: True})
    assert photos.teach("mine").labels == {2: True}


def test_a_label_that_cannot_be_saved_is_not_kept(blobs, monkeypatch):
    lesson = blobs.teach("blob")
    lesson.label({1: True})
    with pytest.raises(InputError, match="No item has the id 999"):
        lesson.label({2: True, 999: True})
    with monkeypatch.context() as patched:
        patched.setattr(FeedbackSearch, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            lesson.label({3: True})
    assert lesson.labels == {1: True}


def test_any_name_stays_inside_the_collection(blobs):
    names = ["../up", ".hidden", "50% a/b", "=1+1", "夕方 🪁", "a.json"]
    for name in names:
        blobs.teach(name).label({1: True})
    assert blobs.taught_searches() == sorted(names)
    assert {blobs.teach(name).path.parent for name in names} == {blobs.folder / "searches"}
    for name in (" ", "long" * 99):
        with pytest.raises(InputError, match="name"):
            blobs.teach(name)


@pytest.mark.parametrize(("members", "is_sampled"), [(100, False), (3000, True)])
def test_the_quick_count_agrees_with_scoring_everything(tmp_path, members, is_sampled):
    vectors = np.random.default_rng(0).normal(size=(20_000, 8))
    vectors[:members] += 5
    lesson = Collection.from_vectors(tmp_path / "many", vectors).teach("mine")
    lesson.label(dict.fromkeys(range(1, 41), True) | dict.fromkeys(range(5000, 5010), False))
    exact = len(lesson.images("predicted"))
    assert lesson.count_predicted() == (pytest.approx(exact, rel=0.05 * is_sampled), is_sampled)
    assert exact > 0


def test_look_alikes_leave_out_what_was_answered_or_skipped(blobs):
    lesson = blobs.teach("blob")
    first, second, *rest = (hit.id for hit in lesson.resembling("1", 5))
    lesson.skip([first])
    lesson.label({second: False})
    assert [hit.id for hit in lesson.resembling("1", 3)] == rest


def test_a_lesson_outlives_a_rebuild_with_wider_embeddings(photos, monkeypatch):
    photos.teach("mine").label({2: True, 3: False})
    monkeypatch.setattr(
        Encoding,
        "searchable",
        lambda found, _: Encoding.of_vectors(np.pad(found.embeddings, [(0, 0), (0, 8)])),
    )
    photos.rebuild()
    lesson = photos.teach("mine")
    assert (lesson.labels, lesson.rank(1)[0].id) == ({2: True, 3: False}, 2)


def test_an_audit_ends_when_the_images_are_encoded_anew(photos, monkeypatch):
    lesson = photos.teach("mine")
    lesson.label({1: True})
    lesson.label({lesson.audit(3)[0]: False})
    assert Collection.open(photos.folder).teach("mine").estimate().audited == 1
    monkeypatch.setattr(
        Encoding, "searchable", lambda found, _: Encoding.of_vectors(found.embeddings[:, ::-1])
    )
    photos.rebuild()
    for again in (lesson, Collection.open(photos.folder).teach("mine")):
        with again.reading() as search:
            assert (again.estimate(), search.audit_left(), len(again.labels)) == (None, None, 2)
    lesson.label({lesson.audit(3)[0]: False})
    assert lesson.estimate().audited == 1


def test_few_lessons_stay_in_memory_and_none_keeps_earlier_images(blobs):
    def taught(name):
        blobs.teach(name).label({1: True, 90: False})
        with blobs.teach(name).reading() as search:
            return weakref.ref(search), blobs.teach(name).rank(5)

    searches, rankings = zip(*(taught(str(name)) for name in range(2 * AT_HAND)), strict=True)
    gc.collect()
    assert [search() is not None for search in searches] == [False] * AT_HAND + [True] * AT_HAND
    assert blobs.teach("0").rank(5) == rankings[0]
    blobs.add_vectors(np.ones((1, 8)))
    blobs.teach("0").rank(5)
    gc.collect()
    assert not any(search() for search in searches)
