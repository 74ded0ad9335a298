import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from fieldjax.learners._local import DISCARDS, local_correction


@pytest.mark.parametrize(("rows", "count"), [(40, 12), (300, 140)])
def test_it_mixes_kernel_ridge_regressions_that_leave_each_row_out(rows, count):
    random, ridges = np.random.default_rng(0), np.array([0.1, 2.0])
    z, leads = random.normal(size=(2, rows, 2))
    residuals = np.sin(z) - 0.4 * leads + 0.3 * random.normal(size=z.shape)
    log_prior = random.normal(size=(2, len(DISCARDS)))
    kernel, known = np.exp(-cdist(z, z, "cityblock")), np.arange(count)

    def fitted(some, targets, ridge):
        gram = kernel[np.ix_(some, some)] + ridge * np.eye(len(some))
        return kernel[:, some] @ np.linalg.solve(gram, targets[some])

    changes, scores = [], []
    for ridge in ridges:
        for discard in DISCARDS:
            targets = residuals + discard * leads
            held_out = [targets[k] - fitted(np.delete(known, k), targets, ridge)[k] for k in known]
            scores.append(-count * np.log(np.square(held_out).sum() / count + 0.1))
            changes.append(fitted(known, targets, ridge) - discard * leads)
    expected = np.tensordot(softmax(log_prior.ravel() + scores), changes, 1)

    found = local_correction(
        jnp.float32(z),
        weights=jnp.float32(np.arange(rows) < count),
        residuals=jnp.float32(residuals),
        leads=jnp.float32(leads),
        ridges=ridges,
        log_prior=jnp.float32(log_prior),
        least_error=0.1,
    )
    np.testing.assert_allclose(found, expected, atol=0.01)
