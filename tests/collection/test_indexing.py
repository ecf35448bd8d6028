import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from retrieval import Collection, InputError, Model
from retrieval.collection.sync import scanning
from retrieval.data.files.finding import list_pictures
from retrieval.data.images import content_digest


def counts(report):
    return {name: value for name, value in vars(report).items() if value}


@pytest.mark.parametrize("count", [0, 1, 5])
def test_small_collections_answer_everything(tmp_path, model, fill, scenes, count):
    photos = Collection.create(tmp_path / "collection", model)
    assert photos.add(fill(tmp_path / "album", range(count))).total == len(photos) == count
    for by in ("default", "semantic", "appearance"):
        assert len(photos.search(scenes[30], by=by)) == count
    for by in ("category", "labels", "clusters"):
        assert all(len(hits) <= count for hits in photos.search(scenes[0], by=by).groups().values())
    assert len(photos.search(classes="ball")) == photos.counts()["ball"]
    for suffix in ("npz", "parquet", "csv", "mat"):
        assert photos.export(tmp_path / f"codes.{suffix}")[0].stat().st_size
    assert photos.info()["problems"] == []
    if count:
        photos.teach("any").label({1: True})
        assert len(photos.teach("any").rank()) == count


def test_only_new_content_is_encoded(photos, album, fill, scenes, encoded, ids_by_name):
    before = ids_by_name(photos)
    assert counts(photos.add(album)) == {"unchanged": 6, "total": 6}
    fill(album, [6])
    shutil.copyfile(scenes[7], album / "00.jpg")
    (album / "01.jpg").unlink()
    (album / "deep").mkdir()
    (album / "02.jpg").rename(album / "deep" / "renamed.jpg")
    os.utime(album / "03.jpg", (1, 1))
    shutil.copyfile(album / "04.jpg", album / "copy.jpg")

    report = photos.add(album)

    assert counts(report) == {"added": 3, "changed": 1, "moved": 1, "unchanged": 3, "removed": 1, "total": 7}
    assert sorted(Path(path).name for path in encoded) == ["00.jpg", "06.jpg"]
    after = ids_by_name(photos)
    assert after["deep/renamed.jpg"] == before["02.jpg"]
    assert min(after["00.jpg"], after["06.jpg"], after["copy.jpg"]) > max(before.values())
    assert [hit.name for hit in photos.search(album / "copy.jpg", 2)] == ["04.jpg", "copy.jpg"]


