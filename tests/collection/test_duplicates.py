import csv
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from PIL import ImageOps

from retrieval import Collection, InputError
from retrieval.collection.query.duplicates import related_images
from retrieval.search.duplicates import verifier
from retrieval.search.duplicates.verdicts import FILE

GROUPS = [
    {"old/a.jpg": [], "new/=a <b>.jpg": ["same bytes"], "new/a part.jpg": ["cropped"]},
    {"old/b.jpg": [], "old/b mirrored.jpg": ["mirrored"]},
    {"new/c.jpg": [], "old/c smaller.jpg": ["saved again"]},
]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory, model, painting, edits):
    root = tmp_path_factory.mktemp("copies")
    pictures = {"old/a": painting(0), "old/b": painting(1), "new/c": painting(2), "new/alone": painting(3)}
    for name, seed, edit in (
        ("new/a part", 0, "cropped"),
        ("old/b mirrored", 1, "mirrored"),
        ("old/c smaller", 2, "smaller"),
    ):
        pictures[name] = edits[edit][0](painting(seed))
    for name, left in (("old/shot 1", 60), ("old/shot 2", 300)):
        pictures[name] = painting(4)
        pictures[name].paste(painting(5, (80, 120)), (left, 150))
    for name, picture in pictures.items():
        (path := root / "album" / f"{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=85)
    shutil.copyfile(root / "album/old/a.jpg", root / "album/new/=a <b>.jpg")
    with Collection.create(root / "collection", model) as collection:
        collection.add(root / "album")
    return root


@pytest.fixture
def copies(indexed, tmp_path):
    shutil.copytree(indexed, tmp_path, dirs_exist_ok=True)
    with Collection.open(tmp_path / "collection") as collection:
        yield collection


@pytest.fixture
def looked_at(monkeypatch):
    """The names of the files that have been decoded, and a None for each pair that has been aligned."""
    seen, opened, alignments = [], verifier.opened, verifier.alignments
    monkeypatch.setattr(verifier, "opened", lambda x, **how: seen.append(Path(x).name) or opened(x, **how))
    monkeypatch.setattr(verifier, "alignments", lambda *pair: seen.append(None) or alignments(*pair))
    return seen


def named(groups):
    found = [{image.name: image.differences for image in group.images} for group in groups]
    return sorted(found, key=lambda group: (-len(group), min(Path(name).name for name in group)))


def test_groups_say_how_their_members_differ_and_which_to_keep(copies):
    found = copies.duplicates()
    assert [list(group.items()) for group in named(found)] == [list(group.items()) for group in GROUPS]
    assert {group.keep for group in found} == {copies.find(next(iter(group))) for group in GROUPS}
    assert found.shots == found.skipped == []


def test_shots_are_listed_on_request_and_are_never_spare(copies):
    found = copies.duplicates(shots=True)
    assert [[image.name for image in scene] for scene in found.shots] == [
        ["old/shot 1.jpg", "old/shot 2.jpg"]
    ]
    assert found.spare() == copies.duplicates().spare()


def test_one_folder_and_one_against_another(copies, tmp_path):
    old, new = tmp_path / "album/old", tmp_path / "album/new"
    assert named(copies.duplicates(old)) == GROUPS[1:2]
    for folder in (new, None, tmp_path / "album"):
        found = copies.duplicates(folder, old)
        assert named(found) == [GROUPS[0], GROUPS[2]]
        # The better copy of c is the new one, and nothing that is compared against is spare.
        assert {image.name for image in found.spare()} == {"new/=a <b>.jpg", "new/a part.jpg"}
    assert {x.name for x in copies.duplicates(old, tmp_path / "album").spare()} == {
        "old/a.jpg",
        "old/c smaller.jpg",
    }
    with pytest.raises(InputError, match="the same images"):
        copies.duplicates(old, old)
    with pytest.raises(InputError, match="No indexed image lies in"):
        copies.duplicates(against="nowhere")


def test_a_second_run_looks_only_at_what_is_new(copies, tmp_path, painting, looked_at):
    first = copies.duplicates()
    assert len(set(looked_at) - {None}) == 9
    assert looked_at.count(None) <= 9 * 8 / 2
    looked_at.clear()
    assert copies.duplicates() == first
    assert looked_at == []
    ImageOps.mirror(painting(3)).save(tmp_path / "album/new/later.jpg")
    copies.add()
    assert len(copies.duplicates()) == 4
    assert set(looked_at) == {None, "later.jpg", "alone.jpg"}


@pytest.mark.parametrize("fate", ["deleted", "replaced", "linked"])
def test_deleting_the_spare_files_loses_no_picture_though_the_index_is_stale(
    copies, tmp_path, painting, run, fate
):
    copies.duplicates()
    album = tmp_path / "album"
    for name, other in (("old/a.jpg", "new/=a <b>.jpg"), ("old/b.jpg", "old/b mirrored.jpg")):
        (album / name).unlink()
        if fate == "replaced":
            painting(9).save(album / name)
        elif fate == "linked":
            (album / name).symlink_to(album / other)
    spare = run("duplicates", "-c", copies.folder, "--paths").splitlines()
    assert set(spare) - {str(album / "old/a.jpg")} == {
        str(album / "new/a part.jpg"),
        str(album / "old/c smaller.jpg"),
    }
    assert "old/b.jpg" in {os.path.relpath(x.path, album) for x in copies.duplicates().skipped}


@pytest.mark.parametrize(
    "damage", ["bytes", "UPDATE aligned SET verdict = x'5b5d'", "DELETE FROM keypoints; DELETE FROM aligned"]
)
def test_damaged_verdicts_are_made_again(copies, damage):
    copies.duplicates()
    if damage == "bytes":
        (copies.folder / FILE).write_bytes(b"no database" * 100)
    else:
        with closing(sqlite3.connect(copies.folder / FILE)) as db:
            db.executescript(damage)
    assert named(copies.duplicates()) == GROUPS


def test_verdicts_that_cannot_be_kept_are_no_obstacle(copies):
    (copies.folder / FILE).mkdir()
    assert named(copies.duplicates()) == GROUPS


def test_outlines_go_with_their_pictures(copies, tmp_path):
    copies.add()
    copies.duplicates()
    copies.forget(tmp_path / "album/old")
    with closing(sqlite3.connect(copies.folder / FILE)) as db:
        assert db.execute("SELECT count(*) FROM keypoints").fetchall() == [(4,)]
    assert [len(group.images) for group in copies.duplicates()] == [2]


def test_the_command_in_each_of_its_forms(copies, tmp_path, run):
    files = {path: path.read_bytes() for path in (tmp_path / "album").rglob("*.jpg")}
    command = "duplicates", "-c", copies.folder
    groups = run(*command, "--json", "--html", tmp_path / "s.html", "--export", tmp_path / "t.csv")["groups"]
    images = [image for group in groups for image in group["images"]]
    assert [group["keep"] for group in groups] == [group["images"][0]["id"] for group in groups]
    assert (images[0]["width"], images[0]["height"], images[0]["name"]) == (480, 360, "old/a.jpg")
    spare = [image["path"] for group in groups for image in group["images"][1:]]
    assert run(*command, "--paths").splitlines() == run(*command, "-0").split("\0")[:-1] == spare
    assert "Groups: 3. Spare files: 4" in run(*command)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as table:
        assert [(x["path"], x["role"]) for x in csv.DictReader(table)] == [
            (x["path"], x["role"]) for x in images
        ]
    sheet = html.parse(tmp_path / "s.html")
    assert sheet.xpath("//figcaption/small/text()") == [image["path"] for image in images]
    assert [len(section.xpath(".//img")) for section in sheet.xpath("//section")] == [3, 2, 2]
    assert {path: path.read_bytes() for path in (tmp_path / "album").rglob("*.jpg")} == files


def test_the_command_refuses_before_it_works(copies, tmp_path, run, looked_at):
    (tmp_path / "mine.csv").write_text("mine")
    for *options, message in (
        ("--export", tmp_path / "mine.csv", "--overwrite"),
        ("--export", tmp_path / "t.json", "must end in .csv"),
        ("--html", tmp_path / "s.png", "must end in .html"),
        ("--json", "--paths", "Give one of them"),
        ("--min-score", 0.9, "collection of vectors"),
    ):
        with pytest.raises(InputError, match=message):
            run("duplicates", "-c", copies.folder, *options)
    assert looked_at == []


def test_vectors_get_unverified_neighbours_without_chains(tmp_path, run):
    angles = np.array([0, 0.01, 0.25, 0.5, 0.75, 2])
    vectors = Collection.from_vectors(tmp_path / "vectors", np.c_[np.cos(angles), np.sin(angles)])
    found = vectors.duplicates()
    assert [[image.id for image in group.images] for group in found] == [[1, 2, 3], [4, 5]]
    assert not any(group.verified for group in found)
    assert found.spare() == []
    assert [len(group.images) for group in vectors.duplicates(min_score=0.999)] == [2]
    assert "unverified" in run("duplicates", "-c", vectors.folder, "--html", tmp_path / "s.html")
    with pytest.raises(InputError, match="unverified"):
        run("duplicates", "-c", vectors.folder, "--paths")


def test_an_empty_collection_has_none(tmp_path, model):
    assert Collection.create(tmp_path / "empty", model).duplicates() == []


def splits_in(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig") as table:
        return {Path(row["path"]).name: row["name"].split("/")[1] for row in csv.DictReader(table)}


@pytest.mark.parametrize("start", range(3))
def test_a_dataset_keeps_copies_in_one_split(copies, tmp_path, start):
    hits = copies.browse()
    hits.at(np.random.default_rng(start).permutation(len(hits)).tolist()).export(tmp_path / "set.yaml")
    splits = splits_in(tmp_path / "set")
    assert 1 <= [*splits.values()].count("val") <= 3
    assert all(len({splits[Path(name).name] for name in group}) == 1 for group in GROUPS)


def test_copies_in_two_collections_are_related(tmp_path, indexed, model):
    parts = [Collection.create(tmp_path / name, model) for name in ("old", "new")]
    for part in parts:
        part.add(indexed / "album" / part.folder.name)
    hits = sorted((hit.name, hit.id, part.snapshot()) for part in parts for hit in part.browse())
    related = related_images([(snapshot, number) for _, number, snapshot in hits])
    numbers = dict(zip([name for name, *_ in hits], related, strict=True))
    assert all(len({numbers[Path(name).name] for name in group}) == 1 for group in GROUPS)
    assert len(set(related)) == 6


def test_inspect_finds_leaks_and_labels_that_disagree(indexed, tmp_path, model, run, encoded):
    album = indexed / "album"
    tables = {
        "train": {
            "old/a": "cat",
            "old/b": "cat",
            "old/b mirrored": "dog",
            "new/alone": "dog",
            "old/shot 1": "dog",
        },
        "val": {"new/a part": "cat", "new/c": "dog", "new/alone": "dog", "old/shot 2": "cat"},
    }
    for split, rows in tables.items():
        lines = ["image,label", *(f"{album / name}.jpg,{label}" for name, label in rows.items())]
        (tmp_path / f"{split}.csv").write_text("\n".join(lines))
    command = "inspect", tmp_path, "--duplicates", "--model", model.folder
    found = run(*command, "--json")["duplicates"]
    assert {
        (x["leaks"], x["labels_disagree"], *((Path(y["path"]).stem, y["split"]) for y in x["images"]))
        for x in found["groups"]
    } == {
        (True, False, ("a", "train.csv"), ("a part", "val.csv")),
        (True, False, ("alone", "train.csv"), ("alone", "val.csv")),
        (False, True, ("b", "train.csv"), ("b mirrored", "train.csv")),
    }
    encoded.clear()
    assert "Leaking between splits: 2. With labels that disagree: 1." in run(*command)
    assert "Leaking between splits: 0. With labels that disagree: 1." in run(*command, "--split", "train")
    assert encoded == []
