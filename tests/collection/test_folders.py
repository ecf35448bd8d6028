"""Folders that are away, replaced, copied or forgotten, and what a rebuild makes of them."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image
from torch.nn.functional import normalize

from retrieval import Collection, InputError, Model
from retrieval.collection.sync.staging import Staging
from retrieval.models.network.whole_network import Network


def test_a_stray_picture_in_an_unmounted_folder_removes_nothing(tmp_path, photos, album, fill, ids_by_name):
    before, disk = ids_by_name(photos), album.rename(tmp_path / "disk")
    fill(album, [0, 20])
    for _ in range(2):
        assert (photos.add().out_of_reach, ids_by_name(photos)) == (6, before)
    shutil.rmtree(album)
    disk.rename(album)
    assert photos.add().unchanged == 6


def test_pictures_deleted_from_a_folder_that_is_there_are_removed(tmp_path, photos, album, fill):
    album.rename(tmp_path / "old")
    fill(album, range(4))
    assert photos.add().removed == 2
    for path in album.iterdir():
        path.unlink()
    report = photos.add(fill(album, [20]))
    assert (report.removed, report.total) == (4, 1)


def test_a_rebuild_keeps_the_id_of_a_resaved_picture_but_not_of_a_replaced_one(photos, album, scenes):
    content = (album / "00.jpg").read_bytes()
    (album / "00.jpg").write_bytes(content[:2] + b"\xff\xfe\x00\x07hello" + content[2:])
    shutil.copyfile(scenes[7], album / "01.jpg")
    assert photos.rebuild().total == 6
    assert (photos.find(album / "00.jpg"), photos.find(album / "01.jpg")) == (1, 7)


def test_a_rebuild_waits_for_a_linked_disk(tmp_path, photos, album, fill):
    (album / "drive").symlink_to(fill(tmp_path / "drive", [10]))
    photos.add()
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    with pytest.raises(InputError, match="would lose its images"):
        photos.rebuild()
    assert len(photos) == 7
    photos.forget(album / "drive")
    assert photos.rebuild().total == 6


def test_a_rebuilt_copy_keeps_to_its_own_photographs(tmp_path, tmp_path_factory, photos):
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("drive") / "copy")
    copied = Collection.open(copy / "collection")
    assert (copied.rebuild().total, copied.add().total) == (6, 6)
    assert copied.info()["folders"] == [{"path": str(copy / "album"), "found": True}]


def test_a_forgotten_subfolder_stays_out_until_it_is_named(tmp_path, photos, album, fill):
    fill(fill(album / "private", [10]) / "shown", [11])
    photos.add()
    assert photos.forget(album / "private").removed == 2
    fill(album / "private", [12])
    assert [photos.add().total, photos.add(album).total, photos.rebuild().total] == [6, 6, 6]
    assert [photos.add(album / "private" / "shown").total, photos.add().total] == [7, 7]
    (tmp_path / "outer").mkdir()
    moved = album.rename(tmp_path / "outer" / "moved")
    assert [photos.add(moved).total, photos.add(moved.parent).total] == [7, 7]
    assert [photos.add(moved / "private").total, photos.add().total] == [9, 9]


def test_unchanged_folders_cost_no_commit(tmp_path, photos, fill):
    folders = [fill(tmp_path / f"day {number}", [number]) for number in range(10, 16)]
    photos.add(*folders)
    revision = photos.catalogue.revision()
    assert (photos.add().unchanged, photos.catalogue.revision()) == (12, revision)
    (folders[2] / "12.jpg").rename(folders[4] / "12.jpg")
    fill(folders[2], [20])
    report = photos.add()
    assert (report.unchanged, report.total, photos.find(folders[4] / "12.jpg")) == (11, 13, 9)


def test_a_label_follows_a_photograph_whose_old_name_is_refilled(tmp_path, photos, album, fill, scenes):
    archive = fill(tmp_path / "archive", [10])
    photos.add(archive)
    (album / "00.jpg").rename(archive / "kept.jpg")
    shutil.copyfile(scenes[30], album / "00.jpg")
    shutil.copyfile(album / "01.jpg", archive / "copy.jpg")
    os.utime(album / "01.jpg")
    assert (photos.add(archive).moved, photos.find(archive / "kept.jpg"), photos.find(album / "01.jpg")) == (
        1,
        1,
        2,
    )
    assert (photos.add().total, photos.find(album / "00.jpg")) == (9, 9)


def test_a_killed_rebuild_leaves_the_old_collection_and_resumes(
    tmp_path, photos, model, encoded, monkeypatch
):
    other = Model.load(model.folder)
    other.thresholds = np.zeros_like(model.thresholds)
    before, lives, keep = photos.counts(), iter([Staging.keep]), Staging.keep
    monkeypatch.setattr("retrieval.collection.sync.encoding.MOST_CHUNK", 4)
    monkeypatch.setattr(Staging, "keep", lambda *given: next(lives)(*given))
    with pytest.raises(StopIteration):
        photos.rebuild(model=other)
    info = Collection.open(photos.folder, model).info()
    assert (info["classes"], info["problems"], info["unfinished_rebuild"]) == (before, [], True)
    monkeypatch.setattr(Staging, "keep", keep)
    encoded.clear()
    assert (photos.rebuild(model=other).total, len(encoded), photos.info()["unfinished_rebuild"]) == (
        6,
        2,
        False,
    )


def test_new_thresholds_hold_for_what_is_added_after_a_rebuild(photos, album, model, fill):
    other = Model.load(model.folder)
    other.thresholds = np.zeros_like(model.thresholds)
    photos.rebuild(model=other)
    photos.add(fill(album, [20]))
    assert set(photos.counts().values()) == {7}


def test_a_link_that_cannot_be_followed_hides_nothing_else(photos, album, fill):
    (album / "0 loop").symlink_to(album / "0 loop")
    report = photos.add(fill(album, [20]))
    assert (report.total, [problem.path for problem in report.skipped]) == (7, [str(album / "0 loop")])


def test_a_collection_is_private(photos):
    assert photos.folder.stat().st_mode & 0o777 == 0o700


def retag(path):
    content = path.read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x07hello" + content[2:])
    return path


def test_a_near_copy_in_its_place_does_not_take_the_id_of_a_photograph_in_another_folder(
    tmp_path, photos, album, fill
):
    photos.add(other := fill(tmp_path / "other", [10]))
    moved = (album / "00.jpg").rename(other / "moved.jpg")
    Image.open(moved).crop((2, 2, 320, 240)).save(album / "00.jpg")
    assert [photos.add(album).total, photos.add(other).total, photos.find(moved)] == [7, 8, 1]


def test_a_copy_does_not_take_the_id_of_its_retagged_original_in_another_folder(
    tmp_path, photos, album, fill
):
    photos.add(other := fill(tmp_path / "other", [10]))
    shutil.copyfile(album / "00.jpg", other / "copy.jpg")
    retag(album / "00.jpg")
    assert [photos.add(other).total, photos.add(album).total, photos.find(album / "00.jpg")] == [8, 8, 1]


def test_no_compaction_comes_between_a_photograph_leaving_and_arriving(tmp_path, photos, album, fill):
    photos.add(other := fill(tmp_path / "other", [10]), spare := fill(tmp_path / "spare", [11]))
    moved = [retag((album / f"{number:02}.jpg").rename(other / f"{number}.jpg")) for number in range(3)]
    photos.add(album), photos.add(album), photos.forget(spare), photos.rebuild()
    assert list(map(photos.find, moved)) == [1, 2, 3]


def test_a_moved_and_retagged_photograph_is_known_in_another_number_format(photos, album, monkeypatch):
    def rounded(network, pixels, forward=Network.forward):
        outputs = forward(network, pixels)
        return outputs._replace(
            embeddings=normalize(outputs.embeddings + 0.07 * outputs.embeddings.roll(7, 1))
        )

    monkeypatch.setattr(Network, "forward", rounded)
    before, moved = (
        photos.snapshot().encoding.embeddings[0],
        retag((album / "00.jpg").rename(album / "moved.jpg")),
    )
    photos.add()
    assert photos.find(moved) == 1
    assert 0.995 < before @ photos.snapshot().encoding.embeddings[-1] < 0.9995
