"""The closed forms of the weighted model, against refits in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fieldjax.kernel import _ridge
from fieldjax.kernel._spans import HeldOutRows, held_out_logits
from fieldjax.kernel._weighted import ClassKernels, Metric, cue_distances, inverse_factor

X = np.random.default_rng(0).normal(size=(40, 5)).astype("f4") / 2
Y = np.arange(40) % 3
METRIC = Metric(np.ones(5, "f4"), np.ones(5, "f4"), np.array([0.5, 0.2], "f4"), (2, 3))
GAPS = np.abs(X[:, None] - X).astype(float)
D = np.stack([(g * (l + g)).sum(-1) for g, l in [(GAPS[..., :2], 0.5), (GAPS[..., 2:], 0.2)]])  # noqa: E741
GRAM, TARGETS = np.exp(-D.sum(0)), np.eye(3)[Y]


def test_cue_distances():
    np.testing.assert_allclose(cue_distances(X, X, METRIC), D, rtol=1e-5)


def test_a_wide_cue_that_ends_within_a_block():
    u, v = np.split(np.random.default_rng(0).normal(size=(12, 73)).astype("f4"), [5])
    gaps = np.abs(u[:, None] - v).astype(float)
    terms = gaps * (np.repeat(METRIC.linear, (3, 70)) + gaps)
    found = cue_distances(u, v, Metric(None, None, METRIC.linear, (3, 70)))
    np.testing.assert_allclose(found, [terms[..., :3].sum(2), terms[..., 3:].sum(2)], rtol=1e-5)


@pytest.mark.parametrize("prototypes", [40, 15])
def test_ridge_scores_are_those_of_a_fit_without_the_row(prototypes):
    k = GRAM[:, :prototypes]

    def predictions(without):
        rows, columns = np.arange(40) != without, np.arange(prototypes) != without
        design, gram = k[rows][:, columns], k[:prototypes][columns][:, columns]
        weights = np.linalg.solve(design.T @ design + 0.1 * gram, design.T @ TARGETS[rows])
        return k[:, columns] @ weights

    labels = np.append(Y[:prototypes], [-1, -1])
    v = np.vstack([X[:prototypes], X[:2]])  # padding
    if prototypes == 40:
        weights, scores = _ridge.solve_exact(cue_distances(v, v, METRIC).sum(0), labels, 3, 0.1)
    else:
        weights, scores = _ridge.solve_sparse((X, Y), (v, labels), METRIC, 3, 0.1)
    expected = [predictions(without=i)[i] for i in range(prototypes)]
    np.testing.assert_allclose(scores[:-2], expected, atol=2e-3)
    np.testing.assert_allclose(k @ weights[:-2], predictions(without=None), atol=2e-3)
    assert not weights[-2:].any()


def test_the_gradient_of_the_inverse_factor():
    def of_width(rho):
        return inverse_factor(jnp.exp(-rho * D.sum(0)), 0.5)

    def exact(rho):
        return np.linalg.inv(np.linalg.cholesky(GRAM**rho + 0.5 * np.eye(40)))

    expected = (exact(1 + 1e-6) - exact(1 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jvp(of_width, (1.0,), (1.0,))[1], expected, atol=1e-4)


def test_span_residuals_are_those_of_a_class_without_the_row():
    members = np.array([[0, 3, 6, 9], [1, 4, -1, -1], [2, -1, -1, -1]])
    rho = np.array([[1, 0.2], [0.3, 0.3], [0.1, 2]])
    kernels = ClassKernels(rho, gain=np.ones(3), noise=0.05, ridge_gain=0.0)

    def residual(i, k):
        others = [j for j in members[k] if j not in (i, -1)]
        gram = np.exp(-np.tensordot(rho[k], D, 1)) + 0.05 * np.eye(40)
        return 1.05 - gram[i, others] @ np.linalg.solve(gram[others][:, others], gram[i, others])

    rows = HeldOutRows(np.arange(40), Y, Y, TARGETS, D[:, members])
    within = D[:, members[..., None], members[:, None]]
    logits = jax.jit(held_out_logits)(kernels, rows, within, members)
    expected = [[-np.log(residual(i, k) / 1.05) for k in range(3)] for i in range(40)]
    np.testing.assert_allclose(logits, expected, atol=1e-4)
