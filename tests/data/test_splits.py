from importlib.resources import files

import numpy as np
import pytest
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from retrieval import InputError, load_dataset, read_image
from retrieval.data.inspection import checks
from retrieval.data.loading import load_splits
from retrieval.data.scenes import draw_scene, scene_dataset, scene_splits
from retrieval.data.splits import hold_out


def configured(name, *overrides):
    with initialize_config_dir(str(files("retrieval.configs") / "data"), version_base=None):
        return instantiate(compose(name, list(overrides)))


@pytest.fixture
def table(tmp_path, put):
    def write(name, rows):
        for picture in rows:
            if not (tmp_path / picture).exists():
                put(tmp_path / picture)
        put(
            tmp_path / name,
            "file,label\n" + "".join(f"{picture},{label}\n" for picture, label in rows.items()),
        )

    return write


@pytest.mark.parametrize("seed", range(5))
def test_hold_out_is_a_stratified_partition(seed):
    labels = np.random.default_rng(seed).random((1000, 30)) < np.geomspace(0.002, 0.3, 30)
    kept, held = hold_out(labels, 0.2, seed)
    assert sorted([*kept, *held]) == list(range(1000))
    assert len(held) == 200
    assert (labels[kept].any(axis=0) == labels.any(axis=0)).all()
    error = np.abs(labels[held].sum(axis=0) - 0.2 * labels.sum(axis=0)).mean()
    assert error < 0.5 * np.abs(labels[:200].sum(axis=0) - 0.2 * labels.sum(axis=0)).mean()
    np.testing.assert_array_equal(held, hold_out(labels, 0.2, seed)[1])
    assert held.tolist() != hold_out(labels, 0.2, seed + 1)[1].tolist()


def test_hold_out_on_next_to_nothing():
    assert [len(side) for side in hold_out(np.ones((2, 1), dtype=bool), 0.1, 0)] == [1, 1]
    assert [len(side) for side in hold_out(np.eye(3, dtype=bool), 0.5, 0)] == [3, 0]
    assert [len(side) for side in hold_out(np.ones((9, 1), dtype=bool), 0, 0)] == [9, 0]
    assert [len(side) for side in hold_out(np.ones((0, 1), dtype=bool), 0.5, 0)] == [0, 0]


def test_splits_are_chosen_by_name_and_share_their_classes(tmp_path, table, labels_of):
    table("train.csv", {"a.jpg": "kite", "b.jpg": "drum"})
    table("test.csv", {"c.jpg": "boat", "d.jpg": "Kite"})
    splits = load_splits(tmp_path)
    assert splits.train.classes == splits.query.classes == ["kite", "drum", "boat"]
    assert labels_of(splits.query) == {"c.jpg": {"boat"}, "d.jpg": {"kite"}}
    assert splits.database is splits.train
    table("database.csv", {"e.jpg": "drum"})
    assert load_splits(tmp_path).database.names == ["e.jpg"]


def test_trainval_is_never_queried_with_val(tmp_path, table):
    table("trainval.csv", {f"{n}.jpg": "kite" for n in range(5)})
    table("val.csv", {"0.jpg": "kite"})
    splits = load_splits(tmp_path)
    assert sorted([*splits.train.names, *splits.query.names]) == [f"{n}.jpg" for n in range(5)]


def test_a_split_column(tmp_path, put):
    for name in "abc":
        put(tmp_path / f"{name}.jpg")
    put(tmp_path / "all.csv", "file,kite,drum,Split\na.jpg,1,0,train\nb.jpg,0,1,Train\nc.jpg,1,1,test\n")
    splits = load_splits(tmp_path)
    assert (splits.train.names, splits.query.names) == (["a.jpg", "b.jpg"], ["c.jpg"])
    assert splits.train.classes == ["kite", "drum"]


def test_class_folders_inside_split_folders(tmp_path, put):
    for name in ("train/bus/a.jpg", "train/train/b.jpg", "val/train/c.jpg"):
        put(tmp_path / name)
    splits = configured("folders", f"root={tmp_path}")
    assert (splits.train.classes, splits.query.labels.tolist()) == (["bus", "train"], [[False, True]])


