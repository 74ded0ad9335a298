import itertools

import jax
import numpy as np
from scipy.special import logsumexp

from fieldjax import Status
from fieldjax.baselines._style_mixture import fit_mixture
from fieldjax.sklearn import StyleMixture

random = np.random.default_rng(0)
MEANS = random.normal(size=(3, 2)) + np.array([[0, 0], [2, 1]])[:, None]  # [styles, classes, 2]
FIELD, Y = np.repeat(np.arange(200), 4), random.integers(3, size=800)
X = MEANS[(FIELD % 4 == 0) * 1, Y] + random.normal(size=(800, 2))


def log_joint(mixture, x, y):
    """log p(style, one field's rows | their labels)."""
    return mixture.log_shares - ((x - np.asarray(mixture.means, float)[:, y]) ** 2).sum((1, 2)) / 2


def test_em_climbs_to_a_fixed_point_near_the_truth():
    def fit(steps):
        sizes = {"n_classes": 3, "n_fields": 200, "n_styles": 2}
        return jax.device_get(fit_mixture(jax.random.key(0), X, Y, FIELD, max_steps=steps, **sizes))

    (_, early), (mixture, info) = fit(1), fit(100)
    assert (early.status, info.status) == (Status.STEP_LIMIT, Status.OK)
    assert info.objective < early.objective

    joint = np.array([log_joint(mixture, X[f == FIELD], Y[f == FIELD]) for f in range(200)])
    np.testing.assert_allclose(info.objective, -logsumexp(joint, 1).sum(), rtol=1e-5)
    weights = np.exp(joint - logsumexp(joint, 1, keepdims=True))[FIELD]
    for style, c in itertools.product(range(2), range(3)):
        mean = np.average(X[c == Y], 0, weights[c == Y, style])
        np.testing.assert_allclose(mixture.means[style, c], mean, atol=1e-2)
    order = np.argsort(-mixture.log_shares)
    np.testing.assert_allclose(np.exp(mixture.log_shares[order]), [0.75, 0.25], atol=0.05)
    np.testing.assert_allclose(mixture.means[order], MEANS, atol=0.4)


def test_probabilities_match_a_sum_over_all_labellings():
    model = StyleMixture().fit(X, Y, FIELD)

    def marginals(x, first=range(3)):
        table = np.zeros((len(x), 3))
        for y in itertools.product(first, *[range(3)] * (len(x) - 1)):
            table[np.arange(len(x)), y] += np.exp(log_joint(model.model_, x, list(y))).sum()
        return table / table.sum(1, keepdims=True)

    found = model.predict_proba(X[:7], list("abababa"))
    np.testing.assert_allclose(found[::2], marginals(X[:7:2]), atol=1e-5)
    np.testing.assert_allclose(found[1::2], marginals(X[1:7:2]), atol=1e-5)
    found = model.predict_proba(X[:3], 0, known=[2, None, None])
    np.testing.assert_allclose(found, marginals(X[:3], [2]), atol=1e-5)
    found = model.set_params(rule="singlet").predict_proba(X[:3])
    np.testing.assert_allclose(found, [marginals(x[None])[0] for x in X[:3]], atol=1e-5)


def test_a_table_of_several_chunks_counts_each_row_once():
    style = FIELD // 100
    x = np.random.default_rng(1).normal(size=(800, 1000)) + 3 * style[:, None]
    sizes = {"n_classes": 3, "n_fields": 200, "n_styles": 2}
    mixture, info = jax.device_get(fit_mixture(jax.random.key(0), x, Y, FIELD, **sizes))
    means = np.array([[x[(style == s) & (c == Y)].mean(0) for c in range(3)] for s in range(2)])
    np.testing.assert_allclose(np.sort(mixture.means, 0), means, atol=1e-3)
    objective = ((x - means[style, Y]) ** 2).sum() / 2 + 200 * np.log(2)
    np.testing.assert_allclose(info.objective, objective, rtol=1e-5)
