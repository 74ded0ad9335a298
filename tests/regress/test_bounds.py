"""Targets that cannot be negative, or pass a bound, and fields on which the model is wrong."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import fieldjax
from fieldjax.regress._target import fit_target
from fieldjax.sklearn import FieldRegressor

RANDOM, GROUP = np.random.default_rng(0), np.arange(8).repeat(40)
X, NEW = RANDOM.normal(size=(320, 2)), RANDOM.normal(size=(200, 2))
Y = np.maximum(X @ [2.0, 1.0] + 0.2 * RANDOM.normal(size=320), 0)


@pytest.fixture(scope="module")
def model():
    return FieldRegressor(base=Ridge(), on_unfamiliar="predict").fit(X, Y, GROUP)


def test_a_target_that_is_never_negative_stays_so(model):
    found = model.predict(NEW, 0)
    assert (
        found.min()
        == model.predict_interval(NEW, 0).min()
        == model.stream().predict(NEW).min()
        == 0
    )
    core, _ = fieldjax.regress_field(model.model_, NEW, evidence=Ridge().fit(X, Y).predict(NEW))
    np.testing.assert_allclose(core.mean, found, atol=1e-3)
    assert model.predict(NEW, 0, known=np.r_[0, np.full(199, np.nan)]).min() == 0


def test_a_negative_known_target_frees_its_own_source(model):
    known, group = np.r_[-0.5, np.full(199, np.nan)], np.arange(2).repeat(100)
    found = model.predict(NEW, group, known)
    assert found[1:100].min() < 0 == found[100:].min()
    profile = model.profile(NEW[:100], known[:100])
    assert model.predict(NEW[100:], 0, profiles={0: profile}).min() < 0
    stream = model.stream()
    for given in known, None, None:  # by the last call, the known row has left the window
        found = stream.predict(NEW, given)
    assert found.min() < 0


def test_declared_bounds():
    bounded = FieldRegressor(base=Ridge(), bounds=(None, 2)).fit(X, Y.clip(max=2), GROUP)
    ends = bounded.predict_interval(NEW, 0)
    assert ends.min() < 0 < bounded.predict(NEW, 0).max() == ends.max() == 2
    with pytest.raises(ValueError, match=r"known has 2\.5 in row 0, outside bounds"):
        bounded.predict(NEW[:1], 0, known=[2.5])
    for bounds, message in ((0, 1), "outside bounds"), ((1, 0), "must be"), (3, "must be"):
        with pytest.raises(ValueError, match=message):
            FieldRegressor(base=Ridge(), bounds=bounds).fit(X, Y, GROUP)


def test_the_intervals_of_a_bent_target_do_not_explode():
    """Most of these ages are students', so the scale is bent sharply around them."""
    ages = np.r_[RANDOM.normal(22, 1, 900), RANDOM.uniform(5, 73, 100)]
    target = fit_target(ages)
    middle, moves = target.scores(np.array([22.0])), np.array([-5.0, 5.0])
    assert np.ptp(target.values(middle + moves)) > 500
    low, high = target.around(middle, moves)
    assert -20 < low < 5 and 73 < high < 100
    np.testing.assert_allclose(target.around(middle, moves / 5), target.values(middle + moves / 5))


def test_known_targets_overrule_a_model_that_is_wrong_on_their_field(model):
    x = RANDOM.normal(size=(1000, 2))
    y, errors = 2 + 2 * np.sign(np.sin(3 * x[:, 1])), []
    for count in 0, 30, 100, 700:
        found = model.predict(x, 0, known=np.where(np.arange(1000) < count, y, np.nan))
        errors.append(abs(found - y)[700:].mean())
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 5