def test_an_edit_that_restores_size_and_time_is_noticed(tmp_path, model):
    path = tmp_path / "album" / "flat.bmp"
    path.parent.mkdir()
    Image.new("RGB", (20, 20), "red").save(path)
    photos, status = Collection.create(tmp_path / "collection", model), path.stat()
    photos.add(path.parent)
    Image.new("RGB", (20, 20), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert photos.add().changed == 1


def test_ids_follow_pictures_that_swap_names(photos, album, encoded, ids_by_name):
    before = ids_by_name(photos)
    for old, new in (("00", "spare"), ("01", "00"), ("spare", "01")):
        (album / f"{old}.jpg").rename(album / f"{new}.jpg")
    assert counts(photos.add()) == {"moved": 2, "unchanged": 4, "total": 6}
    assert ids_by_name(photos) == before | {"00.jpg": before["01.jpg"], "01.jpg": before["00.jpg"]}
    assert not encoded


def test_a_picture_keeps_its_id_when_its_tags_are_edited(photos, album, ids_by_name):
    before, content = ids_by_name(photos), (album / "00.jpg").read_bytes()
    (album / "00.jpg").write_bytes(content[:2] + b"\xff\xfe\x00\x07hello" + content[2:])
    assert counts(photos.add()) == {"added": 1, "changed": 1, "unchanged": 5, "total": 6}
    assert ids_by_name(photos) == before


def test_a_picture_keeps_its_id_when_a_tag_turns_it(photos, album, ids_by_name):
    before, content, tags = ids_by_name(photos), (album / "00.jpg").read_bytes(), Image.Exif()
    tags[0x0112] = 6
    segment = b"\xff\xe1" + (len(tags.tobytes()) + 2).to_bytes(2) + tags.tobytes()
    (album / "00.jpg").write_bytes(content[:2] + segment + content[2:])
    photos.add()
    assert (ids_by_name(photos), photos.catalogue.images_by_id([1])[0].height) == (before, 320)


@pytest.mark.parametrize(("name", "second", "kept"), [("00", 0, True), ("00", 1, False), ("next", 0, False)])
def test_a_frame_from_a_tripod_is_told_by_its_name_or_time(photos, album, scenes, name, second, kept):
    def shoot(name, second, quality):
        (tags := Image.Exif()).get_ifd(0x8769)[0x9003] = f"2020:01:01 10:00:0{second}"
        Image.open(scenes[0]).save(album / f"{name}.jpg", quality=quality, exif=tags.tobytes())
        photos.add()
        return photos.find(album / f"{name}.jpg")

    assert shoot("00", 0, 99) == 1
    (album / "00.jpg").unlink()
    assert (shoot(name, second, 100) == 1) == kept


def test_a_missing_decoder_loses_no_image(photos, album, monkeypatch):
    Image.new("RGB", (64, 48), "teal").save(path := album / "a.webp")
    assert photos.add().total == 7
    monkeypatch.setattr("retrieval.data.images.formats._has", lambda _: False)
    os.utime(path)
    report = photos.add()
    assert (report.total, [problem.cause for problem in report.skipped]) == (7, ["no_decoder"])
    with pytest.raises(InputError, match=r"cannot be loaded|would lose"):
        photos.rebuild()
    assert len(photos) == 7


def test_an_export_is_passed_over_unless_it_is_named(photos, album, fill):
    (fill(album / "set" / "images", [7, 8]).parent / ".retrieval-export.json").write_text("{}")
    report = photos.add()
    assert (report.total, report.passed_over) == (6, [str(album / "set")])
    assert len(list_pictures(album)) == photos.add(album / "set").total == 8


def test_ids_return_with_their_pictures_and_never_go_to_others(photos, album, fill, ids_by_name):
    before = ids_by_name(photos)
    for number in range(2, 6):
        (album / f"{number:02}.jpg").unlink()
    assert photos.add().removed == 4
    assert len(photos.snapshot().encoding) == 2
    assert len(list(photos.folder.glob("arrays-*"))) == 1
    photos.add(fill(album, [5, 9]))
    assert ids_by_name(photos) == {name: before[name] for name in ("00.jpg", "01.jpg", "05.jpg")} | {
        "09.jpg": 7
    }


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_gives_what_indexing_afresh_would(photos, album, model, scenes, seed):
    rng, fresh = np.random.default_rng(seed), model.encode(scenes[:12])
    known = dict(zip(map(content_digest, scenes), fresh.embeddings, strict=False))
    for _ in range(8):
        for _ in range(3):
            files, target = (
                sorted(album.rglob("*.jpg")),
                album / rng.choice([".", "a"]) / f"{rng.integers(5):02}.jpg",
            )
            target.parent.mkdir(exist_ok=True)
            source, action = files[rng.integers(len(files))], rng.integers(4)
            if action == 0:
                source.replace(target)
            elif action == 1 and len(files) > 1:
                source.unlink()
            else:
                shutil.copyfile(scenes[rng.integers(12)], target)
        before, report, snapshot = len(photos), photos.add(), photos.snapshot()
        held = photos.get_many(snapshot.ids[snapshot.live])
        assert {p.path: p.digest for p in held} == {str(p): content_digest(p) for p in album.rglob("*.jpg")}
        np.testing.assert_allclose(
            snapshot.encoding.embeddings[snapshot.live], [known[p.digest] for p in held], atol=1e-3
        )
        assert report.added + report.moved + report.unchanged == report.total
        assert before + report.added - report.changed - report.removed == report.total
    assert photos.info()["problems"] == []


@pytest.mark.parametrize(
    "move", [shutil.move, lambda old, new: (shutil.copytree(old, new), shutil.rmtree(old))]
)
def test_moved_photographs_are_followed(tmp_path, photos, album, encoded, ids_by_name, move):
    before = ids_by_name(photos)
    move(album, tmp_path / "elsewhere")
    assert len(photos.search(id=1)) == 6
    assert counts(photos.add(tmp_path / "elsewhere")) == {"moved": 6, "total": 6}
    assert (ids_by_name(photos), encoded) == (before, [])
    assert photos.info()["folders"] == [{"path": str(tmp_path / "elsewhere"), "found": True}]


def test_the_collection_outlives_its_place_and_its_training_run(tmp_path, model, album, scenes):
    shutil.copytree(model.folder, tmp_path / "run")
    Collection.create(tmp_path / "first", tmp_path / "run").add(album)
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "far").mkdir()
    (tmp_path / "first").rename(tmp_path / "far" / "second")
    hits = Collection.open(tmp_path / "far" / "second").search(scenes[30])
    assert sorted(Path(hit.path) for hit in hits) == sorted(album.iterdir())


