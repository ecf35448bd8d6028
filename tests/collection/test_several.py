import shutil

import numpy as np
import pytest

from retrieval import Collection, InputError
from retrieval.collection.several import Collections


@pytest.fixture(scope="module")
def split(tmp_path_factory, model, scenes):
    """Scenes in one collection and in three, of which one is empty.

    Four are in both of the others, and tie. They fill one batch, which gives both copies the same digits.
    """
    root = tmp_path_factory.mktemp("split")
    whole = Collection.create(root / "whole", model)
    for name, numbers in {"a": range(16), "b": (), "c": range(12, 28)}.items():
        (root / name).mkdir()
        for number in numbers:
            shutil.copyfile(scenes[number], root / name / f"{number:02}.jpg")
        part = Collection.create(root / f"{name}.collection", model)
        for collection in (whole, part):
            collection.add(root / name)
    (root / "c" / "20.jpg").unlink()
    for collection in (whole, part):
        collection.add()
    return root, whole, Collections(sorted(root.glob("*.collection")))


def assert_same_hits(found, expected):
    assert [(hit.path, hit.label, hit.distance) for hit in found] == [
        (h.path, h.label, h.distance) for h in expected
    ]
    assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected], abs=1e-5)
    np.testing.assert_allclose(
        *([hit.box or (0,) * 4 for hit in hits] for hits in (found, expected)), atol=0.11
    )
    assert ([x.label for x in found.objects], found.grouped) == (
        [x.label for x in expected.objects],
        expected.grouped,
    )


@pytest.mark.parametrize("by", ["default", "appearance", "semantic", "category", "labels"])
def test_several_collections_give_the_hits_of_one(split, scenes, by):
    root, whole, several = split
    first, second = whole.classes[:2]
    queries = [
        {"image": root / "c" / "25.jpg"},
        {"image": scenes[40]},
        {"image": root / "a" / "15.jpg"},
        {"image": "03.jpg", "box": "9,9,200,150"},
    ]
    queries += [
        {"image": "27.jpg", "classes": first},
        {"image": "05.jpg", "without": second, "min_score": 0.5},
    ]
    queries += [{"classes": first}, {"classes": [first, second]}, {"without": first}]
    count = 0
    for query in queries:
        for k in (0, 4, 100):
            found = several.search(k=k, by=by, **query)
            assert_same_hits(found, whole.search(k=k, by=by, **query))
            count += len(found)
    assert count > 100
    assert len(several) == len(whole) == 31


def test_the_command_takes_several_and_names_each_hit_s_own(split, run, tmp_path):
    root, whole, _ = split
    folders = [x for name in "aca" for x in ("-c", root / f"{name}.collection")]
    hits = run("search", "25.jpg", *folders, "--json", "--html", tmp_path / "hits.html")["hits"]
    assert [hit["path"] for hit in hits] == [hit.path for hit in whole.search("25.jpg")]
    assert all(Collection.open(hit["collection"]).get(hit["id"]).path == hit["path"] for hit in hits)
    assert "25.jpg" in (tmp_path / "hits.html").read_text()


def test_vectors_merge_and_unlike_collections_are_refused(split, tmp_path, tiny_model):
    root, _, several = split
    vectors = np.random.default_rng(0).normal(size=(20, 8))
    for name, part in {"x": vectors[:9], "y": vectors[9:], "narrow": vectors[:, :4]}.items():
        Collection.from_vectors(tmp_path / name, part, [f"{name}{row}" for row in range(len(part))])
    cosines = vectors @ vectors[12] / np.linalg.norm(vectors, axis=1)
    names = [f"x{row}" if row < 9 else f"y{row - 9}" for row in np.argsort(-cosines)[:6]]
    assert [
        hit.name for hit in Collections([tmp_path / "x", tmp_path / "y"]).search(vector=vectors[12], k=6)
    ] == names

    Collection.create(tmp_path / "other", tiny_model)
    for folders, message in (
        ([root / "a.collection", tmp_path / "other"], "different models"),
        ([root / "a.collection", tmp_path / "x"], "your own vectors"),
        ([tmp_path / "x", tmp_path / "narrow"], "differ in length"),
        ([], "no collection"),
    ):
        with pytest.raises(InputError, match=message):
            Collections(folders)
    for query, message in (
        ({"image": "03.jpg", "by": "clusters"}, "own clusters"),
        ({"id": 1}, "own ids"),
        ({"image": "13.jpg"}, "both hold a 13.jpg"),
    ):
        with pytest.raises(InputError, match=message):
            several.search(**query)
