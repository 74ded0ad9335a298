"""The mixture of hypotheses, and the code that chooses how far to believe each."""

import dataclasses

import numpy as np
import pytest
from fieldjax.adapt.blend.mixture import Blend, Reading
from scipy.special import expit, log_softmax, softmax

from fieldjax.adapt.blend import Hypothesis
from fieldjax.adapt.blend.fit import BlendConfig, HeldOutRows, fit_blend

ROWS = 600
# A fit sees only the values of terms and statistics, so names can stand in for their functions.
FIXED = Hypothesis({"evidence": 0.5, "fixed": 0.5}, {"likeness": 1.0})
START = Blend.of({"evidence": 1.0}, [FIXED, Hypothesis({"evidence": 0.7, "free": 0.3})], 0.0)


def held_out(fixed_mix_is_right, fields=30):
    """The fixed mix's term knows the truth in the rows given, and misleads in the others."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(3, 4, ROWS)) + 0.7 * np.eye(4)[:, :1]
    logits[START.terms.index("fixed"), 0] += 10 * fixed_mix_is_right - 6
    likeness = 0.05 * random.normal(size=(1, ROWS)) + fixed_mix_is_right
    by_row = log_softmax(logits, 1), likeness, random.uniform(2, 80, ROWS), np.ones(ROWS)
    regimes = (np.arange(ROWS) % 2 == np.arange(2)[:, None]) * 2 / ROWS
    others = np.zeros((4, 1)), regimes, [3, 1], fields
    return HeldOutRows(Reading(*map(np.float32, by_row)), *map(np.float32, others))


def test_the_answer_is_a_mixture_of_pools_that_fade_in_small_fields():
    reading = held_out(np.arange(ROWS) % 2).reading._replace(fullness=np.linspace(0, 1, ROWS))
    (evidence, fixed, free), others = reading.terms.astype(float), reading.size - 1
    gate = reading.fullness * expit(reading.statistics[0])
    faded = evidence + others / (others + 1) * 0.3 * (free - evidence)
    expected = gate * softmax((evidence + fixed) / 2, 0) + (1 - gate) * softmax(faded, 0)
    np.testing.assert_allclose(START.probabilities(reading), expected, atol=1e-5)


@pytest.mark.parametrize("right", [np.ones(ROWS), np.zeros(ROWS), np.arange(ROWS) % 2])
def test_the_gate_opens_where_the_fixed_mix_was_right(right):
    rows = held_out(right)
    blend, (adapted, single) = fit_blend(START, rows, BlendConfig())
    opened = np.asarray(blend.shares(rows.reading)[0])
    assert not right.any() or np.quantile(opened[right > 0], 0.2) > 0.5
    bar = np.median(opened[right > 0]) if right.any() else 0.5
    assert right.all() or np.median(opened[right == 0]) < bar
    assert np.mean(adapted.argmax(0) > 0) < np.mean(single.argmax(0) > 0)
    assert (blend.weights >= 0).all() and not blend.weights[START.weights == 0].any()


def test_few_fields_move_the_weights_less():
    fits = (fit_blend(START, held_out(np.ones(ROWS), n), BlendConfig())[0] for n in (2, 200))
    few, many = (np.abs(blend.weights - START.weights).sum() for blend in fits)
    assert few < many


def test_a_field_too_small_for_its_mix_gets_none_of_that_hypothesis():
    reading = held_out(np.ones(ROWS)).reading._replace(fullness=np.zeros(ROWS))
    taken = dataclasses.replace(START, biases=START.biases + 9).shares(reading)
    np.testing.assert_allclose([taken[0], taken.sum(0) - 1], 0, atol=1e-6)