def test_a_copy_of_both_uses_its_own_photographs(tmp_path, tmp_path_factory, photos):
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("drive") / "copy")
    copied = Collection.open(copy / "collection")
    assert copied.get(1).path == str(copy / "album" / "00.jpg")
    assert counts(copied.add(copy / "album")) == {"unchanged": 6, "total": 6}


def test_nested_and_linked_folders_are_indexed_once(tmp_path, model, fill, encoded, ids_by_name):
    outer = fill(tmp_path / "outer", [0])
    inner, beside = fill(outer / "année", [1, 2]), fill(outer / "année 2", [3])
    (tmp_path / "link").symlink_to(outer)
    photos = Collection.create(tmp_path / "collection", model)
    totals = [photos.add(folder).total for folder in (inner, outer, inner, beside, tmp_path / "link")]
    assert totals == [2, 4, 4, 4, 4]
    assert (ids_by_name(photos)["année/01.jpg"], len(encoded)) == (1, 4)
    assert counts(photos.forget(inner)) == {"removed": 2, "total": 2}


def test_a_missing_or_empty_folder_keeps_its_images(tmp_path, photos, album, fill):
    album.rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match="does not exist"):
        photos.add(album)
    with pytest.raises(InputError, match="would lose its images"):
        photos.rebuild()
    assert counts(photos.add()) == {"out_of_reach": 6, "total": 6}
    album.mkdir()
    assert counts(photos.add(album)) == {"out_of_reach": 6, "total": 6}
    (album / "placeholder.jpg").touch()
    assert photos.add(album).total == 6
    assert photos.add(fill(tmp_path / "other", [20])).total == 7
    assert counts(photos.forget(album)) == {"removed": 6, "total": 1}


def test_images_behind_a_broken_link_are_kept(tmp_path, photos, album, fill):
    (album / "drive").symlink_to(fill(tmp_path / "drive", [10, 11]))
    assert photos.add().total == 8
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    assert counts(photos.add()) == {"unchanged": 6, "out_of_reach": 2, "total": 8}


def test_images_under_an_unmounted_subfolder_are_kept(photos, album, fill, monkeypatch):
    mount = fill(album / "mount", [10, 11])
    with monkeypatch.context() as mounted:
        mounted.setattr(scanning, "disk_holding", lambda folder: Path(folder) == mount)
        photos.add()
        (mount / "10.jpg").unlink()
        assert photos.add().removed == 1
    (mount / "11.jpg").unlink()
    assert counts(photos.add()) == {"unchanged": 6, "out_of_reach": 1, "total": 7}


def test_the_photographs_are_never_written_to(tmp_path, model, album):
    def state():
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in (album, *album.rglob("*"))
        }

    before = state()
    with pytest.raises(InputError, match="holds other files"):
        Collection.create(album, model)
    photos = Collection.create(tmp_path / "collection", model)
    photos.add(album)
    photos.rebuild()
    photos.forget(album)
    assert state() == before


def test_a_collection_among_its_photographs_does_not_index_itself(model, album, fill):
    photos = Collection.create(album / "collection", model)
    fill(photos.folder / "thumbnails", [9])
    assert photos.add(album).total == 6


