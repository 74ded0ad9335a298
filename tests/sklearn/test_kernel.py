import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fieldjax
from fieldjax.kernel import _sampling
from fieldjax.sklearn import KernelCSC, SpinGlassMRF

MEANS = 2.0 * np.eye(3, 4)
ESTIMATORS = [KernelCSC(), KernelCSC(prototype_weights="uniform"), SpinGlassMRF()]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=["learned", "uniform", "mrf"])


def blobs(rows=180, seed=0):
    """Most tests share this shape, and so their compilations."""
    y = np.arange(rows) % 3
    return MEANS[y] + np.random.default_rng(seed).normal(size=(rows, 4)), y


X, Y = blobs()
NEW, TRUTH = blobs(2000, seed=1)
POSTERIOR = softmax(NEW @ MEANS.T, axis=1)
BAYES = np.mean(POSTERIOR.argmax(1) == TRUTH)


# The three estimators share all that these checks exercise, and each new shape is a compilation.
@pytest.mark.slow
@parametrize_with_checks([KernelCSC()])
def test_estimator_checks(estimator, check):
    check(estimator)


@each_estimator
def test_near_the_bayes_rule_with_calibrated_probabilities(estimator, tmp_path):
    names = np.array(["007", "NA", "=1+1"])
    fieldjax.save(clone(estimator).fit(X, names[Y]), tmp_path / "model")
    model = fieldjax.load(tmp_path / "model")
    assert all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(model.model_))
    p, accuracy = model.predict_proba(NEW), model.score(NEW, names[TRUTH])
    assert accuracy > BAYES - 0.03
    assert abs(p.max(1).mean() - accuracy) < 0.05
    np.testing.assert_allclose(p.sum(1), 1)
    np.testing.assert_array_equal(model.classes_[p.argmax(1)], model.predict(NEW))
    assert model.describe().prototypes.to_dict() == dict.fromkeys(names, 60)


@each_estimator
def test_a_far_row_takes_the_nearest_prototypes_class(estimator):
    model = clone(estimator).fit(3 * MEANS[Y] + X, Y)
    for distance in (1e2, 1e6, 1e14):
        assert np.isfinite(model.predict_proba(distance * MEANS)).all()
        assert model.predict(distance * MEANS).tolist() == [0, 1, 2]


@pytest.mark.parametrize("estimator", ESTIMATORS[1:], ids=["uniform", "mrf"])
def test_the_papers_rules_stay_finite_on_awkward_columns(estimator):
    def spoil(x):
        return np.column_stack([1e9 * x[:, 0], x[:, 0], x[:, 1].round() + 1e9, np.full(len(x), 7)])

    assert np.isfinite(clone(estimator).fit(spoil(X), Y).predict_proba(spoil(NEW))).all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x * [1e-9, 1, 1e9, 1e3],
        lambda x: x + 1e9,
        lambda x: np.column_stack([x[:, :3], np.full(len(x), 7)]),
        lambda x: x[:, [0, 1, 2, 0]],
        lambda x: x.round(),
    ],
    ids=["units", "offset", "constant", "collinear", "ties"],
)
def test_awkward_columns_cost_nothing(spoil):
    model = KernelCSC().fit(spoil(X), Y)
    assert np.isfinite(model.predict_proba(spoil(NEW))).all()
    assert model.score(spoil(NEW), TRUTH) > BAYES - 0.04


@each_estimator
def test_rows_that_are_all_the_same(estimator):
    p = clone(estimator).fit(np.ones_like(X), Y).predict_proba(np.ones_like(NEW))
    np.testing.assert_allclose(p, 1 / 3, atol=0.05)


@each_estimator
@pytest.mark.slow
def test_lone_rows_and_a_class_on_a_line(estimator):
    line = np.linspace(0, 1, 8)[:, None] * np.ones(4)
    for x, y in [(MEANS, [0, 1, 2]), (np.vstack([5 * MEANS[:2], line]), [0, 1, *[2] * 8])]:
        assert clone(estimator).fit(x, y).predict(x + 0.01).tolist() == y


