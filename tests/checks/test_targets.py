"""Which numeric targets pass for measurements. `test_regressor.py` has the refusals."""

import numpy as np
import pytest

from fieldjax.checks._targets import known_fault, training_fault

RANDOM, FIELD = np.random.default_rng(0), np.arange(1000) // 100
SOUND = {
    "often 0": np.where(RANDOM.random(1000) < 0.6, 0, RANDOM.normal(100, 5, 1000)),
    "heavy tail": RANDOM.lognormal(0, 1.5, 1000),
    "capped": RANDOM.normal(size=1000).clip(-1, 1),
    "whole degrees": RANDOM.integers(-1, 30, 1000).astype(float),
    "levels": RANDOM.choice([-1.0, 0, 1, 100], 1000),
    "large offsets": RANDOM.normal(size=1000) + 5 * RANDOM.normal(size=10)[FIELD],
}


@pytest.mark.parametrize("y", SOUND.values(), ids=SOUND)
def test_sound_targets_pass(y):
    assert training_fault(y, FIELD) is None
    old, new = y[:800], y[800:]
    usual = {"low": old.min(), "high": old.max(), "centre": old.mean(), "scale": old.std()}
    assert known_fault(new, np.arange(200) // 5, **usual) is None


@pytest.mark.parametrize("codes", [[-200], [-1], [-9], [99], [9999], [-200, -999, 999]])
def test_gap_codes_are_found_in_any_number(codes):
    y = np.random.default_rng(1).uniform(0, 12, 1000)
    for step in 5, 200:
        coded = y.copy()
        coded[::step] = codes[0]
        for k, code in enumerate(codes[1:], 1):
            coded[k::step] = code
        found = training_fault(coded, FIELD)
        assert "code" in found.cause and found.rows.any() and (coded != y)[found.rows].all()