def test_bad_files_are_listed_until_they_are_mended(photos, album, scenes, encoded):
    (album / "00.jpg").write_bytes(Path(scenes[0]).read_bytes()[:2000])
    (album / "text.png").write_text("words")
    for removed in (1, 0):
        encoded.clear()
        report = photos.add()
        assert [(Path(p.path).name, p.cause) for p in report.skipped] == [
            ("00.jpg", "truncated"),
            ("text.png", "not_an_image"),
        ]
        assert (report.removed, report.total) == (removed, 5)
    assert not encoded
    assert photos.info()["skipped"] == report.summary()["skipped"]
    shutil.copyfile(scenes[0], album / "00.jpg")
    (album / "text.png").unlink()
    assert (photos.add().total, photos.info()["skipped"], photos.find(album / "00.jpg")) == (6, [], 1)


def test_another_model_is_refused_until_a_rebuild(tmp_path, photos, model, ids_by_name, scenes):
    other = Model.load(model.folder)
    next(other.network.head.semantic.parameters()).neg_()
    other.save(tmp_path / "other")
    before = ids_by_name(photos)
    photos.teach("mine").label({2: True})
    for given in (other, tmp_path / "other"):
        with pytest.raises(InputError, match=f"built with model default .{model.fingerprint[:6]}.*--rebuild"):
            Collection.open(photos.folder, given)

    assert photos.rebuild(model=tmp_path / "other").added == 6

    assert (ids_by_name(photos), photos.teach("mine").labels) == (before, {2: True})
    np.testing.assert_array_equal(
        photos.snapshot().encoding.semantic_codes, other.encode(scenes[:6]).semantic_codes
    )
    assert Collection.open(photos.folder, other).model is other
    assert photos.model.fingerprint == other.fingerprint
    assert len(list(photos.folder.glob("model-*"))) == 1


def test_own_vectors(tmp_path, album):
    vectors = np.random.default_rng(0).normal(size=(6, 10)) * np.arange(1, 7)[:, None]
    names = [f"{number:02}.jpg" for number in range(6)]
    photos = Collection.from_vectors(tmp_path / "collection", vectors, names, album)
    cosines = vectors @ vectors[2] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[2])
    for hits in (photos.search(vector=vectors[2]), photos.search(album / "02.jpg"), photos.search("02.jpg")):
        assert [hit.path for hit in hits] == [str(album / names[row]) for row in np.argsort(-cosines)]
        np.testing.assert_allclose([hit.score for hit in hits], np.sort(cosines)[::-1], atol=1e-5)
    assert photos.search(id=3, by="semantic")[0].distance == 0
    report = photos.add_vectors([vectors[0], -vectors[1], vectors[2]], ["00.jpg", "01.jpg", "new.jpg"], album)
    assert counts(report) == {"added": 2, "changed": 1, "unchanged": 1, "total": 7}
    assert photos.search(vector=-vectors[1])[0].id == 2
    assert photos.info()["problems"] == []
    with pytest.raises(InputError, match="have 3 dimensions"):
        photos.add_vectors(np.ones((1, 3)))
    with pytest.raises(InputError, match="made from vectors"):
        photos.add(album)


@pytest.mark.parametrize(
    ("vectors", "names", "message"),
    [
        ([[1, 0], [np.nan, 1]], None, "row 1"),
        ([[0, 0]], None, "all zeros"),
        ([1, 2], None, r"\(n, d\)"),
        ([[1], [2]], ["a"], "2 vectors but 1 names"),
        ([[1], [2]], ["a", "a"], "more than one"),
    ],
)
def test_bad_vectors_make_no_collection(tmp_path, vectors, names, message):
    with pytest.raises(InputError, match=message):
        Collection.from_vectors(tmp_path / "collection", vectors, names)
    assert not (tmp_path / "collection").exists()


def test_indexing_above_an_unmounted_folder_keeps_its_images(tmp_path, model, fill):
    drive = fill(tmp_path / "media" / "drive", [0, 1])
    photos = Collection.create(tmp_path / "collection", model)
    photos.add(drive)
    drive.rename(tmp_path / "unplugged")
    drive.mkdir()
    assert counts(photos.add(fill(drive.parent, [2]))) == {"added": 1, "out_of_reach": 2, "total": 3}
