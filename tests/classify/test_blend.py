"""The pool of terms, and the code that chooses how far to believe each."""

import dataclasses

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from fieldjax.classify._blend import Blend, BlendInputs, GateStatistics, Terms
from fieldjax.classify._blend_fit import ValidationSample, fit_blend

ROWS = 600
START = Blend.of(
    single=1.0,
    fixed=Terms(evidence=0.5, fixed_likelihood=0.5),
    free=Terms(evidence=0.7, standardised_evidence=0.2, free_mix=0.3),
    mix_gate=GateStatistics(fixed_mix_gain=1.0),
    style_gate=GateStatistics(style_gain=2.0),
    biases=(0.0, 1.0),
    log_half_size=0.0,
)


def held_out(fixed_mix_is_right, fields=30):
    """The fixed mix's term knows the truth in the rows given, and misleads in the others."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(len(Terms._fields), 4, ROWS)) + 0.7 * np.eye(4)[:, :1]
    Terms(*logits).fixed_likelihood[0] += 10 * fixed_mix_is_right - 6
    statistics = 0.05 * random.normal(size=(len(GateStatistics._fields), ROWS))
    GateStatistics(*statistics).fixed_mix_gain[:] += fixed_mix_is_right
    by_row = log_softmax(logits, 1), statistics, random.uniform(2, 80, ROWS), np.ones(ROWS)
    return ValidationSample(
        inputs=BlendInputs(*map(np.float32, by_row)),
        excluded=np.zeros((4, 1), "f4"),
        regimes=np.float32(np.arange(ROWS) // 2 % 2 == np.arange(2)[:, None]) * 2 / ROWS,
        regime_weights=np.float32([3, 1]),
        episode=np.arange(ROWS) % 20,
        sources=np.float32(fields),
        dispersion=np.float32(0),
    )


def test_the_answer_is_one_pool_whose_free_part_fades_in_small_fields():
    reading = held_out(np.arange(ROWS) % 2).inputs._replace(fullness=np.linspace(0, 1, ROWS))
    term, statistic = Terms(*reading.terms.astype(float)), GateStatistics(*reading.statistics)
    has_mix, has_style = expit(statistic.fixed_mix_gain), expit(2 * statistic.style_gain + 1)
    fixed = 0.5 * term.evidence + 0.5 * has_style * term.fixed_likelihood
    free = 0.7 * term.evidence + 0.2 * has_mix * term.standardised_evidence + 0.3 * term.free_mix
    faded = term.evidence + (1 - 1 / reading.size) * (free - term.evidence)
    share = reading.fullness * np.maximum(has_mix - 0.2, 0) / 0.8
    expected = share * fixed + (1 - share) * faded
    np.testing.assert_allclose(START.logits(reading), expected, atol=1e-4)


@pytest.mark.parametrize("right", [np.ones(ROWS), np.zeros(ROWS), np.arange(ROWS) % 2])
def test_the_gate_opens_where_the_fixed_mix_was_right(right):
    rows = held_out(right)
    blend, (adapted, single) = fit_blend(START, rows)
    opened = np.asarray(blend.opened(rows.inputs)[0])
    assert not right.any() or np.quantile(opened[right > 0], 0.2) > 0.5
    bar = np.median(opened[right > 0]) if right.any() else 0.5
    assert right.all() or np.median(opened[right == 0]) < bar
    assert np.mean(adapted.argmax(0) > 0) < np.mean(single.argmax(0) > 0)
    assert (blend.weights >= 0).all() and not blend.weights[START.weights == 0].any()
    assert (blend.gates >= START.gates).all() and Terms(*blend.weights[1]).free_mix <= 1


def test_few_fields_move_the_weights_less():
    fits = (fit_blend(START, held_out(np.ones(ROWS), n))[0] for n in (2, 200))
    few, many = (np.abs(blend.weights - START.weights).sum() for blend in fits)
    assert few < many


def test_a_field_too_small_for_its_mix_gets_none_of_the_fixed_pool():
    reading = held_out(np.ones(ROWS)).inputs._replace(fullness=np.zeros(ROWS))
    other = dataclasses.replace(START, weights=START.weights * np.float32([[9], [1]]))
    np.testing.assert_array_equal(other.logits(reading), START.logits(reading))
