import doctest

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import chi2_kernel, linear_kernel, rbf_kernel
from sklearn.svm import SVC

from retrieval import InputError
from retrieval.feedback.svm import dual
from retrieval.feedback.svm import machine as svm
from retrieval.feedback.svm.machine import KernelSVM

KERNELS = {
    "gaussian": lambda a, b: rbf_kernel(a, b, gamma=0.7),
    "linear": linear_kernel,
    "chi2": lambda a, b: chi2_kernel(a, b, gamma=0.7),
}


def problem(case, seed):
    random = np.random.default_rng(seed)
    count, dimensions = {"two": (2, 3), "wide": (40, 90), "line": (60, 1)}.get(case, (90, 6))
    labels = np.arange(count) % 3 == 0
    points = random.random((count, dimensions)) + 0.15 * labels[:, None]
    weights = np.ones(count) if case in ("plain", "tiny cost") else random.uniform(0.05, 3, count)
    if case == "duplicates":  # some with opposite labels
        points[40:80] = points[:40]
    elif case == "identical":
        points[:] = 0.5
    elif case == "one positive":
        labels[1:] = False
    elif case == "zero weights":
        weights[5::4] = 0
    elif case == "empty bins":
        points[points < 0.6] = 0
    return points, labels, weights * (1e-3 if case == "tiny cost" else 1), random.random((30, dimensions))


CASES = ["plain", "weighted", "two", "wide", "line", "duplicates", "identical"]
CASES += ["one positive", "zero weights", "empty bins", "tiny cost"]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("case", CASES)
def test_decision_values_match_scikit_learn(kernel, case):
    for seed, cost in enumerate([0.3, 1, 3 if kernel == "linear" else 20]):  # LIBSVM crawls beyond that
        points, labels, weights, others = problem(case, seed)
        kept, reference = weights > 0, SVC(C=cost, kernel="precomputed", tol=1e-6)
        reference.fit(KERNELS[kernel](points[kept], points[kept]), labels[kept], weights[kept])
        expected = reference.decision_function(KERNELS[kernel](others, points[kept]))
        found = KernelSVM(kernel, cost, gamma=0.7).fit(points, labels, weights).decision_function(others)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_squared_hinge_is_a_hard_margin_with_a_ridge():
    points, labels, weights, others = problem("weighted", 0)
    reference = SVC(C=1e6, kernel="precomputed", tol=1e-9)
    reference.fit(KERNELS["gaussian"](points, points) + np.diag(1 / weights), labels)
    found = KernelSVM(gamma=0.7, squared=True).fit(points, labels, weights).decision_function(others)
    np.testing.assert_allclose(
        found, reference.decision_function(KERNELS["gaussian"](others, points)), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_duality_gap_is_left_on_nearly_singular_problems(seed):
    points, labels, weights, _ = problem(["line", "duplicates"][seed % 2], seed)
    gram, signs = torch.tensor(rbf_kernel(points, gamma=0.2)), torch.tensor(labels * 2.0 - 1)
    costs = torch.tensor(weights * 10.0 ** (seed // 2 - 2))
    coefficients, _ = dual.solve_dual(gram, signs, costs)
    outputs = gram @ coefficients
    loss = costs @ (1 - signs * (outputs + dual.best_bias(outputs, signs, costs))).clamp(min=0)
    assert float(loss + coefficients @ outputs) == pytest.approx(float(signs @ coefficients), rel=1e-6)
    assert abs(coefficients.sum()) < 1e-6 * costs.max()


def test_a_warm_start_takes_fewer_steps_to_the_same_answer(clusters):
    points, truth = clusters(350)
    gram, signs = torch.tensor(rbf_kernel(points.astype(float))), torch.tensor(truth * 2.0 - 1)
    costs = torch.full((350,), 10.0, dtype=torch.float64)
    before, _ = dual.solve_dual(gram[:345, :345], signs[:345], costs[:345])
    cold, cold_steps = dual.solve_dual(gram, signs, costs)
    warm, warm_steps = dual.solve_dual(gram, signs, costs, torch.nn.functional.pad(before, (0, 5)))
    assert warm_steps < cold_steps <= 10
    torch.testing.assert_close(warm, cold)
    grown = (
        KernelSVM(cost=10, gamma=1 / 24).fit(points[:300], truth[:300]).fit(points, truth, warm_start=True)
    )
    torch.testing.assert_close(grown.coefficients, cold)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KernelSVM("cubic"), "kernel must be"),
        (lambda: KernelSVM(cost=0), "cost must be"),
        (lambda: KernelSVM().fit([[0], [1]], [1, 1]), "relevant and an irrelevant"),
        (lambda: KernelSVM().fit([[0], [1]], [1]), "as many labels"),
        (lambda: KernelSVM().fit([[0], [1]], [1, 0], [1, -1]), "negative"),
        (lambda: KernelSVM("chi2").fit([[0], [-1]], [1, 0]), "histograms"),
        (lambda: KernelSVM().decision_function([[0]]), "Fit the SVM"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_docstring_runs():
    assert doctest.testmod(svm) == (0, 2)
