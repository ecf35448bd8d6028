"""Folders that are away, replaced, copied or forgotten, and what a rebuild makes of them."""

import shutil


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
