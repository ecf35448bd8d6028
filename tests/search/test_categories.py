import numpy as np
import pytest

from retrieval import InputError
from retrieval.search.categories import CategoryTable

THRESHOLDS = np.array([0.2, 0.7, 1.0, 0.5])


def images(count):
    rng = np.random.default_rng(0)
    return rng.random((count, 4), np.float32), rng.integers(0, 256, (count, 4, 2), np.uint8)


def test_each_class_of_a_query_is_searched_in_its_own_column():
    probabilities, codes = images(300)
    table = CategoryTable(THRESHOLDS, bits=16)
    table.add(probabilities[:100], codes[:100])
    table.add(probabilities[100:], codes[100:])
    found = table.search(np.array([0.3, 0.6, 0.9, 0.8]), codes[0], k=20)
    assert list(found) == [3, 0]
    for label, hits in found.items():
        column = [image for image in range(300) if probabilities[image, label] > THRESHOLDS[label]]
        expected = sorted((np.bitwise_count(codes[i, label] ^ codes[0, label]).sum(), i) for i in column)
        assert list(zip(*hits, strict=True)) == expected[:20]
        assert table.column(label).tolist() == column
    assert len(table) == (probabilities > THRESHOLDS).sum()
    assert table.search_column(2, codes[:3, 2], k=5).ids.shape == (3, 0)


def test_given_ids_and_images_that_enter_nothing():
    table, codes = CategoryTable([0.2], bits=8), np.zeros((2, 1, 1), np.uint8)
    table.add(np.array([[0.9], [0.2]], np.float32), codes, ids=[7, 40])
    table.add(np.array([[0.0], [0.3]]), codes)
    assert table.column(0).tolist() == [7, 42]
    assert table.search(np.array([0.1]), codes[0], k=3) == {}


def test_bad_input_changes_nothing():
    probabilities, codes = images(5)
    table = CategoryTable(THRESHOLDS, bits=16)
    with pytest.raises(InputError, match=r"\(n, 4\) probabilities"):
        table.add(probabilities[:, :3], codes)
    with pytest.raises(InputError, match="from 0 to 3"):
        table.add_entries([0, 1], [0, 4], codes[:2, 0])
    assert len(table) == 0