def test_held_out_queries_have_no_copy_in_training_and_ignore_row_order(tmp_path, put, table):
    rows = {f"{n}{copy}.jpg": ("kite", "drum")[n % 2] for n in range(20) for copy in "ab"}
    for n in range(20):
        put(tmp_path / f"{n}b.jpg", put(tmp_path / f"{n}a.jpg").read_bytes())
    table("labels.csv", rows)
    splits = load_splits(tmp_path)
    assert len(splits.query) == 8
    assert not {name[:-5] for name in splits.train.names} & {name[:-5] for name in splits.query.names}
    table("labels.csv", dict(reversed(rows.items())))
    assert set(load_splits(tmp_path).query.names) == set(splits.query.names)
    assert set(load_splits(tmp_path, seed=1).query.names) != set(splits.query.names)


def test_identical_images_on_both_sides_are_warned_of(tmp_path, put, table, caplog):
    put(tmp_path / "copy.jpg", put(tmp_path / "a.jpg").read_bytes())
    table("train.csv", {"a.jpg": "kite"})
    table("test.csv", {"copy.jpg": "kite", "b.jpg": "kite"})
    load_splits(tmp_path)
    assert "1 of 2 queries are identical to training images" in caplog.text
    assert "copy.jpg = a.jpg" in caplog.text


def test_damaged_pictures_are_skipped_until_mended(tmp_path, put, table, caplog):
    table("train.csv", {"a.jpg": "kite", "b.jpg": "kite"})
    table("test.csv", {"c.jpg": "kite"})
    assert len(load_splits(tmp_path).train) == 2
    put(tmp_path / "b.jpg", (tmp_path / "b.jpg").read_bytes()[:-60])
    for _ in range(2):
        train = load_splits(tmp_path).train
        assert (train.names, [problem.cause for problem in train.skipped]) == (["a.jpg"], ["truncated"])
    assert "b.jpg: it is truncated" in caplog.text
    put(tmp_path / "b.jpg")
    assert len(load_splits(tmp_path).train) == 2


def test_names_that_look_like_numbers(tmp_path, table):
    table("2007.csv", {"a.jpg": "kite"})
    table("2012.csv", {"b.jpg": "kite"})
    splits = configured("table", f"root={tmp_path}", "train=2007", "query=2012")
    assert (splits.train.names, splits.query.names) == (["a.jpg"], ["b.jpg"])


def test_mistakes_name_what_exists(tmp_path, put, table):
    table("train.csv", {"a.jpg": "kite"})
    put(tmp_path / "test.csv", "file,label\ngone.jpg,kite\n")
    for arguments, options, message in [
        ([tmp_path / "nope"], {}, "does not exist.*holds: a.jpg, test.csv, train.csv"),
        ([tmp_path, "trian"], {}, "no split 'trian'. It has: test.csv, train.csv"),
        ([tmp_path], {"format": "voc"}, "has no voc labels. It holds: a.jpg"),
        ([tmp_path], {}, "no usable image.*gone.jpg.*data.images"),
        ([tmp_path / "train.csv"], {}, "too few"),
        ([tmp_path / "train.csv"], {"holdout": 20}, "holdout must be"),
    ]:
        with pytest.raises(InputError, match=message):
            load_splits(*arguments, **options)


def test_lists_must_agree_on_their_width(tmp_path, put):
    put(tmp_path / "train.txt", "a.jpg 1 1 0\n")
    put(tmp_path / "test.txt", "b.jpg 1 1\n")
    with pytest.raises(InputError, match="differ in their number of flags"):
        load_splits(tmp_path, labels_only=True)


