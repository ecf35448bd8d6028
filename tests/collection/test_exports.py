import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import loadmat, savemat

from retrieval import Collection, InputError
from retrieval.collection.export.codes import arrow
from retrieval.models.ranking import load_ranking


@pytest.fixture(scope="module")
def found(model, scenes):
    return model.encode(scenes[:40])


def test_plain_faiss_gives_the_same_distances(tmp_path, forty):
    faiss = pytest.importorskip("faiss")
    for label, by in ((None, "semantic"), ("ball", "category")):
        path, beside = forty.export(tmp_path / f"{by}.faiss", label)
        index, described = faiss.read_index_binary(str(path)), json.loads(beside.read_text())
        assert (described["codes"], described["bit_order"]) == (by, "little")
        for row, number in enumerate(described["ids"]):
            distances, rows = index.search(index.reconstruct(row)[None], index.ntotal)
            expected = {described["paths"][r]: d for r, d in zip(rows[0], distances[0], strict=True)}
            hits = forty.search(id=number, k=40, by=by, classes=label or ())
            assert {hit.path: hit.distance for hit in hits} == expected


def test_npz_and_mat_hold_the_models_arrays(tmp_path, forty, model, found):
    files = (forty.export(tmp_path / name, embeddings=True)[0] for name in ("a.NPZ", "a.mat"))
    for arrays in (np.load(next(files)), loadmat(next(files), squeeze_me=True)):
        assert list(arrays["names"]) == [f"{number:02}.jpg" for number in range(40)]
        assert (list(arrays["classes"]), arrays["bits"], arrays["bit_order"]) == (model.classes, 64, "little")
        np.testing.assert_array_equal(arrays["codes"], found.semantic_codes)
        np.testing.assert_allclose(arrays["embeddings"], found.embeddings, atol=1e-4)
        objects = arrays["object_rows"], arrays["object_classes"]
        assert len(objects[0]) == (found.probabilities > model.thresholds).sum()
        np.testing.assert_array_equal(arrays["object_codes"], found.category_codes[objects])
        ranking = load_ranking({name: arrays[f"ranking_{name}"] for name in ("groups", "centroids")})
        expected = model.similarity(found, found.ranking_codes)
        np.testing.assert_allclose(ranking.similarity(found, arrays["ranking_codes"]), expected, rtol=1e-5)


def test_mat_names_read_back_as_scipy_would_have_written_them(tmp_path):
    names = ["a" * length for length in range(1, 18)] + ["夕方 🪁.jpg", "é ", "=1"]
    own = Collection.from_vectors(tmp_path / "own", np.eye(len(names)), names).export(tmp_path / "a.mat")[0]
    savemat(tmp_path / "b.mat", {"names": np.array(names, object)}, oned_as="column")
    read, expected = (loadmat(path)["names"] for path in (own, tmp_path / "b.mat"))
    assert (read.shape, read.tolist()) == (expected.shape, expected.tolist())


@pytest.mark.parametrize("suffix", ["npz", "mat", "parquet", "csv"])
def test_an_empty_collection_is_exported(tmp_path, model, suffix):
    path = Collection.create(tmp_path / "empty", model).export(tmp_path / f"a.{suffix}")[0]
    readers = {
        "npz": lambda: np.load(path)["names"],
        "mat": lambda: loadmat(path)["names"],
        "parquet": lambda: pq.read_table(path),
        "csv": lambda: path.read_text("utf-8").splitlines()[1:],
    }
    assert len(readers[suffix]()) == 0


def test_parquet_and_csv_have_a_row_for_each_image(tmp_path, forty, model, found, monkeypatch):
    monkeypatch.setattr(arrow, "BLOCK", 16)
    table = pq.read_table(forty.export(tmp_path / "a.parquet")[0])
    assert json.loads(table.schema.metadata[b"retrieval"])["classes"] == model.classes
    path = forty.export(tmp_path / "a.csv", embeddings=True)[0]
    lines = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    for row, (record, line) in enumerate(zip(table.to_pylist(), lines, strict=True)):
        photo, code = forty.get(row + 1), found.semantic_codes[row].tobytes()
        assert record["path"] == line["path"] == photo.path
        assert record["code"] == code
        assert int(line["code_first_bit_first"][:0:-1], 2) == int.from_bytes(code, "little")
        names = [entry.label for entry in photo.objects]
        assert ([entry["class"] for entry in record["objects"]], line["classes"]) == (names, "|".join(names))
        assert line["probabilities"] == "|".join(f"{entry['probability']:.4f}" for entry in record["objects"])
        boxes = (" ".join(str(round(corner)) for corner in entry["box"]) for entry in record["objects"])
        assert line["boxes"] == "|".join(boxes)
        assert float(line["embedding_3"]) == pytest.approx(found.embeddings[row, 3], abs=1e-4)
        for entry in record["objects"]:
            assert entry["code"] == found.category_codes[row, model.classes.index(entry["class"])].tobytes()


def test_removed_images_are_left_out(tmp_path, photos, album, found):
    (album / "02.jpg").unlink()
    photos.add()
    arrays = np.load(photos.export(tmp_path / "a.npz")[0])
    assert arrays["ids"].tolist() == [1, 2, 4, 5, 6]
    np.testing.assert_array_equal(arrays["codes"], found.semantic_codes[arrays["ids"] - 1])


def test_an_unknown_format_writes_nothing(photos, album):
    before = (album / "00.jpg").read_bytes()
    with pytest.raises(InputError, match="must end in one of"):
        photos.export(album / "00.jpg")
    assert (album / "00.jpg").read_bytes() == before


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.parquet", "a.csv", "a.faiss", "a.faiss.json"])
def test_only_an_earlier_export_is_replaced_unasked(tmp_path, forty, name):
    if "faiss" in name:
        pytest.importorskip("faiss")
    path, target = tmp_path / name, tmp_path / name.removesuffix(".json")
    assert forty.export(target, "ball") == forty.export(target)
    savers = {
        "a.npz": lambda: np.savez(path, codes=[1]),
        "a.mat": lambda: savemat(path, {"codes": [1]}),
        "a.parquet": lambda: pq.write_table(pa.table({"id": [1]}), path),
    }
    for save in (savers.get(name, lambda: path.write_text("id,name,path")), lambda: path.write_text("mine")):
        save()
        before = path.read_bytes()
        with pytest.raises(InputError, match="--overwrite"):
            forty.export(target)
        assert path.read_bytes() == before
    forty.export(target, overwrite=True)
    assert path.read_bytes() != before
