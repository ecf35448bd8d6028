import datetime
import os

import numpy as np
import pytest
from PIL import ExifTags, Image

from retrieval import Collection, InputError
from retrieval.collection.facts import FILE
from retrieval.collection.several import Collections
from retrieval.collection.sync.membership import enter_folders
from retrieval.collection.sync.shares import encode_share
from retrieval.search.ways import SEARCHES

TIMES = {
    "2023/a.jpg": "2023:01:01 00:00:00",
    "2023/summer/b.jpg": "2023:07:31 23:59:59",
    "2023 more/c.jpg": "2023:08:01 00:00:00",
    "2024/d.png": "2024:02:29 12:00:00",
    "2024/unset.jpg": "0000:00:00 00:00:00",
    "plain.jpg": None,
}


def save(scene, path, time):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = Image.Exif()
    if time:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    Image.open(scene).save(path, exif=tags.tobytes())


@pytest.fixture
def dated(tmp_path, model, scenes):
    for scene, (name, time) in zip(scenes, TIMES.items(), strict=False):
        save(scene, tmp_path / "pictures" / name, time)
    with Collection.create(tmp_path / "dated", model) as photos:
        photos.add(tmp_path / "pictures")
        yield photos


def stems(hits):
    return {hit.name.rpartition("/")[2].partition(".")[0] for hit in hits}


def test_folders_and_dates_filter_alone_and_in_every_search(dated, tmp_path):
    for filters, expected in [
        ({"folder": tmp_path / "pictures" / "2023"}, {"a", "b"}),
        ({"folder": ["2023/summer", "2024"]}, {"b", "d", "unset"}),
        ({"folder": tmp_path, "after": "2023"}, {"a", "b", "c", "d"}),
        ({"after": "2023-07", "before": "2023-08"}, {"b"}),
        ({"before": datetime.date(2023, 7, 31)}, {"a"}),
        ({"after": "2024-02-29", "folder": "2024"}, {"d"}),
    ]:
        assert stems(dated.search(**filters)) == stems(dated.browse(**filters)) == expected
        assert dated.count(**filters) == len(expected)
        for by in SEARCHES:
            everything = [hit for hit in dated.search(id=1, by=by) if stems([hit]) <= expected]
            assert [hit.id for hit in dated.search(id=1, by=by, **filters)] == [hit.id for hit in everything]


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"after": "yesterday"}, "written as"),
        ({"before": "2023-02-30"}, "written as"),
        ({"after": "2024", "before": "2023"}, "No day"),
        ({"folder": "202"}, "No indexed image lies in"),
    ],
)
def test_a_wrong_filter_is_explained(dated, filters, words):
    with pytest.raises(InputError, match=words):
        dated.search(**filters)


def test_an_older_collection_gains_dates_unencoded_and_follows_its_files(dated, tmp_path, scenes, encoded):
    (dated.folder / FILE).unlink()
    (pictures := tmp_path / "pictures").rename(tmp_path / "away")
    assert Collection.open(dated.folder).count(after="2023") == 0
    (tmp_path / "away").rename(pictures)
    dated.add()
    assert (Collection.open(dated.folder).count(after="2023"), encoded) == (4, [])
    (pictures / "2023" / "a.jpg").rename(pictures / "2024" / "a.jpg")
    save(scenes[5], pictures / "plain.jpg", "2025:01:01 00:00:00")
    dated.add()
    assert stems(dated.search(after="2025")) == {"plain"}
    assert stems(dated.search(folder="2024", before="2024")) == {"a"}


@pytest.mark.parametrize("way", ["index", "rebuild", "ranks"])
def test_no_decoded_file_is_opened_again_for_its_date(dated, model, tmp_path, monkeypatch, way):
    monkeypatch.delattr("retrieval.collection.facts._time_within")
    (dated.folder / FILE).unlink()
    photos = dated if way == "rebuild" else Collection.create(tmp_path / "new", model)
    if way == "ranks":
        scopes = enter_folders(photos.catalogue, [tmp_path / "pictures"])
        assert sum(encode_share(photos.catalogue, scopes, lambda: model, rank, 2) for rank in (0, 1)) == 6
    (photos.rebuild if way == "rebuild" else photos.add)(tmp_path / "pictures")
    assert stems(Collection.open(photos.folder).search(after="2023-07")) == {"b", "c", "d"}


def test_each_of_several_collections_applies_the_filters(dated, photos):
    both = Collections([photos.folder, dated.folder])
    assert stems(both.search(photos.get(1).path, folder="2023")) == {"a", "b"}


