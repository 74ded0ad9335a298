import functools
import re

import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fieldjax import Status, adapt_field, fit_style_prior
from fieldjax.classify._field import AllClasses, choose_candidates
from fieldjax.classify._style import StylePrior, offset_posterior

CLASSES, FEATURES, FIELDS, ROWS = 6, 4, 60, 48
MEANS = 2.5 * np.random.default_rng(0).normal(size=(CLASSES, FEATURES))


def simulate(shift, single, seed=1):
    """Unit noise, a shift for each field, and a move for each of its classes."""
    random, y = np.random.default_rng(seed), np.tile(np.arange(ROWS) % CLASSES, (FIELDS, 1))
    offsets = shift * random.normal(size=(FIELDS, 1, FEATURES))
    offsets = offsets + single * random.normal(size=(FIELDS, CLASSES, FEATURES))
    x = (MEANS + offsets)[np.arange(FIELDS)[:, None], y]
    return x + random.normal(size=x.shape), y


def fit(x, y):
    field = np.repeat(np.arange(FIELDS), ROWS)
    return fit_style_prior(x.reshape(-1, FEATURES), y.ravel(), field, CLASSES, FIELDS)


@pytest.fixture(scope="module")
def prior():
    return fit(*simulate(2.0, 0.0))


def test_the_posterior_is_gaussian_conditioning():
    random = np.random.default_rng(0)
    factors, spread = random.normal(size=(5, 5)), np.array([0.3, 4.0])
    counts, sums = np.array([0, 1, 2.5, 7, 0.2]), random.normal(size=(5, 2))
    mean, variances = offset_posterior(factors, spread, counts, sums)
    prior_covariance = np.kron(factors @ factors.T, np.diag(spread))
    covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + np.diag(np.repeat(counts, 2)))
    np.testing.assert_allclose(mean.ravel(), covariance @ sums.ravel(), atol=2e-3)
    np.testing.assert_allclose(variances.ravel(), np.diag(covariance), rtol=2e-3)


def test_few_classes_with_counts_give_the_same_posterior_and_slopes_by_a_smaller_solve():
    random, some = np.random.default_rng(0), np.isin(np.arange(9), [1, 4, 8])
    factors, spread = random.normal(size=(9, 7)) / 2, np.array([0.3, 4.0])
    given = factors, spread, 3 * random.random(9), random.normal(size=(9, 2))

    @functools.partial(jax.jit, static_argnums=0)
    def with_slopes(seen, *given):
        def found(factors, spread, counts, sums):
            return offset_posterior(factors, spread, some * counts, some[:, None] * sums, seen)

        return jax.jvp(found, given, jax.tree.map(jax.numpy.cos, given))

    chex.assert_trees_all_close(with_slopes(4, *given), with_slopes(None, *given), atol=2e-3)


@pytest.fixture(scope="module")
def many_classes():
    random, eye = np.random.default_rng(0), np.eye(FEATURES, dtype="f4")
    means, factors = (
        np.float32(random.normal(size=(40, FEATURES))),
        np.float32(random.random((40, 40))),
    )
    return StylePrior(eye, 0.0, means, eye.sum(0), factors / 5, eye[0], np.full(40, 1 / 40), 1.0, 8)


def test_a_field_of_n_rows_has_no_solve_larger_than_n(many_classes):
    program = str(jax.make_jaxpr(adapt_field)(many_classes, many_classes.means[:12]))
    assert set(re.findall(r"f32\[(\d+),\d+\] \w+:f32\[\d+\] = eigh", program)) == {"12"}


def test_padding_changes_the_solve_of_a_small_field_but_not_its_answer(many_classes):
    x = many_classes.means[:10] + 0.3
    padded = np.pad(x, [(0, 54), (0, 0)]), np.arange(64) < 10
    small, large = adapt_field(many_classes, x)[0], adapt_field(many_classes, *padded)[0]
    np.testing.assert_allclose(small.log_posterior, large.log_posterior[:10], atol=2e-3)


@pytest.mark.parametrize(("shift", "single", "part"), [(2.0, 0.0, 0), (0.0, 2.0, 3)])
def test_em_recovers_the_noise_and_the_kind_and_size_of_style(shift, single, part):
    found = fit(*simulate(shift, single))
    np.testing.assert_allclose(found.basis @ found.basis.T, np.eye(FEATURES), atol=0.15)
    assert found.blend[part] > 0.6
    assert found.spread.mean() == pytest.approx(4, rel=0.25)


