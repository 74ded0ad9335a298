import chex
import numpy as np
import pytest

from fieldjax import NearestMean, bdr, fit_fbm
from fieldjax.core._pytree import pytree
from tests import oracle


@pytree
class ByRows(NearestMean):
    """The same model, which FBM does not know to be NCM."""

    def refit(self, sums):
        return ByRows(**vars(super().refit(sums)))


@pytest.mark.parametrize(("offset", "gamma", "rounds"), [(0, 0.0, 0), (0, 0.4, 3), (1000, 0.0, 3)])
def test_sums_by_class_give_what_the_rows_give(offset, gamma, rounds):
    x, y = oracle.styled(0, fields=5)
    x, weights = x + offset, np.random.default_rng(0).integers(3, size=y.shape).astype(float)
    weights[3], weights[4, y[4] == 0] = 0, 0  # a field of padding, and one that lacks a class
    model = NearestMean.fit(x.reshape(-1, 5), y.ravel(), 4)  # and no field has the last class
    results = []
    for start in model, ByRows(**vars(model)):
        beta = 0.05 / (1 + offset**2 / 10)
        (fitted, styles), info = fit_fbm(
            start, x, y, weights, beta=beta, gamma=gamma, max_iter=rounds
        )
        z = x.astype(float) @ np.asarray(styles.matrix) + np.asarray(styles.shift)[:, None]
        results.append((fitted.means - offset, z - offset, styles.status, info.objective / 100))
    chex.assert_trees_all_close(*results, atol=2e-3)


def test_chunks_of_a_long_table_count_each_row_once():
    x, y = np.random.default_rng(0).normal(size=(2500, 1024)), np.arange(2500) % 3
    model = NearestMean.fit(x, y, 3)
    np.testing.assert_array_equal(model.counts, np.bincount(y))
    np.testing.assert_allclose(model.means, [x[y == c].mean(0) for c in range(3)], atol=1e-4)


def test_fields_that_go_one_at_a_time_match_the_paper():
    x, y = oracle.styled(0, fields=3, rows=4500, features=32, classes=7, spread=0.5)
    rows, labels = x.reshape(-1, 32), y.ravel()
    (model, _), _ = fit_fbm(NearestMean.fit(rows, labels, 7), x, y, beta=0.1, gamma=0.5, max_iter=2)
    means = oracle.fbm(rows, labels, np.arange(len(rows)) // 4500, 0.1, 0.5, 2)
    np.testing.assert_allclose(model.means, means, atol=1e-3)
    np.testing.assert_array_equal(bdr(model, rows), oracle.nearest(rows, means))
