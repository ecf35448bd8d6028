import math
from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, dcg_score, log_loss

from retrieval.data.batching.targets import Targets
from retrieval.models.losses import baselines, localisation, pairwise
from retrieval.models.losses.labels import sigmoid_label_loss, softmax_label_loss
from retrieval.models.losses.ranking import smooth_hamming_ranking
from retrieval.models.losses.triplets import category_triplet_loss, semantic_triplet_loss


def hinge(anchor, positive, negative):
    return max(0, 1 - math.dist(anchor, negative) ** 2 + math.dist(anchor, positive) ** 2)


@pytest.fixture(params=range(3))
def labels(request):
    torch.manual_seed(request.param)
    labels = (torch.rand(7, 4) < 0.45).float()
    labels[0], labels[:, 0] = 0, 0  # an image with no labels, and a class with no positives
    return labels


def test_category_triplets_match_a_loop(labels):
    codes = torch.randn(7, 4, 3)
    terms = [
        [
            hinge(*codes[[a, p, n], j])
            for a, p, n in permutations(range(7), 3)
            if has[a] and has[p] and not has[n]
        ]
        for j, has in enumerate(labels.T)
    ]
    expected = np.mean([np.mean(of_class) for of_class in terms if of_class])
    assert category_triplet_loss(codes, labels).item() == pytest.approx(expected, rel=1e-4)


def test_semantic_triplets_match_a_loop(labels):
    codes, total, weights = torch.randn(7, 5), 0, 0
    for a, p, n in permutations(range(7), 3):
        weight = max(0, 2 ** (labels[a] @ labels[p]) - 2 ** (labels[a] @ labels[n]))
        total, weights = total + weight * hinge(*codes[[a, p, n]]), weights + weight
    assert semantic_triplet_loss(codes, labels).item() == pytest.approx(float(total / weights), rel=1e-4)


def test_a_batch_with_no_triplet_has_no_loss():
    assert category_triplet_loss(torch.randn(3, 2, 4), torch.zeros(3, 2)) == 0
    assert semantic_triplet_loss(torch.randn(3, 4), torch.ones(3, 2)) == 0


def test_softmax_label_loss_by_hand():
    scores = torch.tensor([[1.0, 2, 5], [3, 1, 4]]).log()
    expected = (math.log(8) + math.log(4)) / 2 / 2
    assert softmax_label_loss(scores, torch.tensor([[1.0, 1, 0], [0, 0, 0]])).item() == pytest.approx(
        expected
    )


def test_sigmoid_label_loss_matches_scikit_learn(labels):
    logits = torch.randn(7, 4)
    expected = 4 * log_loss(labels.flatten(), logits.sigmoid().flatten())
    assert sigmoid_label_loss(logits, labels).item() == pytest.approx(expected, rel=1e-5)


def test_smooth_ranking_is_exact_for_binary_codes_without_ties():
    relevant = torch.tensor([[0.0, 1, 1, 0, 0, 1, 0, 0, 1]])
    precision, gain = smooth_hamming_ranking(torch.arange(9.0)[None], 8, relevant, 3 * relevant)
    assert precision.item() == pytest.approx(average_precision_score(relevant[0], -np.arange(9)))
    assert gain.item() == pytest.approx(dcg_score(3 * relevant, -np.arange(9)[None]))


@pytest.mark.parametrize(("classes", "bits"), [(20, 16), (20, 64), (20, 48), (100, 32)])
def test_hash_centres_are_far_apart(classes, bits):
    torch.manual_seed(0)
    centres = baselines.hash_centres(classes, bits)
    assert centres.abs().eq(1).all()
    assert (centres @ centres.T).triu(1).max() <= (0 if bits in (16, 64) else 0.65 * bits)


def targets_of(labels, index=None, epoch=0):
    return Targets(
        labels, None, None, None, True, torch.arange(len(labels)) if index is None else index, epoch
    )


def softplus(value):
    return math.log1p(math.exp(value))


# The first two images are similar, and the third is like neither.
CODES, LABELS = torch.tensor([[1.0, 2], [0.5, -1], [-2, 1]]), torch.tensor([[1.0, 0], [1, 0], [0, 1]])
SQUARED_ERROR = (0 + 1 + 0.25 + 0 + 1 + 0) / 6


def test_dpsh_by_hand_and_against_the_codes_of_earlier_batches():
    loss = pairwise.DPSH(2, 2, 9)
    similar = softplus(-2.5) + softplus(-0.625) + softplus(-2.5) + 2 * softplus(0.75)
    pairs = (similar + 2 * softplus(0) + 2 * softplus(-1)) / 9
    assert loss(CODES, targets_of(LABELS)).item() == pytest.approx(pairs + 0.1 * SQUARED_ERROR)
    later = loss(torch.tensor([[1.0, 1]]), targets_of(LABELS[2:], torch.tensor([7])))
    assert later.item() == pytest.approx((softplus(1.5) + softplus(-0.25) + softplus(0.5) + softplus(-1)) / 4)


