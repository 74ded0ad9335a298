"""The embedding, the gaps in it, and the views of a field."""

import jax
import numpy as np
import pytest
from fieldjax.adapt._absent import _marginal_prior
from fieldjax.adapt._embedding import Embedding
from fieldjax.adapt._gaps import Imputer
from fieldjax.adapt._neighbours import independence, neighbours_mean
from fieldjax.adapt._style import StylePrior
from fieldjax.adapt._views import FLOOR, Earlier, Reference, medians, view_maps
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from scipy.stats import kurtosis


def test_heavy_tails_are_drawn_in_and_can_be_let_out_again():
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=2000), random.lognormal(size=2000), random.random(2000) < 0.02]
    embedding = Embedding.fit(x, np.arange(2000), random)
    scores = embedding(x)
    assert kurtosis(x[:, 1]) > 10 and abs(kurtosis(scores[:, 1])) < 1
    np.testing.assert_allclose(scores[:, ::2], ((x - x.mean(0)) / x.std(0))[:, ::2], atol=1e-4)
    np.testing.assert_allclose(embedding.moved(x[:-1], scores[1:]), x[1:], atol=1e-3)


def test_a_gap_takes_its_conditional_mean():
    random = np.random.default_rng(0)
    loadings, noise = random.normal(size=(6, 3)), np.full(6, 0.1)
    x = np.where(random.random((30, 6)) < 0.4, np.nan, random.normal(size=(30, 6)))
    x[0], covariance = np.nan, loadings @ loadings.T + np.diag(noise)
    for row, found in zip(x, Imputer(loadings, noise).fill(x), strict=True):
        seen = ~np.isnan(row)
        expected = covariance[:, seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], row[seen])
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_medians_ignore_a_small_far_class_and_padding():
    x = np.random.default_rng(0).normal(size=(600, 2)).astype("f4")
    x[400:] += 8
    found = medians(x, np.float32(np.arange(600) < 500), Earlier.none(1, x))
    np.testing.assert_allclose(found, np.median(x[:500], 0), atol=0.15)


def test_the_neighbours_mean_is_shepards():
    random = np.random.default_rng(0)
    x, values, weights = random.normal(size=(30, 3)), random.random((30, 2)), random.random(30)
    near = (cdist(x, x) ** 2 + 0.5) ** -4 * weights * (1 - np.eye(30))
    found = jax.jit(neighbours_mean)(x, weights, values, 0.5)
    np.testing.assert_allclose(found, near @ values / near.sum(1, keepdims=True), atol=1e-4)


def test_views_match_the_moments_of_all_rows_so_far():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 3)) @ (np.eye(3) + 0.4 * random.normal(size=(3, 3))) * 3 + 5
    target = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 2]])
    colour = sqrtm(target + FLOOR * np.diag(target).mean() * np.eye(3))
    reference, old = Reference(target, colour, np.linalg.slogdet(colour)[1], 1.0, 3), x[1000:]
    rows = x[:1000].astype("f4")
    earlier = Earlier(np.array([3000.0]), old.sum(0, keepdims=True), old.T @ old)
    matrices, shifts, log_dets = view_maps(
        reference, rows, np.ones(1000), np.float32(4000), earlier
    )
    raw, scaled, aligned = x @ np.asarray(matrices) + np.asarray(shifts)
    np.testing.assert_allclose(raw, x, atol=1e-5)
    np.testing.assert_allclose([scaled.mean(0), aligned.mean(0)], 0, atol=1e-3)
    np.testing.assert_allclose(scaled.var(0), np.diag(target), rtol=0.02)
    np.testing.assert_allclose(np.cov(aligned.T), target, atol=0.12)
    np.testing.assert_allclose(log_dets, np.linalg.slogdet(matrices)[1], atol=1e-3)


@pytest.mark.parametrize("distinct", [20, 500])
def test_near_copies_share_one_vote(distinct):
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(distinct, 12)), 10, axis=0)
    x = random.permutation(x + 0.02 * random.normal(size=x.shape))
    votes = independence(jax.numpy.asarray(x), jax.numpy.ones(len(x)), 0.7)
    assert votes.sum() == pytest.approx(distinct, rel=0.1)


def test_a_marginal_prior_is_the_gaussian_of_the_other_columns():
    random, absent = np.random.default_rng(0), np.array([False, True, False])
    basis, spread, means = (
        random.normal(size=(3, 3)),
        random.random(3) + 1,
        random.normal(size=(2, 3)),
    )
    found = _marginal_prior(StylePrior(basis, 0, means @ basis, spread, *[None] * 4), absent)
    back, x = np.linalg.inv(basis), random.normal(size=3)
    covariance, apart = back.T * (1 + spread) @ back, (x - means)[:, ~absent]
    expected = (apart @ np.linalg.inv(covariance[np.ix_(~absent, ~absent)]) * apart).sum(1)
    squares = ((x @ found.basis - found.means) ** 2 / (1 + found.spread)).sum(1)
    np.testing.assert_allclose(squares, expected, rtol=0.02)
