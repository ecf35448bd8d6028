import numpy as np
import pytest

from retrieval import Collection, InputError
from retrieval.collection.store.catalogue import Image
from retrieval.collection.store.writer import writing

NAMES = [f"{number:02}.jpg" for number in range(6)]
VECTORS = np.random.default_rng(0).normal(size=(6, 8))


def test_items_stay_themselves_when_their_folder_is_given_moved_or_left_out(tmp_path, album):
    photos = Collection.from_vectors(tmp_path / "collection", VECTORS, NAMES)
    assert photos.add_vectors(VECTORS, NAMES, album).total == 6
    moved = album.rename(tmp_path / "moved")
    for folder in (moved, None):
        assert photos.add_vectors(VECTORS, NAMES, folder).unchanged == 6
        assert [hit.path for hit in photos.browse()] == [str(moved / name) for name in NAMES]


def test_another_folder_with_the_same_names_holds_other_items(tmp_path, album):
    photos = Collection.from_vectors(tmp_path / "collection", VECTORS, NAMES, tmp_path / "unplugged")
    assert photos.add_vectors(-VECTORS, NAMES, album).total == 12
    with pytest.raises(InputError, match="more than one folder"):
        photos.add_vectors(VECTORS, NAMES)


def test_an_unnamed_vector_is_named_by_its_id(tmp_path):
    photos = Collection.from_vectors(tmp_path / "collection", VECTORS)
    photos.add_vectors(-VECTORS)
    assert [photos.search(str(number), k=1)[0].id for number in (1, 3, 12)] == [1, 3, 12]


def test_an_unnamed_vector_replaces_none_whose_name_is_a_number(tmp_path):
    photos = Collection.from_vectors(tmp_path / "collection", VECTORS[:3], ["2", "3", "4"])
    assert photos.add_vectors(VECTORS[3:5]).total == 5
    assert [photos.search(vector=x, k=1)[0].name for x in VECTORS[:5]] == ["2", "3", "4", "5", "6"]
    assert photos.find("5") == 5


@pytest.mark.parametrize(("scale", "kind"), [(1e200, float), (1e-310, float), (1e37, "f4"), (1e-37, "f4")])
def test_the_scale_of_a_vector_does_not_matter(tmp_path, scale, kind):
    photos = Collection.from_vectors(tmp_path / "collection", scaled := (VECTORS * scale).astype(kind))
    (hit,) = photos.search(vector=scaled[2], k=1)
    assert (hit.id, hit.score) == (3, pytest.approx(1))


def test_a_large_write_locks_no_reader_out_before_its_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("retrieval.collection.store.catalogue.PATIENCE", 0)
    photos = Collection.from_vectors(tmp_path / "collection", VECTORS)
    with writing(photos.folder) as catalogue, catalogue.committing():
        catalogue.put("images", (Image(number, 0, 0, b"%099d" % number) for number in range(7, 50_000)))
        assert len(photos.search(id=1)) == 6
