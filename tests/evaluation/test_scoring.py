import json

import numpy as np
import pytest

from retrieval.data.dataset import Boxes, Dataset
from retrieval.evaluation.metrics import score_hamming
from retrieval.evaluation.scoring import score_encodings
from retrieval.evaluation.tasks.categories import score_categories
from retrieval.models.encoding import Encoding

SQUARE = [0, 0, 10, 10]


def dataset(labels, classes="ab", boxes=None):
    names = [str(index) for index in range(len(labels))]
    return Dataset(names, names, list(classes), np.array(labels, bool), boxes)


def encoding(probabilities, codes=0, semantic=0):
    shape = np.shape(probabilities)
    semantic = np.broadcast_to(np.uint8(semantic), (shape[0], 2))
    return Encoding.dense(
        probabilities=np.float32(probabilities),
        boxes=np.broadcast_to(np.float32(SQUARE), (*shape, 4)),
        embeddings=np.ones((shape[0], 1), np.float32),
        category_codes=np.broadcast_to(np.uint8(codes), shape)[..., None],
        codes_by_bits={8: semantic[:, :1], 16: semantic},
        ranking_codes=semantic,
    )


def test_entry_and_boxes_worked_on_paper():
    objects = [  # image, box, difficult
        (0, [0, 0, 10, 20], False),  # IoU exactly 0.5
        (1, [0, 0, 10, 21], False),
        (1, [20, 20, 30, 30], False),
        (2, SQUARE, True),  # only difficult: ignored
    ]
    image, corners, difficult = map(np.array, zip(*objects, strict=True))
    data = dataset([[1], [1], [1], [0], [1], [0]], "a", Boxes(image, 0 * image, corners, difficult))
    found = encoding([[0.9], [0.1], [0.1], [0.9], [0.9], [0.9]])
    figures = score_categories(found, found, data, data, np.array([0.5]), ["a"])
    assert (figures["entry_recall"], figures["entry_precision"]) == (2 / 3, 2 / 4)
    assert (figures["box_accuracy"], figures["box_accuracy_with_difficult"]) == (1 / 2, 2 / 3)


def test_column_map_worked_on_paper():
    # Image 3 holds the class and misses the column; image 1 enters without it. Nothing holds class b.
    data = dataset([[1, 0], [0, 0], [1, 0], [1, 0]])
    found = encoding([[1, 0], [1, 0], [1, 0], [0, 0]], codes=[[0b0], [0b1], [0b111], [0b0]])
    figures = score_categories(found, found, data, data, np.full(2, 0.5), "ab")
    assert figures["seen"] == pytest.approx({"map": (1 + 2 / 3) / 3, "map_in_column": (1 + 2 / 3) / 2})
    assert figures["unseen"]["map"] == pytest.approx((1 / 2 + 1 / 2 + (1 + 2 / 3)) / 2 / 3)
    assert figures["per_class"]["b"]["seen"]["map"] is None
    assert figures["box_accuracy"] is None


def test_classes_are_matched_by_name():
    data, found = dataset([[1, 0], [1, 0], [0, 1]], "ab"), encoding([[0, 0], [0, 0], [1, 1]])
    figures = score_categories(found, found, data, data, np.full(2, 0.5), ["b", "z"])
    assert list(figures["per_class"]) == ["b"]
    assert (figures["entry_recall"], figures["entry_precision"]) == (1, 1)
    assert score_categories(found, found, data, data, np.full(2, 0.5), "yz")["entry_recall"] is None


def test_hundreds_of_sparse_classes_give_plain_json():
    rng, classes = np.random.default_rng(0), [f"word {number}" for number in range(300)]
    sets = [dataset(rng.random((count, 300)) < 0.005, classes) for count in (40, 200)]
    found = [encoding(rng.random((len(side), 300)), 0, rng.integers(0, 256, (len(side), 2))) for side in sets]
    figures = score_encodings(
        *found, *sets, np.full(300, 0.9), lambda q, items: np.zeros((len(q), len(items)))
    )
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures
    expected = score_hamming(*(side.semantic_codes for side in found), *(side.labels for side in sets))
    assert (figures["hamming_map"], list(figures["hamming"])) == (expected.map, ["8", "16"])
    assert (
        figures["default_ranking"]["seen"]["queries_without_relevant"] == (expected.relevant == 0).sum() > 0
    )