def test_the_spin_glass_is_equation_8_with_the_kernel_that_it_shows():
    model = SpinGlassMRF().fit(X, Y)
    (kernel,) = model.describe()[["a", "b", "rho"]].drop_duplicates().to_numpy()
    sums = [fieldjax.kernel_sum(NEW, X[k == Y], fieldjax.Kernel(*kernel)) for k in range(3)]
    np.testing.assert_array_equal(model.predict(NEW), np.argmax(sums, 0))


@pytest.mark.slow
def test_a_given_reference_class():
    model = KernelCSC(prototype_weights="uniform", reference=30).fit(X, 10 * Y + 20)
    assert model.describe().reference.to_dict() == {20: False, 30: True, 40: False}
    assert model.score(NEW, 10 * TRUTH + 20) > BAYES - 0.03


@pytest.mark.parametrize(
    ("weights", "cues", "names"),
    [
        ("learned", {"colour": 3, "shape": 3}, ["colour", "shape"]),
        ("uniform", (3, 3), ["cue 0", "cue 1"]),
    ],
)
@pytest.mark.slow
def test_tomatoes_choose_colour_and_carrots_shape(weights, cues, names):
    """Each class is two clumps in its own cue, and anything in the other."""

    def vegetables(rows, seed):
        rng, y = np.random.default_rng(seed), np.arange(rows) % 4
        x = rng.uniform(-1, 1, (rows, 2, 3))
        clumps = np.random.default_rng(9).uniform(-1, 1, (4, 2, 3))[y, rng.integers(2, size=rows)]
        x[np.arange(rows), y % 2] = clumps + 0.15 * rng.normal(size=(rows, 3))
        return x.reshape(rows, 6), y

    model = KernelCSC(cues=cues, prototype_weights=weights).fit(*vegetables(180, 0))
    colour, shape = (model.describe()[name] for name in names)
    np.testing.assert_allclose(colour + shape, 1)
    assert min(colour[0], colour[2]) > max(colour[1], colour[3])
    assert colour[[0, 2]].mean() > 0.55 > 0.45 > colour[[1, 3]].mean()
    assert model.score(*vegetables(2000, 1)) > 0.8


def test_rows_beyond_the_prototypes_still_count(monkeypatch):
    monkeypatch.setattr(_sampling, "_METRIC_ROWS", len(X))
    x, y = blobs(3000, seed=2)
    model = KernelCSC(max_prototypes=30).fit(x, y)
    assert model.describe().prototypes.tolist() == [10, 10, 10]
    assert np.mean(model.predict(NEW) == POSTERIOR.argmax(1)) > 0.95


@pytest.mark.slow
def test_the_cascade_agrees_with_the_exact_rule():
    rng, y = np.random.default_rng(0), np.arange(2400) % 60
    x = rng.normal(size=(60, 6))[y] + 0.35 * rng.normal(size=(2400, 6))
    model = KernelCSC(prototype_weights="uniform").fit(x[:300], y[:300])
    assert model.model_.shortlist <= 30
    labels = model.predict(x[300:])
    model.model_ = dataclasses.replace(model.model_, shortlist=None)
    assert np.mean(model.predict(x[300:]) == labels) >= 0.995


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cues": (2, 3)}, "add up to X's 4 columns"),
        ({"cues": (2.5, 1.5)}, "whole widths"),
        ({"prototype_weights": "equal"}, "'learned' or 'uniform'"),
        ({"reference": 0}, "needs prototype_weights"),
        ({"reference": 9, "prototype_weights": "uniform"}, "not a class"),
        ({"max_prototypes": 2}, "number of classes, 3"),
        ({"max_prototypes": 10**6}, "to 8192"),
    ],
)
def test_bad_options_leave_no_model(options, message):
    model = KernelCSC().fit(X, Y).set_params(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_faults_in_a_table_are_named():
    table = pd.DataFrame(X, columns=[*"wxyz"])
    model = KernelCSC().fit(table, pd.Categorical(Y))
    with pytest.raises(ValueError, match="- z"):
        model.predict(table.drop(columns="z"))
    table.loc[5, "x"] = np.nan
    with pytest.raises(ValueError, match="NaN in row 5, column 'x'"):
        model.predict(table)
