"""The embedding, the gaps in it, and the views of a field."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.stats import kurtosis

from fieldjax.classify._stats import ClassStats
from fieldjax.learners._embedding import fit_embedding
from fieldjax.learners._gaps import Imputer
from fieldjax.learners._screening import distinct_columns, informative_columns
from fieldjax.learners._views import Moments, Views, copy_factors
from fieldjax.sources._fields import FieldRows, field_moments


def test_heavy_tails_are_drawn_in_and_can_be_let_out_again():
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=2000), random.lognormal(size=2000), random.random(2000) < 0.02]
    embedding = fit_embedding(x, np.arange(2000) % 2, np.zeros(2000, int), screens=True)
    scores = embedding(x)
    assert kurtosis(x[:, 1]) > 10 and abs(kurtosis(scores[:, 1])) < 1
    np.testing.assert_allclose(scores[:, ::2], ((x - x.mean(0)) / x.std(0))[:, ::2], atol=1e-4)
    np.testing.assert_allclose(embedding.moved(x[:-1], scores[1:]), x[1:], atol=1e-3)


def test_a_gap_takes_its_conditional_mean():
    random = np.random.default_rng(0)
    loadings, noise = random.normal(size=(6, 3)), np.full(6, 0.1)
    x = np.where(random.random((30, 6)) < 0.4, np.nan, random.normal(size=(30, 6)))
    x[0], covariance = np.nan, loadings @ loadings.T + np.diag(noise)
    for row, found in zip(x, Imputer(loadings, noise)(x), strict=True):
        seen = ~np.isnan(row)
        expected = covariance[:, seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], row[seen])
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_medians_ignore_a_small_far_class_and_padding():
    x = np.random.default_rng(0).normal(size=(600, 2)).astype("f4")
    x[400:] += 8
    weights = np.float32(np.arange(600) < 500)
    found = Moments.of(x, weights).median
    np.testing.assert_allclose(found, np.median(x[:500], 0), atol=0.15)


def test_the_standardised_view_has_the_moments_of_all_rows_so_far():
    x = np.random.default_rng(0).normal(size=(4000, 3)).astype("f4") * [3, 1, 0.5] + 5
    x[:1000] += 2
    (new, old), ones, target = np.split(x, [1000]), np.ones(1000), np.array([1, 0.5, 2])
    moments = Moments(old.sum(0), (old**2).sum(0), old.sum(0))
    empty = ClassStats.empty(classes=1, features=3)
    earlier = dataclasses.replace(empty, counts=np.array([3000.0]), moments=moments)
    rows = FieldRows(new, ones, ones, distinct_weights=ones, effective_weights=ones)
    views, (moments, size) = Views(target, copy_distance=0.0), field_moments(rows, earlier)
    scaled = views.transform(x, moments, size)[:, 1]
    np.testing.assert_allclose(scaled.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(scaled.var(0), target, rtol=0.02)
    np.testing.assert_allclose(views.gains(moments, size), scaled.std(0) / x.std(0), rtol=1e-3)


@pytest.mark.parametrize("distinct", [20, 500])
def test_near_copies_share_one_vote(distinct):
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(distinct, 12)), 10, axis=0)
    x = random.permutation(x + 0.02 * random.normal(size=x.shape))
    unique, independent = copy_factors(jax.numpy.asarray(x), jax.numpy.ones(len(x)), 0.7)
    assert unique @ independent == pytest.approx(distinct, rel=0.1)


def test_a_column_that_repeats_another_or_its_opposite_is_dropped():
    x = np.random.default_rng(0).normal(size=(50, 3))
    assert distinct_columns(np.c_[x[:, 0], x, -x[:, 2]]).tolist() == [0, 2, 3]


def test_noise_is_screened_out_but_not_a_spread_or_many_weak_signals():
    random, y, field = np.random.default_rng(0), np.arange(600) % 2, np.arange(600) // 100
    x = random.normal(size=(600, 100))
    assert informative_columns(x + 0.15 * y[:, None], y, field).all()
    x[:, 0], x[:, 1] = x[:, 0] + y, x[:, 1] * (1 + y)
    kept = informative_columns(x, y, field)
    assert kept[:2].all() and kept.sum() < 6
