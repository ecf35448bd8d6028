import csv
import json
import os
import shutil
import struct
import sys
import zlib
from pathlib import Path

import lxml.html
import numpy as np
import pytest

from retrieval import Collection, InputError


def test_index_search_export_and_info(tmp_path, run, model, album, scenes):
    where = "--collection", tmp_path / "collection"
    (album / "empty.jpg").touch()
    report = run("index", album, *where, "--model", model.folder, "--json")
    assert [report[key] for key in ("added", "unchanged", "removed", "total")] == [6, 0, 0, 6]
    assert [(entry["path"], entry["cause"]) for entry in report["skipped"]] == [
        (str(album / "empty.jpg"), "empty")
    ]
    assert run("index", *where).startswith("6 unchanged. Images in the collection: 6.\nSkipped: 1")
    hits = run("search", scenes[2], *where, "-k", 3, "--json")["hits"]
    assert (len(hits), hits[0]["path"]) == (3, str(album / "02.jpg"))
    assert hits[0].keys() >= {"path", "score", "class", "box"}
    assert str(album / "02.jpg") in run(
        "search", scenes[30], *where, "--box", "0,0,200,200", "--by", "appearance"
    )
    run("export", tmp_path / "a.npz", tmp_path / "a.csv", *where)
    assert len(np.load(tmp_path / "a.npz")["codes"]) == run("info", *where, "--json")["total"] == 6
    assert "empty.jpg: the file is empty" in run("info", *where)
    assert run("index", album, *where, "--forget", "--json")["total"] == 0


def test_a_wrong_folder_makes_no_collection(tmp_path, run, model):
    with pytest.raises(InputError, match="does not exist"):
        run("index", tmp_path / "absent", "--collection", tmp_path / "collection", "--model", model.folder)
    with pytest.raises(InputError, match="is not a collection"):
        run("search", "--class", "ball", "--collection", tmp_path / "collection")
    assert not list(tmp_path.iterdir())


def test_indexing_a_file_of_vectors(tmp_path, run, album):
    names = sorted(path.name for path in album.iterdir())
    np.savez(tmp_path / "own.npz", features=np.eye(6) + 1, names=names)
    index = "index", album, "--vectors", tmp_path / "own.npz", "-c", tmp_path / "collection", "--json"
    assert (run(*index)["added"], run(*index)["unchanged"]) == (6, 6)
    hits = run("search", album / "04.jpg", "-c", tmp_path / "collection", "--json")["hits"]
    assert hits[0]["path"] == str(album / "04.jpg")
    np.savez(tmp_path / "own.npz", features=np.eye(6), files=names)
    with pytest.raises(InputError, match="Call its arrays vectors and names"):
        run(*index)


def test_teach(tmp_path, run, photos, album, scenes):
    teach = "teach", "mine", "--collection", photos.folder
    assert run(*teach, "--like", scenes[3], "--json")["questions"][0]["id"] == 4
    state = run(*teach, "--yes", album / "03.jpg", "--no", "1,2", "--json")
    assert (state["confirmed"], state["rejected"], state["hits"][0]["id"]) == (1, 2, 4)
    first, second, _ = (question["id"] for question in state["questions"])
    run(*teach, "--ask", "--html", tmp_path / "sheet.html", typed="what\nYes\nn\nq\n")
    assert photos.teach("mine").labels == {4: True, 1: False, 2: False, first: True, second: False}
    assert "2 confirmed, 2 rejected" in run(*teach, "--undo", "--export", tmp_path / "lists")
    assert "03.jpg" in (tmp_path / "lists" / "confirmed.csv").read_text("utf-8")
    assert run("teach", "--collection", photos.folder) == "mine\n"
    with pytest.raises(InputError, match="two different answers"):
        run(*teach, "--yes", "1", "--no", "00.jpg")


def test_teaching_from_a_picture_goes_on_with_its_look_alikes(tmp_path, run, forty, scenes):
    photos = Collection.open(shutil.copytree(forty.folder, tmp_path / "copy"))
    alike = [hit.id for hit in photos.search(scenes[43], by="appearance")]
    run("teach", "mine", "-c", photos.folder, "--like", scenes[43], "--ask", typed="n\n" * 10 + "q\n")
    later = run("teach", "mine", "-c", photos.folder, "--json")["questions"]
    assert [*photos.teach("mine").labels, *(hit["id"] for hit in later)] == alike[:18]


def test_quick_commands_never_import_torch(tmp_path, forty, python):
    commands = [
        ["info"],
        ["index"],
        ["search", "--class", "ball"],
        ["export", str(tmp_path / "a.npz")],
    ]
    commands += [["search", forty.get(3).path, "--by", by] for by in ("default", "category", "clusters")]
    code = """if True:
        import json, sys
        from retrieval.cli.app import app
        app(["--help"], standalone_mode=False)
        for command in json.loads(sys.argv[1]):
            assert not app([*command, "--collection", sys.argv[2]], standalone_mode=False)
        assert "torch" not in sys.modules"""
    finished = python(code, json.dumps(commands), forty.folder)
    assert finished.returncode == 0, finished.stderr