def test_the_fit_has_the_gradient_of_central_differences():
    x, y = simulate(2.0, 1.0)

    @jax.jit
    def loss(x):
        found = fit(x, y)
        return found.log_det + found.spread.sum() + found.blend[0]

    step = np.random.default_rng(0).normal(size=x.shape)
    slope = jax.jit(jax.grad(loss))(x)
    step = 0.3 * (slope / np.linalg.norm(slope) + step / np.linalg.norm(step))
    assert loss(x + step) - loss(x - step) == pytest.approx(2 * np.vdot(slope, step), rel=0.02)


def test_adapting_wins_back_the_accuracy_under_vmap(prior):
    x, y = simulate(2.0, 0.0, seed=2)
    found, info = jax.vmap(lambda x: adapt_field(prior, x, temper=1.0, slack=0.0))(x)
    plain = (cdist(x.reshape(-1, FEATURES), MEANS).argmin(1) != y.ravel()).mean()
    unstyled = simulate(0.0, 0.0, seed=2)[0].reshape(-1, FEATURES)
    best = (cdist(unstyled, MEANS).argmin(1) != y.ravel()).mean()
    assert (found.log_posterior.argmax(2) != y).mean() < best + 0.1 * (plain - best)
    np.testing.assert_allclose(np.exp(found.log_posterior).sum(1), ROWS / CLASSES, atol=0.5)
    assert (info.status == Status.OK).all()


def test_row_order_and_padding_change_nothing(prior):
    x, order = simulate(2.0, 0.0, seed=3)[0][0], np.random.default_rng(0).permutation(64)
    padded = np.pad(x, [(0, 16), (0, 0)], constant_values=np.nan)[order]
    for slack in (0.0, np.inf):
        found = adapt_field(prior, padded, order < ROWS, slack=slack)[0]
        expected = adapt_field(prior, x, slack=slack)[0]
        restored = found.log_posterior[np.argsort(order)][:ROWS]
        chex.assert_trees_all_close(restored, expected.log_posterior, atol=1e-2)


def test_sums_stand_in_for_earlier_rows(prior):
    x, y = (a[0] for a in simulate(2.0, 0.0, seed=4))
    members, padding = np.eye(CLASSES)[y], np.zeros(ROWS)
    found = adapt_field(prior, x, padding, earlier=(members.sum(0), members.T @ x))[0]
    expected = adapt_field(prior, x, known=y)[0]
    np.testing.assert_allclose(found.offsets, expected.offsets, atol=0.1)
    assert np.abs(expected.offsets).max() > 1


def test_a_shortlist_gives_what_all_classes_give():
    random, dense = np.random.default_rng(0), AllClasses()
    z, centres = (jax.numpy.asarray(random.normal(size=(n, 3))) for n in (20, 60))
    short = choose_candidates(-cdist(z, centres), 48)
    members, weights = jax.numpy.asarray(random.random((20, 48))), random.random(20)
    wide = np.maximum(short.widen(members, 2), 0)
    assert ((wide == 0) == (cdist(z, centres).argsort().argsort() >= 48)).all()
    for name, ours, expected in (
        ("counts", (weights, members), (weights, wide)),
        ("sums", (members, z), (wide, z)),
        ("mix", (members, centres[:, 0]), (wide, centres[:, 0])),
    ):
        found = getattr(short, name)(*ours)
        np.testing.assert_allclose(found, getattr(dense, name)(*expected), atol=1e-5)
    squares = short.squares(z, centres, 0 * centres + 1)
    np.testing.assert_allclose(squares, short.narrow(cdist(z, centres) ** 2), atol=1e-4)


@pytest.mark.parametrize("counts", [[0.0, 0, 0], [2.0, 2, 2], [0.5, 3, 0]])
def test_the_posterior_has_derivatives_where_eigenvalues_are_equal(counts):
    def exact(counts, sums):
        covariances = np.linalg.inv(np.eye(3) / spread[:, None, None] + np.diag(counts))
        return np.einsum("dab,bd->ad", covariances, sums), np.einsum("daa->ad", covariances)

    random, spread = np.random.default_rng(0), np.array([0.3, 2.0])
    at, step = (
        (np.array(counts), random.normal(size=(3, 2))),
        (random.random(3), random.random((3, 2))),
    )
    _, found = jax.jvp(
        lambda *a: offset_posterior(np.eye(3), spread, *a), *jax.tree.map(np.float32, (at, step))
    )
    up, down = (exact(*(a + e * b for a, b in zip(at, step, strict=True))) for e in (1e-6, -1e-6))
    np.testing.assert_allclose(found, (np.array(up) - down) / 2e-6, atol=1e-4)