def test_dpsh_banks_the_first_code_of_an_image_that_a_batch_repeats():
    generator, loss = torch.Generator().manual_seed(0), pairwise.DPSH(64, 2, 9)
    codes, index = torch.randn(512, 64, generator=generator), torch.randint(9, (512,), generator=generator)
    loss(codes, targets_of(LABELS[index % 3], index))
    assert torch.equal(loss.bank, codes[[index.tolist().index(image) for image in range(9)]])


@pytest.mark.parametrize(("epoch", "beta"), [(3, 1), (12, 2)])
def test_hashnet_by_hand(epoch, beta):
    a, b, c = (beta * CODES).tanh()
    expected = softplus(-5 * a @ b) + (softplus(5 * a @ c) + softplus(5 * b @ c)) / 2
    assert pairwise.HashNet(2, 2, 9)(CODES, targets_of(LABELS, epoch=epoch)).item() == pytest.approx(expected)


def test_dsh_by_hand():
    pairs, off_corners = (9.25 + (12 - 10) + (12 - 10.25)) / 2 / 3, (1 + 0.5 + 1) / 3
    loss = pairwise.DSH(2, 2, 9, margin=6)
    assert loss(CODES, targets_of(LABELS)).item() == pytest.approx(pairs + 0.01 * 2 * off_corners)


def test_dtsh_by_hand():
    triplets = (softplus(0 + 0.75 + 1) + softplus(-1 + 0.75 + 1)) / 2
    assert pairwise.DTSH(2, 2, 9)(CODES, targets_of(LABELS)).item() == pytest.approx(triplets + SQUARED_ERROR)


def test_dch_by_hand():
    def distance(first, second):
        return 1 - float(first @ second / first.norm() / second.norm())

    a, b, c = CODES.tanh()
    similar = math.log(distance(a, b) / 3) + math.log(1 + 3 / distance(a, b))
    dissimilar = (math.log(1 + 3 / distance(a, c)) + math.log(1 + 3 / distance(b, c))) / 2
    corners = sum(math.log(1 + distance(code.abs(), torch.ones(2)) / 3) for code in (a, b, c)) / 3
    loss = pairwise.DCH(2, 2, 9, gamma=3)
    assert loss(CODES, targets_of(LABELS)).item() == pytest.approx(similar + dissimilar + 0.1 * corners, 1e-5)


def test_greedyhash_by_hand_and_its_gradient_passes_the_signs():
    loss, codes = baselines.GreedyHash(2, 2, 9), CODES.clone().requires_grad_()
    loss.classify.weight.data = torch.eye(2)
    value = loss(codes, targets_of(LABELS))
    assert value.item() == pytest.approx((softplus(0) + 2 * softplus(-2)) / 3 + 0.1 * 2.125 / 6)
    value.backward()
    assert codes.grad[0].tolist() == pytest.approx([-0.5 / 3, 0.5 / 3 + 0.1 * 3 / 6])


def test_hyp2_by_hand():
    loss = baselines.HyP2(2, 4, 9)
    loss.proxies.data = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
    codes, labels = torch.tensor([[3.0, 4], [1, 0]]), torch.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]])
    pull, push, pair = (0.4 + 0.2 + 2 + 1) / 4, 1 / 4, 0.6
    assert loss(codes, targets_of(labels)).item() == pytest.approx(pull + push + pair / 2)


def test_csq_pulls_toward_the_majority_of_the_centres():
    loss, labels = baselines.CSQ(8, 4, 9, quantisation_weight=0), torch.tensor([[1.0, 1, 1, 0]])
    majority = loss.centres[:3].sum(0, keepdim=True).sign()
    assert loss(0.5 * majority, targets_of(labels)).item() == pytest.approx(
        -math.log((math.tanh(0.5) + 1) / 2)
    )


def test_orthohash_by_hand():
    loss = baselines.OrthoHash(8, 2, 9)
    expected = math.log(1 + math.exp(-8 * (1 - 0.2)))
    assert loss(loss.centres[:1], targets_of(torch.tensor([[1.0, 0]]))).item() == pytest.approx(
        expected, rel=1e-3
    )


def test_activation_overlap_prefers_the_box_around_the_excited_cells():
    logits, fine = torch.full((1, 4, 4, 1), -5.0), torch.zeros(1, 8, 8, 2)
    logits[0, :2, 2:], fine[0, :4, 4:, 0] = 5, 1
    boxes = torch.tensor([[[0, 0, 1, 1], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1]]])
    whole, right, wrong = localisation.cam_iou(logits, fine, boxes).flatten().tolist()
    assert right > 0.9
    assert whole == pytest.approx(0.25, abs=0.03)
    assert wrong < 0.01


def test_refinement_loss_counts_only_proposals_near_an_object():
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0.6, 0.6, 1, 1]]])
    objects, ious = torch.tensor([[[0, 0, 0.5, 0.6]]]), torch.tensor([[[0.83], [0.0]]])
    assert localisation.refinement_loss(boxes, boxes, objects, ious).item() == pytest.approx(0.2 / 4)
