import chex
import numpy as np
import pytest

from fieldjax import Mqdf, NearestMean, Status, bdr, tbr
from fieldjax.field._long_field import LONG
from tests import oracle

ROWS = LONG + 11  # the chunks overlap
X, Y = oracle.styled(0, fields=2, rows=ROWS, spread=1.0)
MODEL = NearestMean.fit(X[0], Y[0], 3)


def padded(a, value):
    return np.pad(a, [(0, ROWS - len(a))] + [(0, 0)] * (a.ndim - 1), constant_values=value)


@pytest.mark.parametrize(("beta", "gamma"), [(0.1, 0.0), (0.1, 0.5), (0.01, 0.0)])
def test_tbr_matches_the_oracle(beta, gamma):
    found, info = tbr(MODEL, X[1], beta=beta, gamma=gamma)
    labels = oracle.tbr(X[1], np.asarray(MODEL.means), beta, gamma)
    assert np.mean(found.labels == labels) > 0.999 > np.mean(bdr(MODEL, X[1]) == labels)
    matrix, shift, loss = oracle.snt(X[1], MODEL.means[found.labels], beta, gamma)
    np.testing.assert_allclose(found.rows, X[1] @ matrix + shift, atol=1e-4)
    np.testing.assert_allclose(found.style(X[1]), found.rows, atol=1e-4)
    np.testing.assert_allclose(info.objective, loss, rtol=1e-4)


def test_a_field_far_from_the_training_rows_keeps_its_digits():
    x, weights = X[1] + 1000, np.random.default_rng(0).random(ROWS, np.float32)
    found, _ = tbr(MODEL, x, weights, beta=0.0, gamma=0.0, known=Y[1])
    matrix, shift, _ = oracle.snt(x, MODEL.means[Y[1]], 0.0, 0.0, weights)
    np.testing.assert_allclose(found.style.matrix, matrix, atol=1e-3)
    np.testing.assert_allclose(found.rows, x @ matrix + shift, atol=5e-3)


def test_padding_a_short_field_into_a_long_one_changes_nothing():
    model, x = Mqdf.fit(X[0], Y[0], 3, n_axes=2, delta=0.5), X[1, :200]
    known = np.where(np.arange(200) < 10, (Y[1, :200] + 1) % 3, -1)
    short = tbr(model, x, beta=0.1, known=known)
    long, info = tbr(
        model, padded(x, np.nan), padded(np.ones(200), 0), beta=0.1, known=padded(known, -1)
    )
    assert np.isfinite(long.rows).all()
    np.testing.assert_array_equal(long.labels[:200], short[0].labels)
    chex.assert_trees_all_close(
        (long.rows[:200], long.style, info),
        (short[0].rows, short[0].style, short[1]),
        atol=1e-4,
        rtol=1e-4,
    )


def test_statuses():
    x = X[1].copy()
    x[:, 4] = 1
    found, info = tbr(MODEL, x, beta=0.0, gamma=0.0)
    assert info.status == Status.SINGULAR
    np.testing.assert_array_equal(found.rows, x)
    x[5, 0] = np.nan
    assert tbr(MODEL, x, beta=0.1, gamma=0.0)[1].status == Status.NOT_FINITE
