import numpy as np
import pytest

from retrieval import Collection, InputError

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