def test_scenes_are_seeded_and_written_once(tmp_path):
    splits = configured("scenes", "train=6", "query=3", f"root={tmp_path}")
    assert (len(splits.train), len(splits.query), len(splits.train.classes)) == (6, 3, 8)
    dates = [path.stat().st_mtime_ns for path in sorted(tmp_path.rglob("*.jpg"))]
    np.testing.assert_array_equal(scene_splits(4, 1, root=tmp_path).train.labels, splits.train.labels[:4])
    assert dates == [path.stat().st_mtime_ns for path in sorted(tmp_path.rglob("*.jpg"))]
    first, again = splits.train.paths[0], scene_dataset(1, root=tmp_path / "again").paths[0]
    np.testing.assert_array_equal(read_image(first), read_image(again))
    for other in (splits.query.paths[0], scene_dataset(1, seed=1, root=tmp_path).paths[0]):
        assert (read_image(first) != read_image(other)).any()


def test_scene_boxes_hold_the_objects():
    for seed in range(10):
        pixels, _, corners = draw_scene(np.random.default_rng(seed))
        # The landscape is pale, and every object has strong colour.
        strong = np.ptp(pixels, axis=2) > 0.55 * pixels.max(axis=2)
        inside = np.zeros_like(strong)
        for x0, y0, x1, y1 in corners.astype(int):
            assert strong[y0:y1, x0:x1].any()
            inside[y0:y1, x0:x1] = True
        assert not (strong & ~inside).any()


def test_subsets_carry_their_boxes(tmp_path, objects_of):
    dataset = scene_dataset(6, root=tmp_path)
    chosen = [4, 0, 4, 2]
    subset = dataset.subset(chosen).with_classes(dataset.classes[::-1])
    assert [objects_of(subset, row) for row in range(4)] == [objects_of(dataset, row) for row in chosen]
    np.testing.assert_array_equal(subset.labels[:, ::-1], dataset.labels[chosen])
    assert len(dataset.subset([]).boxes) == 0


@pytest.mark.parametrize(
    ("name", "root", "overrides", "sizes"),
    [
        (
            "table",
            "datasets/corel5k",
            ["train=train.csv", "query=test.csv", "labels_only=true"],
            (4500, 499, 374),
        ),
        ("coco", "datasets/coco300", [], (240, 60, 80)),
        ("yolo", "formats/yolo", [], (6, 6, 80)),
        ("lists", "formats/hash_lists/mirflickr", ["labels_only=true"], (40, 40, 38)),
        ("voc", "awkward/voc", [], (11, 3, 5)),
    ],
)
def test_configs_on_real_data(shared, name, root, overrides, sizes):
    splits = configured(name, f"root='{shared / root}'", *overrides)
    assert (len(splits.train), len(splits.query), len(splits.query.classes)) == sizes


def test_only_new_and_changed_pictures_are_decoded_again(tmp_path, put, monkeypatch):
    for name in ("kite/a.jpg", "kite/b.jpg", "drum/c.jpg"):
        put(tmp_path / name)
    assert len(load_dataset(tmp_path)) == 3
    decoded, read = [], checks.read_square
    monkeypatch.setattr(checks, "read_square", lambda path, side: decoded.append(path) or read(path, side))
    changed = put(tmp_path / "drum/d.jpg"), put(tmp_path / "kite/b.jpg", b"spoilt")
    dataset = load_dataset(tmp_path)
    assert (decoded, [problem.path for problem in dataset.skipped]) == (
        [*map(str, changed)],
        [str(changed[1])],
    )


@pytest.mark.parametrize(
    ("rows", "flaw"), [({"x.jpg": ""}, "has no labels"), ({"0.jpg": "kite"}, "has only training images")]
)
def test_a_split_that_cannot_be_scored_gives_the_queries_only_if_named(tmp_path, table, caplog, rows, flaw):
    table("train.csv", {f"{n}.jpg": "kite" for n in range(10)})
    table("test.csv", rows)
    splits = load_splits(tmp_path)
    assert (len(splits.train), len(splits.query), splits.query.labels.all()) == (8, 2, True)
    assert f"test.csv {flaw}" in caplog.text
    assert load_splits(tmp_path, query="test").query.names == list(rows)


def test_a_note_on_all_splits_is_logged_once(tmp_path, put, caplog):
    for name in ("train", "test"):
        put(tmp_path / f"{name}.txt", f"{name}.jpg 0 1")
    load_splits(tmp_path, labels_only=True)
    assert caplog.text.count("numbers and no names") == 1