def test_teaching_keeps_to_the_filters_and_learns_from_every_label(dated):
    lesson = dated.teach("mine")
    part = lesson.within(folder="2023")
    assert stems(part.suggest(5)) == {"a", "b"}
    lesson.label({dated.find("plain.jpg"): True})
    assert stems(part.suggest(5)) == {"a", "b"}
    assert part.rank() == [hit for hit in lesson.rank() if stems([hit]) <= {"a", "b"}]
    part.label({dated.find("2023/a.jpg"): True})
    assert (stems(part.images("confirmed")), len(lesson.labels)) == ({"a"}, 2)
    assert part.count_predicted() == (len(part.images("predicted")), False)
    assert lesson.within(after="2030").rank() == lesson.within(after="2030").suggest() == []
    with pytest.raises(InputError, match="whole collection"):
        part.audit()


@pytest.mark.parametrize("share", [0.5, 0.01])
def test_a_pooled_search_ranks_among_some_items_as_an_exact_one(share):
    from retrieval import FeedbackSearch

    random = np.random.default_rng(0)
    vectors, among = random.normal(size=(20_000, 16)), random.random(20_000) < share
    vectors[:500] += 2
    search = FeedbackSearch(vectors, pool=True)
    search.label(dict.fromkeys(range(10), True) | dict.fromkeys(range(600, 610), False))
    expected = (ranking := search.rank())[among[ranking]]
    assert len(set(search.rank(40, among=among)) & set(expected[:40])) >= 38
    assert search.rank(among=among).tolist() == expected.tolist()
    assert among[search.suggest(8, among)].tolist() == [True] * 8


def test_min_score_reaches_below_the_threshold(forty):
    label = forty.classes[0]
    found, deeper = (forty.search(classes=label, k=40, min_score=least) for least in (None, 0))
    assert deeper[: len(found)] == found
    assert len(found) < len(deeper) == 40
    assert {(hit.label, hit.box) for hit in deeper[len(found) :]} == {(label, None)}
    truth = forty.model.encode([hit.path for hit in deeper]).probabilities[:, 0]
    assert np.corrcoef(truth, [hit.score for hit in deeper])[0, 1] > 0.8
    assert forty.search(classes=label, k=40, min_score=deeper[30].score - 1e-6)[:31] == deeper[:31]


def test_the_command_prints_bare_paths(dated, tmp_path, run):
    expected = [hit.path for hit in dated.search(folder="2023")]
    assert run("search", "-c", dated.folder, "--in", "2023", "--paths").splitlines() == expected
    os.rename(expected[0], broken := expected[0].replace("a.jpg", "two\nlines.jpg"))  # noqa: PTH104
    dated.add()
    assert run("search", "-c", dated.folder, "--before", "2023-08", "-0") == f"{broken}\0{expected[1]}\0"
    with pytest.raises(InputError, match="--null"):
        run("search", "-c", dated.folder, "--in", "2023", "--paths")
    assert (
        run("teach", "x", "-c", dated.folder, "--yes", 1, "--in", "2023/summer", "--paths")
        == f"{expected[1]}\n"
    )


def test_dates_read_after_a_renumbering_stay_with_their_pictures(dated, tmp_path):
    (dated.folder / FILE).unlink()
    dated.catalogue.delete("contents", "1")  # as an older release left it
    first, second = (tmp_path / "pictures" / name for name in ("2023/a.jpg", "plain.jpg"))
    spare = first.rename(tmp_path / "spare")
    second.rename(first), spare.rename(second)
    assert Collection.open(dated.folder).count(before="2023-02") == 0
    dated.add()
    assert [(hit.id, hit.name) for hit in dated.search(before="2023-02")] == [(2, "plain.jpg")]


def test_dates_follow_sidecars_and_names_without_encoding(dated, tmp_path, encoded):
    def of(year):
        dated.add()
        return stems(dated.search(after=str(year), before=str(year + 1)))

    sidecar = tmp_path / "pictures" / "2024" / "d.png.xmp"
    for year in (1990, 1991):
        sidecar.write_text(f"<exif:DateTimeOriginal>{year}-05-01</exif:DateTimeOriginal>")
        assert of(year) == {"d"}
    sidecar.unlink()
    assert of(2024) == {"d"}
    (tmp_path / "pictures" / "plain.jpg").rename(tmp_path / "pictures" / "IMG-20190714-WA0031.jpg")
    assert (of(2019), encoded) == ({"IMG-20190714-WA0031"}, [])
