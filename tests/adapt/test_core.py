import chex
import jax
import numpy as np
import pytest
from fieldjax.style._anchor import KernelRidge, fit_kernel_ridge
from fieldjax.style._candidates import AllClasses, Shortlist
from fieldjax.style._known import corrected
from fieldjax.style._prior import posterior
from fieldjax.style._views import Earlier, Reference, independence, power, view_maps
from scipy.spatial.distance import cdist

from fieldjax import Status, adapt_field, fit_style_prior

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
    w, g = posterior(factors, spread, counts)
    prior_covariance = np.kron(factors @ factors.T, np.diag(spread))
    covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + np.diag(np.repeat(counts, 2)))
    np.testing.assert_allclose(
        (w @ (g * (w.T @ sums))).ravel(), covariance @ sums.ravel(), atol=2e-3
    )
    np.testing.assert_allclose((w**2 @ g).ravel(), np.diag(covariance), rtol=2e-3)


@pytest.mark.parametrize(("shift", "single", "part"), [(2.0, 0.0, 0), (0.0, 2.0, 3)])
def test_em_recovers_the_noise_and_the_kind_and_size_of_style(shift, single, part):
    found = fit(*simulate(shift, single))
    np.testing.assert_allclose(found.basis @ found.basis.T, np.eye(FEATURES), atol=0.15)
    assert found.blend[part] > 0.6
    assert found.spread.mean() == pytest.approx(4, rel=0.25)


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


def test_kernel_ridge_matches_numpy_and_ignores_padding():
    x, y = (a.reshape(-1, *a.shape[2:]) for a in simulate(1.0, 0.0))
    x, kept = x / 3, np.arange(512) < 400
    model = fit_kernel_ridge(x[:512], y[:512], kept.astype("f4"), CLASSES)
    kernel = (1 + cdist(x, x[:400])) * np.exp(-cdist(x, x[:400]))
    targets = np.eye(CLASSES)[y[:400]]
    expected = kernel @ np.linalg.solve(
        kernel[:400] + 0.03 * np.eye(400), targets - targets.mean(0)
    )
    np.testing.assert_allclose(jax.jit(type(model).log_density)(model, x), expected, atol=5e-3)


def test_kernel_ridge_scores_batches_of_fields_and_of_models():
    random = np.random.default_rng(0)
    centres, coefficients, z = (random.normal(size=(2, rows, 3)) for rows in (9, 9, 5))

    def expected(model, field):
        distances = cdist(z[field], centres[model])
        return (1 + distances) * np.exp(-distances) @ coefficients[model]

    fields = jax.vmap(KernelRidge(centres[0], coefficients[0]).log_density)(z)
    np.testing.assert_allclose(fields, [expected(0, 0), expected(0, 1)], atol=1e-4)
    models = jax.vmap(lambda model: model.log_density(z[0]))(KernelRidge(centres, coefficients))
    np.testing.assert_allclose(models, [expected(0, 0), expected(1, 0)], atol=1e-4)


def test_views_match_the_moments_of_all_rows_so_far():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 3)) @ (np.eye(3) + 0.4 * random.normal(size=(3, 3))) * 3 + 5
    target = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 2]])
    reference, old = Reference(target, *power(target, target, 0.5), 1.0, 1.0), x[1000:]
    rows = x[:1000].astype("f4")
    earlier = Earlier(np.array([3000.0]), old.sum(0, keepdims=True), old.T @ old)
    matrices, shifts, log_dets = view_maps(reference, rows, np.ones(1000), 4000.0, earlier, 3)
    raw, scaled, aligned = x @ np.asarray(matrices) + np.asarray(shifts)[:, None]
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


def test_a_shortlist_gives_what_all_classes_give():
    random, dense = np.random.default_rng(0), AllClasses()
    z, centres = (jax.numpy.asarray(random.normal(size=(n, 3))) for n in (20, 60))
    short = Shortlist.of(-cdist(z, centres))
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


def test_known_labels_correct_their_neighbours_but_controls_pull_nothing():
    y = np.arange(60) % 3
    z = 20 * np.eye(3)[y] + 0.3 * np.random.default_rng(0).normal(size=(60, 3))
    swapped = np.log(0.1 + 0.7 * np.eye(3)[[1, 0, 2]][y])
    some, controls = np.where(np.arange(60) < 12, y, -1), np.where(y == 0, 0, -1)
    correct = jax.jit(corrected)
    np.testing.assert_array_equal(correct(swapped, z, some, np.ones(60)).argmax(1), y)
    np.testing.assert_allclose(correct(swapped, z, controls, np.ones(60)), swapped, atol=1e-5)
