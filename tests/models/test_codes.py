import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import f1_score

from retrieval.common.linalg import itq
from retrieval.errors import InputError
from retrieval.evaluation.metrics import score_hamming
from retrieval.models.encoding import Encoding
from retrieval.models.network.calibration import Calibration, as_if_unseen, best_threshold
from retrieval.models.network.coders import CategoryCoder, SemanticCoder
from retrieval.models.network.layers import principal_axes
from retrieval.models.ranking import Ranking, SharedLabelRanking, load_ranking
from retrieval.models.vectors import pack_codes


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def asking(probabilities, codes):
    nothing = np.empty((*probabilities.shape, 0))
    return Encoding.dense(probabilities, nothing, codes, nothing, {8: codes}, codes)


def test_calibration_recovers_the_true_logits_and_the_best_threshold():
    truth = 2 * torch.randn(4000, 3) - 2
    labels, calibration = truth.sigmoid().bernoulli(), Calibration(3)
    distorted = 2 * truth + torch.tensor([1.0, 2, 3])
    calibration.fit(distorted, labels)
    assert (calibration(distorted) - truth).abs().mean() < 0.15
    chances, flat = truth.sigmoid().flatten(), labels.flatten()
    best = max(f1_score(flat, chances > cut) for cut in np.linspace(0.1, 0.7, 13))
    assert f1_score(flat, chances > best_threshold(chances, flat)) > best - 0.005


def test_simulated_images_are_as_unsure_as_the_held_out_ones():
    labels, held_labels = ((torch.rand(n, 5) < 0.3).float() for n in (200, 100))
    held = 2 * held_labels - 1 + torch.randn(100, 5)
    unseen = as_if_unseen(30 * labels - 15, labels, held, held_labels, 600)
    for value in (0, 1):
        assert abs(unseen[labels.repeat(3, 1) == value].mean() - held[held_labels == value].mean()) < 0.02


def test_principal_axes_match_scikit_learn_and_itq_lowers_the_quantisation_error():
    vectors = torch.randn(300, 10) * torch.arange(1, 11)
    vectors -= vectors.mean(0)
    axes, turned = principal_axes(vectors, 4), itq(vectors, 4)
    np.testing.assert_allclose(np.abs(PCA(4).fit(vectors).components_ @ axes.numpy()), np.eye(4), atol=1e-3)
    torch.testing.assert_close(turned @ turned.T, axes @ axes.T, atol=1e-4, rtol=0)
    assert (vectors @ turned).abs().sum() > (vectors @ axes).abs().sum()


@pytest.mark.parametrize(("margin", "doubt", "least"), [(3, 2, 0.95), (8, 0.5, 0.98)], ids=["unsure", "sure"])
def test_semantic_codes_rank_shared_labels_first(margin, doubt, least):
    labels = (torch.rand(300, 6) < 0.25).float()
    probabilities, coder = ((margin + 1) * (2 * labels - 1)).sigmoid(), SemanticCoder(6, (16, 32), width=96)
    unseen = (margin * (2 * labels.repeat(5, 1) - 1) + doubt * torch.randn(1500, 6)).sigmoid()
    coder.fit(probabilities, labels, unseen, steps=300)
    for values in coder(probabilities).split((16, 32), 1):
        codes, truth = pack_codes(values.numpy()), labels.bool().numpy()
        assert score_hamming(codes, codes, truth, truth).map > least


def test_category_codes_keep_kinds_apart_and_false_entries_last():
    kinds = torch.arange(240) % 4
    appearances = (torch.randn(4, 16)[kinds] + 0.4 * torch.randn(240, 16))[:, None]
    labels = (torch.arange(240) < 160).float()[:, None]
    probabilities, figures = 0.55 + 0.4 * labels, []
    for steps in (0, 100):
        coder = CategoryCoder(1, 16, 32)
        coder.fit(appearances, labels, probabilities, steps)
        codes = pack_codes(coder(appearances, probabilities)[:, 0].numpy())
        same_kind, member = np.eye(4, dtype=bool)[kinds[:160]], labels.bool().numpy()
        assert score_hamming(codes[:160], codes[:160], same_kind, same_kind).map > 0.9
        figures.append(score_hamming(codes[:160], codes, member[:160], member).map)
    assert figures[1] > figures[0] + 0.02


@pytest.mark.parametrize(("classes", "bits"), [(3, 64), (20, 64), (20, 20), (300, 64)])
def test_default_ranking_follows_the_chance_of_a_shared_label(classes, bits):
    rng = np.random.default_rng(0)
    probabilities = np.full((1500, classes), 0.002, np.float32)
    probabilities[np.arange(1500)[:, None], rng.integers(classes, size=(1500, 2))] = rng.uniform(
        0.5, 1, (1500, 2)
    )
    ranking = load_ranking(SharedLabelRanking.fit(probabilities, bits, seed=0).arrays())
    codes = ranking.encode(probabilities, None)
    assert codes.shape[1] * 8 <= bits
    scores = ranking.similarity(asking(probabilities[:70], codes[:70]), codes)
    stored = ranking.centroids[codes[:, ranking.groups], np.arange(classes)]
    chance = 1 - np.prod(1 - probabilities[:70, None] * stored, axis=-1)
    np.testing.assert_allclose(-np.expm1(-scores), chance, atol=2e-4)
    exact = 1 - np.prod(1 - probabilities[:70, None] * probabilities, axis=-1)
    assert np.corrcoef(chance.ravel(), exact.ravel())[0, 1] > 0.93


def test_plain_ranking_is_minus_the_hamming_distance():
    codes = np.random.default_rng(0).integers(256, size=(30, 3), dtype=np.uint8)
    queries, bits = asking(np.zeros((30, 1)), codes), np.unpackbits(codes, axis=1)
    np.testing.assert_array_equal(-Ranking().similarity(queries, codes), (bits[:, None] != bits).sum(-1))
    with pytest.raises(InputError, match=r"\(items, 3\) uint8"):
        Ranking().similarity(queries, codes[:, :2])
