import jax
import numpy as np
import pytest

from fieldjax import Status, fit_fbm
from fieldjax.field._mahalanobis import MahalanobisMqdf
from fieldjax.sklearn import FieldQDF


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
    (_, style), info = fit_fbm(
        model, x[None], y[None], weights[None], beta=0.02, gamma=gamma, max_iter=1
    )
    found = np.vstack([style.matrix[0], style.shift])
    expected = exact(x, weights, means[y], minor * np.linalg.inv(covariances)[y], 0.02, gamma)
    euclidean = exact(x, weights, means[y], np.tile(np.eye(5), (rows, 1, 1)), 0.02, gamma)
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert np.abs(euclidean - expected).max() > 0.1
    assert info.status == Status.OK


def test_conjugate_gradients_say_when_they_have_not_converged():
    """Class variances that span ten orders of magnitude, and almost no penalty."""
    random, (g, y) = np.random.default_rng(0), np.divmod(np.arange(128) // 32, 2)
    axes = np.linalg.qr(random.normal(size=(2, 24, 24))).Q * np.logspace(0, -5, 24)[:, None]
    x = np.einsum("nd,nde->ne", random.normal(size=(128, 24)), axes[y])
    model = FieldQDF(1e-7, 0.0, 1, n_axes=20, smoothing=1.0, snt="mahalanobis")
    with pytest.warns(UserWarning, match="Conjugate gradients had not converged"):
        model.fit(x, y, g)
    model.set_params(max_iter=0).fit(x, y, g)
    with pytest.warns(UserWarning, match="'new'.* not converged"):
        model.predict(x[g == 0], "new", known=y[g == 0])