def test_one_search_of_a_large_collection_loads_no_kernel(run, forty, monkeypatch):
    for name, value in (("EXACT_UP_TO", 0), ("SHORTLIST", 5), ("SHORTLIST_PER_HIT", 0)):
        monkeypatch.setattr(f"retrieval.search.fused.{name}", value)
    monkeypatch.setattr("retrieval.index.sketch.SAMPLED", 2)
    monkeypatch.setattr("retrieval.index.kernels.sketch_scan.discounted_within", None)
    assert run("search", "--id", "3", "--collection", forty.folder, "--json")["hits"][0]["id"] == 3
    with pytest.raises(TypeError):  # A program that may search again does use it.
        forty.search(id=3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
def test_names_stay_text(tmp_path, run, model, scenes):
    album, where = tmp_path / "album", ("--collection", tmp_path / "collection")
    album.mkdir()
    names = ["=2+3.jpg", "@sum.jpg", '<b>"x" & 50% #1.jpg', "\x1b[31m\nred.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name, scene in zip(names, scenes, strict=False):
        shutil.copyfile(scene, album / name)
    run("index", album, *where, "--model", model.folder)
    hits = run("search", album / names[-1], *where, "--json", "--html", tmp_path / "sheet.html")["hits"]
    assert {hit["path"] for hit in hits} == {str(album / name) for name in names}
    assert "\x1b" not in run("search", "--id", 1, *where)
    page = lxml.html.fromstring((tmp_path / "sheet.html").read_bytes())
    assert names[2] in page.xpath("//figcaption/small/text()")
    assert set(page.xpath("//a/@href")) == {(album / name).as_uri() for name in names}
    run("export", *(tmp_path / f"a.{kind}" for kind in ("csv", "parquet", "mat", "npz")), *where)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {line["name"] for line in csv.DictReader(file)}
    assert cells == {"'=2+3.jpg", "'@sum.jpg", *names[2:4], "caf\\xe9.jpg"}


def test_a_picture_past_the_pixel_limit_is_refused_unread(photos, album, encoded):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (album / "vast.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    (problem,) = photos.add().skipped
    assert (problem.cause, "175 megapixels" in problem.detail, encoded) == ("too_large", True, [])


def test_awkward_files_give_the_expected_results(tmp_path, shared, model):
    root = shared / "awkward"
    expected = json.loads((root / "expected.json").read_bytes())
    photos = Collection.create(tmp_path / "collection", model)
    causes = {
        Path(problem.path): problem.cause for problem in photos.add(root / "images", root / "large").skipped
    }
    held = {Path(hit.path): hit for hit in photos.browse(count=999)}
    for case in [*expected["pairs"], *expected["readable"]]:
        if root / case["file"] in causes:
            assert causes.pop(root / case["file"]) == case["may_skip"], case
            continue
        hit = held[root / case["file"]]
        assert list(hit.size) == case["size"], case
        if "twin" in case:
            scores = {other.path: other.score for other in photos.search(hit.path, 999, by="appearance")}
            assert scores[str(root / case["twin"])] > 0.95, case
    for case in expected["bad"]:
        assert root / case["file"] not in held
        assert causes.pop(root / case["file"], case["may_ignore"]) in (case["cause"], True), case
    assert not causes


def test_every_png_of_the_suite_is_indexed(tmp_path, shared, model):
    report = Collection.create(tmp_path / "collection", model).add(shared / "formats" / "pngsuite")
    assert (report.total, report.skipped) == (161, [])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("search --id 1 --html a.html", "a.html"),
        ("teach mine --yes 1 --html a.html", "a.html"),
        ("teach mine --yes 1 --export .", "shortlist.csv"),
        ("export a.csv", "a.csv"),
    ],
)
def test_a_file_of_the_users_is_not_replaced_unasked(tmp_path, run, monkeypatch, command, name):
    photos = Collection.from_vectors(tmp_path / "collection", np.eye(3))
    monkeypatch.chdir(tmp_path)
    arguments = *command.split(), "-c", photos.folder
    Path(name).write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        run(*arguments)
    assert (Path(name).read_text(), photos.taught_searches()) == ("mine", [])
    assert {path.name for path in tmp_path.iterdir()} == {"collection", name}
    run(*arguments, "--overwrite")
    run(*arguments)
    assert Path(name).read_bytes() != b"mine"


def test_a_name_may_start_with_a_tilde(tmp_path, run, photos, album, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(album / "02.jpg", "~x.jpg")
    assert run("search", "~x.jpg", "-c", photos.folder, "--html", "~x.html", "--json")["hits"][0]["id"] == 3
    with pytest.raises(InputError, match="~y"):
        photos.search("~y.jpg")


def test_a_local_file_is_not_taken_for_its_indexed_namesake(tmp_path, run, album, scenes, monkeypatch):
    photos = Collection.from_vectors(tmp_path / "collection", np.eye(2), ["00.jpg", "01.jpg"], album)
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(scenes[9], "00.jpg")
    with pytest.raises(InputError, match="not in the collection"):
        run("teach", "mine", "--yes", "00.jpg", "-c", photos.folder)
    with pytest.raises(InputError, match="no model"):
        photos.search("00.jpg")
    assert photos.find("01.jpg") == 2
    monkeypatch.chdir(album)
    assert photos.find("00.jpg") == 1
