"""Folders as photo managers and cameras leave them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from retrieval import Collection


def test_previews_are_passed_over_and_counted(tmp_path, model, fill, run):
    library = tmp_path / "Pictures/Photos Library.photoslibrary"
    fill(library / "originals/A", range(2))
    fill(library / "resources/derivatives/A", range(2, 5))
    fill(tmp_path / "Pictures/#snapshot/Monday", range(2))
    command = "index", tmp_path / "Pictures", "-c", tmp_path / "c", "--model", model.folder
    assert "snapshots: 2 (#snapshot, resources)" in run(*command)
    report = run(*command, "--json")
    assert (report["total"], report["passed_over"][1]) == (2, str(library / "resources"))


def test_previews_that_were_indexed_stay_until_they_are_forgotten(
    photos, album, fill, ids_by_name, monkeypatch, caplog
):
    previews = fill(album / "Previews.lrdata/0", [6, 7])
    with monkeypatch.context() as earlier:
        earlier.setattr("retrieval.data.files.clutter.is_clutter", lambda folder: False)
        photos.add()
    before = ids_by_name(photos)
    fill(previews, [8])
    assert (photos.add().unchanged, ids_by_name(photos)) == (8, before)
    assert "its 2 images stay in the collection" in caplog.text
    assert (photos.rebuild().total, ids_by_name(photos)) == (8, before)
    (previews / "07.jpg").unlink()
    assert photos.add().removed == 1
    assert photos.forget(previews.parent).removed == 1
    assert photos.add().total == 6


def test_a_pair_counts_once_and_keeps_the_file_that_came_first(photos, album, scenes, ids_by_name):
    # The content decides the format, so a JPEG can stand in for a RAW file.
    shutil.copyfile(scenes[6], album / "00.NEF")
    (album / "new").mkdir()
    shutil.copyfile(scenes[7], album / "new/07.NEF")
    assert photos.add().added == 1
    number = ids_by_name(photos)["new/07.NEF"]
    shutil.copyfile(scenes[8], album / "new/07.jpg")
    assert photos.add().unchanged == 7
    (album / "new").rename(album / "sorted")
    assert (photos.add().total, ids_by_name(photos)["sorted/07.NEF"]) == (7, number)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_names_that_the_terminal_lacks_are_escaped(photos, album, encoding):
    (album / "00.jpg").rename(album / "海.jpg")
    (album / "labels.csv").write_text("file,label\n海.jpg,凧\n01.jpg,kite\n", "utf-8")
    photos.add()
    for name, command in {
        "海": ["search", "--id", "2", "-c", photos.folder],
        "凧": ["inspect", album / "labels.csv"],
    }.items():
        done = subprocess.run(
            [sys.executable, "-c", "from retrieval.cli.app import main; main()", *command],
            env=os.environ | {"PYTHONIOENCODING": encoding},
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        assert name.encode("unicode_escape") in done.stdout or name.encode() in done.stdout


@pytest.mark.parametrize("case", ["apple_photos_library", "raw_files", "redirected_output"])
def test_reported_libraries(shared, tmp_path, model, ids_by_name, case):
    expected = json.loads((shared / "reported/expected.json").read_text())[case]
    with Collection.create(tmp_path / "c", model) as photos:
        report = photos.add(shared / "reported" / case)
        assert sorted(ids_by_name(photos)) == sorted(expected["indexed"])
    skipped = {problem.path.rpartition("/")[2]: problem.cause for problem in report.skipped}
    assert skipped == dict.fromkeys(expected.get("reported", ()), "unsupported_format")
