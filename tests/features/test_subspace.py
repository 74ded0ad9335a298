import jax
import numpy as np
import pytest
import scipy.linalg

from fieldjax import fit_fda, fit_pca

RANDOM = np.random.default_rng(0)
Y = np.arange(200) % 4 * (np.arange(200) % 7 > 0)
X = (RANDOM.normal(size=(200, 6)) + RANDOM.normal(size=(4, 6))[Y]) @ RANDOM.normal(size=(6, 6))


def assert_same_but_for_signs(ours, theirs, atol):
    np.testing.assert_allclose(ours * np.sign((ours * theirs).sum(0)), theirs, atol=atol)


@pytest.mark.parametrize("rows", [5, 200])
def test_pca_matches_an_svd(rows):
    u, s, _ = np.linalg.svd(X[:rows] - X[:rows].mean(0), full_matrices=False)
    x = X[:rows] + 1000
    assert_same_but_for_signs(fit_pca(x, 3)(x), (u * s)[:, :3], 2e-3)


def test_fda_solves_the_generalised_eigenproblem():
    means = np.stack([X[k == Y].mean(0) for k in range(4)])[Y]
    _, axes = scipy.linalg.eigh(np.cov(means.T, bias=True), np.cov((X - means).T, bias=True))
    ours = fit_fda(X, Y, 4, 3, shrinkage=0.0)(X)
    assert_same_but_for_signs(ours, (X - X.mean(0)) @ axes[:, :-4:-1], 1e-2)


def test_fda_ignores_units_and_constant_or_repeated_columns():
    clean = fit_fda(X, Y, 4, 3)(X)
    messy = np.column_stack([X * np.logspace(-4, 4, 6), X[:, 0], np.full(200, 0.3)])
    assert_same_but_for_signs(fit_fda(messy, Y, 4, 3)(messy), clean, 0.05)


def test_both_work_under_vmap():
    both = jax.vmap(lambda x: fit_fda(fit_pca(x, 6)(x), Y, 4, 2)(fit_pca(x, 6)(x)))
    first, second = both(np.stack([X, 3 * X]))
    assert_same_but_for_signs(first, second, 1e-2)


def test_too_many_components_are_refused():
    with pytest.raises(ValueError, match="allow 1 to 3"):
        fit_fda(X, Y, 4, 4)
    with pytest.raises(ValueError, match="allow 1 to 6"):
        fit_pca(X, 7)
