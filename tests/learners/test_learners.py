import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from fieldjax import Sample, TreeLearner
from fieldjax.classify._pool_fit import fit_pool
from fieldjax.learners._forest import as_forest
from fieldjax.learners._kernel_machine import KernelMachine, fit_coefficients
from fieldjax.learners._learner import Budget

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=512)
X = (np.eye(3, 4)[Y] + RANDOM.normal(size=(512, 4))).astype("f4")


def matern(a, b):
    return (1 + cdist(a, b)) * np.exp(-cdist(a, b))


def machine_scores(rows, steps, ridge=0.3):
    """Of a machine with 64 centres. The rows from the 400th on are padding."""
    weights = np.float32(np.arange(512) < 400) * (1 + Y)
    found = fit_coefficients(X, X[:64], np.eye(3)[Y], weights, ridge=ridge, steps=steps)
    return jax.jit(KernelMachine.__call__)(KernelMachine(np.eye(4), X[:64], *found), rows, rows)


@pytest.mark.parametrize("steps", [1, 200])
def test_the_kernel_machine_reaches_ridge_regression_and_then_the_squared_hinge(steps):
    weights, targets = 1.0 + Y[:400, None], np.eye(3)[Y[:400]]
    mean = (weights * targets).sum(0) / weights.sum()
    root = np.linalg.inv(np.linalg.cholesky(matern(X[:64], X[:64]) + 1e-3 * np.eye(64))).T
    features = matern(X, X[:64]) @ root

    def loss(w):
        w = w.reshape(64, 3)
        misses = features[:400] @ w + mean - targets
        misses = misses if steps == 1 else np.where(targets, misses.clip(max=0), misses.clip(0))
        slope = features[:400].T @ (weights * misses) + 0.3 * w
        return ((weights * misses**2).sum() + 0.3 * (w**2).sum()) / 2, slope.ravel()

    best = minimize(loss, np.zeros(192), jac=True, method="L-BFGS-B", tol=1e-12).x.reshape(64, 3)
    np.testing.assert_allclose(machine_scores(X, steps), features @ best + mean, atol=5e-3)


def test_the_kernel_machine_scores_batches_of_fields_and_of_models():
    centres, coefficients, z = (RANDOM.normal(size=(2, rows, 3)) for rows in (9, 9, 5))

    def expected(model, field):
        return matern(z[field], centres[model]) @ coefficients[model]

    fields = jax.vmap(KernelMachine(np.eye(3), centres[0], coefficients[0], 0))(z, z)
    np.testing.assert_allclose(fields, [expected(0, 0), expected(0, 1)], atol=1e-4)
    both = KernelMachine(np.stack([np.eye(3)] * 2), centres, coefficients, np.zeros(2))
    models = jax.vmap(lambda model: model(z[0], z[0]))(both)
    np.testing.assert_allclose(models, [expected(0, 0), expected(1, 0)], atol=1e-4)


@pytest.mark.parametrize("view", [0, 1])
def test_the_tree_evidence_is_that_of_scikit_learn(view):
    """The sample lacks class 1, as a fold may. Past the raw view, trees also see the context."""
    raw, y, weights = X[:, ::-1] + 1, 2 * (Y > 0), np.float32(1 + Y)
    context, by_row = np.c_[raw, raw - X[0]], (a[:256] for a in (y, 0 * y, weights, weights**0))
    sizes = 3, 1, view, 256, Budget(256, 0, 8)
    forest = TreeLearner(cut=0)(Sample(X[:256], raw[:256], X[:1], *by_row, *sizes, seed=5))
    x = np.c_[X, context] if view else X
    own = ExtraTreesClassifier(8, random_state=5).fit(x[:256], y[:256], weights[:256])
    found = np.exp(jax.jit(type(forest).__call__)(forest, X, context))
    floor = found[:, [1]]
    assert 0 < floor.min() == floor.max() < 0.01
    np.testing.assert_allclose(found[:, ::2] - floor, own.predict_proba(x), atol=1e-3)


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_trees_as_arrays_answer_as_scikit_learn_does(kind):
    x = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X.round(1))
    grown = kind(4, min_samples_leaf=2, random_state=0).fit(x[:256], 2 * (Y[:256] > 0))
    forest = as_forest(
        [tree.tree_ for tree in grown], outputs=grown.classes_, n_outputs=3, with_gaps=True
    )
    np.testing.assert_allclose(forest.predict(x)[:, ::2], grown.predict_proba(x), atol=1e-3)


def test_the_pool_minimises_its_loss_and_finds_out_noise():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(6000, 4))
    y = (logits + random.gumbel(size=logits.shape)).argmax(1)
    scores = [logits / 7, random.normal(size=logits.shape)]

    def loss(weight):
        """A label's probability has a floor, so that a few rows gone wrong do not flatten all."""
        return -np.log(softmax(weight * scores[0], 1)[np.arange(6000), y] + 0.05).mean()

    weights = fit_pool(
        scores, y, weights=np.ones(6000), sources=1000, mix=np.full(4, 0.25, "f4")
    ).weights
    assert weights[0] == pytest.approx(minimize(loss, 7).x[0], rel=0.07)
    assert weights[1] * scores[1].std() < weights[0] * scores[0].std() / 10


def test_the_pool_supplies_the_class_mix_that_its_scores_lack():
    random, mix = np.random.default_rng(0), np.float32([0.8, 0.1, 0.1])
    y = random.choice(3, 4000, p=mix)
    x = 1.5 * np.eye(3)[y] + random.normal(size=(4000, 3))
    found = fit_pool([x], y, weights=np.ones(4000), sources=1000, mix=mix).combine([x])
    assert np.mean(found.argmax(1) == (1.5 * x + np.log(mix)).argmax(1)) > 0.98


def test_cutting_the_deepest_branches_touches_few_rows():
    by_row = Y, 0 * Y, *np.ones((2, len(Y)), np.float32)
    sample = Sample(X, X, X[:1], *by_row, Y.max() + 1, 1, 0, len(Y), Budget(len(Y), 0, 8), seed=0)
    whole, cut = (TreeLearner(share)(sample) for share in (0, 0.1))
    sure = [np.asarray(jax.jit(type(f).mean)(f, X))[np.arange(len(Y)), Y] for f in (whole, cut)]
    assert sure[0].min() == 1 and 0.9 < sure[1].mean() < 1
