"""The mixture of hypotheses, and the code that chooses how far to believe each."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fieldjax.adapt._blend import blended, shares, starting_blend
from fieldjax.adapt._blend_fit import Objective, ValidationRows, fit_blend
from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._validation import say_of
from scipy.special import log_softmax

from fieldjax.adapt import _blend_fit

START, ROWS = starting_blend(classes=4, views=3, declared=False, balance=0), 600


def validation_rows(fixed_mix_is_right):
    """The fixed mix's terms know the truth in the rows given, and mislead in the others."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(len(START.terms), ROWS, 4)) + 0.7 * np.eye(4)[0]
    logits[["posterior" in term for term in START.terms], :, 0] += 10 * fixed_mix_is_right - 6
    statistics = 0.05 * random.normal(size=(ROWS, len(START.statistics)))
    statistics[:, START.statistics.index("free likeness")] += 0.3 * fixed_mix_is_right
    by_row = log_softmax(logits, 2), statistics, random.uniform(2, 80, ROWS), np.ones(ROWS)
    regimes = np.float32(np.arange(ROWS) % 2 == np.arange(2)[:, None]) * 2 / ROWS
    found = Explanation(*map(np.float32, by_row), None, None)
    return ValidationRows(found, regimes, np.float32([3, 1]), fields=30)


def test_the_written_gradient_is_that_of_the_blend():
    rows = validation_rows(np.arange(ROWS) % 2 == 0)
    rows.explanation.fullness[:] = np.linspace(0, 1, ROWS)

    def losses(log_p):
        error = jax.nn.sigmoid(2 * (log_p[:, 1:].max(1) - log_p[:, 0]))
        return jnp.stack([-jnp.logaddexp(log_p[:, 0], -6), error]) @ rows.regimes.T

    def loss(blend):
        plain = losses(log_softmax(np.tensordot(START.single, rows.explanation.terms[:3], 1), 1))
        excess = losses(blended(blend, rows.explanation)) - plain
        excess /= plain.mean(1, keepdims=True) + 0.02
        harm = _blend_fit._HARM_ONSET * jax.nn.softplus(excess / _blend_fit._HARM_ONSET)
        return (excess + _blend_fit._HARM * harm).sum(0) @ rows.stakes

    value, slopes = jax.jit(jax.value_and_grad(loss))(START)
    found, written = Objective(START.single, rows)(START)
    assert found == pytest.approx(float(value), rel=1e-3)
    expected = slopes.weights, slopes.gates, slopes.biases, slopes.log_half_size
    for ours, theirs in zip(written, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-2)


@pytest.mark.parametrize("right", [np.ones(ROWS), np.zeros(ROWS), np.arange(ROWS) % 2])
def test_the_gate_opens_where_the_fixed_mix_was_right(right):
    rows = validation_rows(right)
    blend = fit_blend(START, rows)
    answers = blended(blend, rows.explanation).argmax(1)
    plain = np.tensordot(blend.single, rows.explanation.terms[:3], 1).argmax(1)
    opened = shares(blend, rows.explanation)[0]
    assert (np.quantile(opened[right > 0], 0.2) if right.any() else 1) > 0.5
    assert right.all() or np.median(opened[right == 0]) < np.median(
        opened[right > 0] if right.any() else 0.5
    )
    assert np.mean(answers > 0) < np.mean(plain > 0)
    assert (blend.weights >= 0).all() and not blend.weights[START.weights == 0].any()


def test_few_fields_move_the_weights_less():
    rows = validation_rows(np.ones(ROWS))
    few, many = (
        fit_blend(START, rows._replace(fields=n)).weights - START.weights for n in (2, 200)
    )
    assert np.abs(few).sum() < np.abs(many).sum() / 2


def test_a_field_too_small_for_its_mix_gets_none_of_that_hypothesis():
    found = validation_rows(np.ones(ROWS)).explanation._replace(fullness=np.zeros(ROWS))
    taken = shares(dataclasses.replace(START, biases=START.biases + 9), found)
    np.testing.assert_allclose([taken[0], taken.sum(0) - 1], 0, atol=1e-6)


def test_near_ties_share_the_say():
    np.testing.assert_allclose(say_of(np.array([0.2, 0.2, 0.5])), [0.5, 0.5, 0], atol=1e-5)
