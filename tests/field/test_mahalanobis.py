import jax
import numpy as np
import pytest

from fieldjax import fit_fbm
from fieldjax.field._mahalanobis import MahalanobisMqdf


def exact(x, weights, means, metrics, beta, gamma):
    """Eq. 16 by its normal equations in all d (d + 1) unknowns, as [matrix; shift]."""
    d = x.shape[1]
    rows = np.c_[x, np.ones(len(x))]
    penalty = np.append([beta * weights @ (x**2).sum(1) / d] * d, gamma * weights.sum())
    hessian = np.einsum("n,ni,nj,nab->iajb", weights, rows, rows, metrics).reshape(d * d + d, -1)
    slope = np.einsum("n,ni,nab,nb->ia", weights, rows, metrics, means - x)
    change = np.linalg.solve(hessian + np.diag(penalty.repeat(d)), slope.ravel())
    return change.reshape(-1, d) + np.eye(d + 1, d)


@pytest.mark.parametrize(("rows", "gamma"), [(60, 0.0), (60, 0.5), (4, 0.5)])
def test_conjugate_gradients_solve_equation_16(rows, gamma):
    random, y = np.random.default_rng(0), np.arange(300) % 3
    x = np.einsum("nd,nde->ne", random.normal(size=(300, 5)), random.normal(size=(3, 5, 5))[y])
    x += 3 * random.normal(size=(3, 5))[y]
    model = jax.jit(MahalanobisMqdf.fit, static_argnums=(2, 3))(x, y, 3, 3)
    variances, minor = map(np.asarray, model._spectrum())
    axes, means = np.asarray(model.axes), np.asarray(model.centres.means)
    covariances = np.einsum("ct,cta,ctb->cab", variances - minor, axes, axes) + minor * np.eye(5)

    x, y, weights = 1.3 * x[:rows] + 1, y[:rows], random.integers(3, size=rows).astype(float)
    (_, style), _ = fit_fbm(
        model, x[None], y[None], weights[None], beta=0.02, gamma=gamma, max_iter=1
    )
    found = np.vstack([style.matrix[0], style.shift])
    expected = exact(x, weights, means[y], minor * np.linalg.inv(covariances)[y], 0.02, gamma)
    euclidean = exact(x, weights, means[y], np.tile(np.eye(5), (rows, 1, 1)), 0.02, gamma)
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert np.abs(euclidean - expected).max() > 0.1
