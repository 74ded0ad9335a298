import numpy as np
import pytest

from fieldjax.checks._wild import wild_training_cells


def test_a_sharp_bin_of_a_histogram_is_no_glitch():
    x = np.random.default_rng(0).uniform(1, 2, (600, 200))
    x[3, 7] = x[5, 9] = 100
    histograms = x / x.sum(1, keepdims=True)
    assert np.argwhere(wild_training_cells(x)).tolist() == [[3, 7], [5, 9]]
    assert not wild_training_cells(histograms).any()
    histograms[8, 2] = 0.3
    assert np.argwhere(wild_training_cells(histograms)).tolist() == [[8, 2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "values",
    [
        [1e6],
        [-300],
        [1e3, -1e6, 1e12],
        [1e6] * 8,
        [-999] * 300,
        [-9999, 999.9, 1e6] * 5,
        [9.97e36] * 90,
    ],
)
def test_glitches_and_codes_are_found_in_any_order_of_rows(vowel, values, dtype):
    x, wild = vowel.train.x.astype(dtype), np.zeros((528, 10), bool)
    x[: len(values), 3], wild[: len(values), 3] = values, True
    x[400::7] = np.nan
    order = np.random.default_rng(0).permutation(528)
    np.testing.assert_array_equal(wild_training_cells(x[order]), wild[order])


def test_they_are_found_among_counts_flags_and_heavy_tails():
    random = np.random.default_rng(0)
    x = np.c_[random.poisson(0.1, 2000), random.integers(2, size=2000), random.lognormal(size=2000)]
    x[0], x[1:50, 1:] = 1e6, -999
    np.testing.assert_array_equal(wild_training_cells(x), np.abs(x) > 900)


def test_honest_columns_are_left_alone(vowel):
    random, shape = np.random.default_rng(0), (2000, 20)
    rare = np.arange(2000)[:, None]
    for x in (
        vowel.train.x,
        random.lognormal(0, 2, shape),
        random.standard_t(2, shape),
        random.pareto(1.5, shape),
        random.poisson(0.005, shape) * random.geometric(0.01, shape),  # sparse counts
        random.normal(size=shape) + 1000 * (rare < 60),  # a rare class
        random.normal(1000, 5, shape) * (rare > 200),  # 0 for "none"
        random.integers(1000, size=shape),  # 999 in its turn
        random.lognormal(0, 1.5, (24, 1000)),  # few rows, as of histograms
        999.0 * (rare % 2),
        np.full((30, 2), np.nan),
        np.ones((1, 3)),
    ):
        assert not wild_training_cells(x).any()
