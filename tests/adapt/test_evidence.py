import jax
import numpy as np
import pytest
from fieldjax.adapt._evidence import KernelRidge
from fieldjax.adapt._forest import as_forest
from fieldjax.adapt._learners import Sample, kernel_coefficients, linear_evidence
from fieldjax.adapt._pool import fit_pool
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=512)
X = (np.eye(3, 4)[Y] + RANDOM.normal(size=(512, 4))).astype("f4")


def matern(a, b):
    return (1 + cdist(a, b)) * np.exp(-cdist(a, b))


def test_kernel_ridge_matches_numpy_and_ignores_padding():
    weights, targets = np.float32(np.arange(512) < 400) * (1 + Y), np.eye(3)[Y[:400]]
    model = KernelRidge(np.eye(4), X, kernel_coefficients(X, np.eye(3)[Y], weights, 0.03))
    gram = matern(X[:400], X[:400]) + np.diag(0.03 / weights[:400])
    centred = targets - np.average(targets, 0, weights[:400])
    expected = matern(X, X[:400]) @ np.linalg.solve(gram, centred)
    np.testing.assert_allclose(jax.jit(type(model).__call__)(model, X, X), expected, atol=5e-3)


def test_kernel_ridge_scores_batches_of_fields_and_of_models():
    centres, coefficients, z = (RANDOM.normal(size=(2, rows, 3)) for rows in (9, 9, 5))

    def expected(model, field):
        return matern(z[field], centres[model]) @ coefficients[model]

    fields = jax.vmap(KernelRidge(np.eye(3), centres[0], coefficients[0]))(z, z)
    np.testing.assert_allclose(fields, [expected(0, 0), expected(0, 1)], atol=1e-4)
    both = KernelRidge(np.stack([np.eye(3)] * 2), centres, coefficients)
    models = jax.vmap(lambda model: model(z[0], z[0]))(both)
    np.testing.assert_allclose(models, [expected(0, 0), expected(1, 0)], atol=1e-4)


def test_the_linear_evidence_is_the_optimum_of_its_loss():
    def loss(w):
        w = w.reshape(5, 3)
        log_loss = -log_softmax(X @ w[:4] + w[4], 1)[np.arange(512), Y].sum()
        return log_loss + 5 * X.var(0).mean() * (w[:4] ** 2).sum() / 2

    found = linear_evidence(Sample(X, X, Y, np.ones(512, "f4"), 3, 0, 512, True, 0))
    best = minimize(loss, np.zeros(15)).x.reshape(5, 3)
    np.testing.assert_allclose(
        softmax(found(X, X), 1), softmax(X @ best[:4] + best[4], 1), atol=2e-3
    )


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_trees_as_arrays_answer_as_scikit_learn_does(kind):
    x = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X.round(1))
    grown = kind(4, min_samples_leaf=2, random_state=0).fit(x[:256], 2 * (Y[:256] > 0))
    forest = as_forest([tree.tree_ for tree in grown], grown.classes_, 3, with_gaps=True)
    np.testing.assert_allclose(forest.predict(x)[:, ::2], grown.predict_proba(x), atol=1e-3)


def test_the_pool_calibrates_and_finds_out_noise():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(6000, 4))
    y = (logits + random.gumbel(size=logits.shape)).argmax(1)
    scores = [logits / 7, random.normal(size=logits.shape)]
    weights, _, say = fit_pool(scores, [1, 1], y, np.ones(6000), np.full(4, 0.25), fields=1000)
    assert weights[0] == pytest.approx(7, rel=0.07)
    assert weights[1] < 0.03 and say[0] > 0.6
