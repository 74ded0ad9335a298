import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fieldjax import Mqdf, NearestMean, Status, bdr, fit_fbm, tbr, vdr
from fieldjax.field._shortlist import map_by_class
from tests import oracle

CLASSES = 200
X, Y = oracle.styled(0, fields=9, rows=2 * CLASSES, features=6, classes=CLASSES, spread=3.0)
NEW = X[-1]


@pytest.fixture(scope="module")
def mqdf():
    return jax.jit(Mqdf.fit, static_argnums=(2, 3))(X[:-1].reshape(-1, 6), Y[:-1].ravel(), 200, 2)


@pytest.mark.parametrize("classes", [np.arange(600) % 7, np.full(600, 3), np.arange(600) ** 2 % 50])
def test_blocks_cover_every_pair_once(classes):
    classes = classes.reshape(200, 3)
    found = jax.jit(lambda c: map_by_class(lambda r, c: 100 * r + c[:, None], c, 50, 4096))(classes)
    np.testing.assert_array_equal(found, 100 * np.arange(200)[:, None] + classes)


def test_all_ways_to_score_mqdf_agree_with_numpy_on_many_rows(mqdf):
    """At a size where XLA's fusions differ from those of small tests, and have been wrong."""
    x, model = X.reshape(-1, 6), jax.device_get(mqdf)
    variances, minor = map(np.asarray, mqdf._spectrum())
    gaps = x[:, None].astype(float) - model.centres.means
    along = np.einsum("ncd,ctd->nct", gaps, model.axes) ** 2
    distance = (along / variances).sum(2) + ((gaps**2).sum(2) - along.sum(2)) / minor
    expected = -(distance + np.log(variances).sum(1) + 4 * np.log(minor)) / 2

    @jax.jit
    def score(model, x):
        scores, classes = model.likeliest(x, 5)
        among = model.log_density_among(jnp.stack([0 * x, x], 1), classes)[:, 1]
        return model.log_density(x), classes, scores, among, model.targets(x, classes[:, 0])

    dense, classes, scores, among, targets = score(mqdf, x)
    np.testing.assert_allclose(dense, expected, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :5], atol=1e-2)
    np.testing.assert_allclose(among, scores, atol=1e-2)
    np.testing.assert_allclose(targets[-9:], mqdf.targets(x[-9:], classes[-9:, 0]), atol=1e-4)


@pytest.mark.parametrize("quadratic", [False, True])
def test_shortlisted_rules_match_the_exact_ones(mqdf, quadratic):
    model = mqdf if quadratic else mqdf.centres
    weights, known = np.arange(400) < 390, np.where(np.arange(400) < 5, 7, -1)
    (short, info), (exact, _) = (
        tbr(model, NEW, weights, beta=0.01, known=known, shortlist=s) for s in (True, False)
    )
    assert info.status == Status.OK and (exact.labels != bdr(model, NEW)).sum() > 40
    assert (short.labels != bdr(model, short.rows))[5:390].sum() <= 2
    assert (short.labels != exact.labels).sum() <= 8  # self-training by a slightly other path

    (_, styles), _ = fit_fbm(mqdf.centres, X[:-1], Y[:-1], beta=0.1, max_iter=1)
    assert (vdr(model, styles, NEW, shortlist=True) != vdr(model, styles, NEW)).sum() <= 2


@pytest.mark.parametrize(("classes", "trained"), [(40, 40), (1031, 1031), (1031, 3)])
def test_the_likeliest_classes_are_the_nearest(classes, trained):
    means, z = np.split(np.random.default_rng(0).normal(size=(classes + 50, 3)), [classes])
    counts = np.arange(classes) >= classes - trained
    squares = np.where(counts, ((z[:, None] - means) ** 2).sum(2), np.inf)
    model = NearestMean(means, counts.astype(float))
    scores, found = jax.jit(NearestMean.likeliest, static_argnums=2)(model, z, 16)
    np.testing.assert_allclose(-2 * scores, np.sort(squares)[:, :16], atol=1e-4)
    np.testing.assert_allclose(-2 * scores, np.take_along_axis(squares, found, 1), atol=1e-4)
    assert all(len(set(row)) == 16 for row in found.tolist())
