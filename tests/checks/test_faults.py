"""The check of new fields by itself. `test_unfamiliar.py` has it in the estimators."""

import numpy as np
import pytest
from scipy.optimize import minimize

from fieldjax.checks._faults import find_faults
from fieldjax.checks._moments import ColumnMoments
from fieldjax.checks._range import fit_range
from fieldjax.checks._repair import repair
from fieldjax.checks._units import fit_units


def numbered(groups, rows):
    return np.unique(np.broadcast_to(groups, rows), return_inverse=True)[1]


def range_of(x, y, groups):
    return fit_range(x, y, numbered(groups, len(x)), np.arange(x.shape[1]))


def check(usual, x, groups):
    faults = find_faults(usual, x, field := numbered(groups, len(x)))
    return faults, x if faults is None else repair(usual, faults, x, field)


def regimes(vowel):
    """Whole speakers, single classes, five rows and single rows."""
    y, g = vowel.test.y, vowel.test.g
    fives = 100 * g + np.tile(np.random.default_rng(0).permutation(66), 7) // 5
    return g, 100 * g + y, fives, np.arange(462)


@pytest.fixture(scope="module")
def usual(vowel):
    return range_of(vowel.train.x, vowel.train.y, vowel.train.g)


def test_moments_agree_with_numpy_across_chunks_and_gaps():
    random = np.random.default_rng(0)
    x, group = 1e9 + random.normal(size=(40_000, 4)), random.integers(3, size=40_000)
    x[:, 3] = 0.1
    x[random.random(x.shape) < 0.3] = np.nan
    moments = ColumnMoments.of(x, group, 3)
    for found, rows in (moments[1], x[group == 1]), (moments.pooled()[0], x):
        np.testing.assert_array_equal(found.count, np.isfinite(rows).sum(0))
        np.testing.assert_allclose(found.mean, np.nanmean(rows, 0), rtol=1e-12)
        np.testing.assert_allclose(found.variance, np.nanvar(rows, 0), atol=1e-5)
    assert not moments.variance[:, 3].any()


def test_the_fit_of_units_agrees_with_a_general_optimiser():
    random = np.random.default_rng(0)
    mean, scale = random.normal(size=4), random.uniform(0.5, 2, 4)
    x = 1.8 * random.normal(mean, scale, (30, 4)) + 3
    x[random.random(x.shape) < 0.2] = np.nan

    def cost(p):
        return np.nanmean((((x - p[1]) / np.exp(p[0]) - mean) / scale) ** 2) / 2 + p[0]

    best = minimize(cost, [0, 0])
    units = fit_units(ColumnMoments.of(x, np.zeros(30, int), 1), mean, scale)
    found, expected = (units.factor[0], units.offset[0]), (np.exp(best.x[0]), best.x[1])
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_sound_fields_of_any_mix_and_size_pass(usual, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    for groups in *regimes(vowel), 0, 100 * g + y // 4, 100 * g + y // 6, y:
        assert check(usual, x, groups)[0] is None
    assert not any(check(usual, row[None], 0)[0] for row in x)


def test_the_limits_depend_on_neither_the_order_of_rows_nor_the_ids(usual, vowel):
    order, train = np.random.default_rng(0).permutation(528), vowel.train
    other = range_of(train.x[order], train.y[order], 5 * train.g[order] % 8)
    for name, value in vars(usual).items():
        np.testing.assert_allclose(getattr(other, name), value, rtol=1e-9)


@pytest.mark.parametrize(
    ("a", "b"), [(1e-3, 0), (1e6, 0), (2, 0), (0.5, 0), (0.7, 0), (1.8, 32), (1, 5), (1, -0.5)]
)
def test_a_change_of_units_is_undone(usual, vowel, a, b):
    x, g = vowel.test.x, vowel.test.g
    faults, repaired = check(usual, np.where(g[:, None] > 8, a * x + b, x), g)
    assert faults.found.tolist() == faults.rescaled.tolist() == [False] + [True] * 6
    np.testing.assert_allclose(faults.factor[1:], a, rtol=0.12)  # speakers differ by that much
    assert np.abs(repaired - x).mean() < 0.1


def test_a_change_that_is_plain_in_many_fields_is_undone_in_those_that_share_it(usual, vowel):
    x, fives, changed = vowel.test.x, regimes(vowel)[2], vowel.test.g[:, None] > 8
    for a, b in (0.5, 0), (1.8, 32):
        faults, repaired = check(usual, np.where(changed, a * x + b, x), fives)
        assert faults.rescaled.tolist() == [False] * 14 + [True] * 84
        assert np.abs(repaired - x).mean() < 0.15


def test_faults_are_told_apart_when_they_come_together(usual, vowel):
    clean, g = vowel.test.x, vowel.test.g
    x = 1.8 * clean + 32
    x[:, 0], x[::66, 3], x[5::9, 5] = 0, -999, np.nan
    faults, repaired = check(usual, x, g)
    assert faults.rescaled.all()
    assert faults.stuck.sum(0).tolist() == [7] + [0] * 9
    assert faults.wild.T.tolist() == [[f, 66 * f, 3] for f in range(7)]
    np.testing.assert_array_equal(np.isnan(repaired), np.isnan(x) | (x == 0) | (x == -999))
    assert np.nanmean(np.abs(repaired - clean)) < 0.15


@pytest.mark.parametrize("columns", [[2], [0], [2, 5]])
@pytest.mark.parametrize(
    "spoil", [lambda c: 1000 * c, lambda c: c / 1000, lambda c: c + 10, lambda c: c + 100]
)
def test_a_few_columns_in_other_units_are_gaps(usual, vowel, spoil, columns):
    x, gaps = vowel.test.x.copy(), np.isin(np.arange(10), columns)
    x[:, columns] = spoil(x[:, columns])
    faults, repaired = check(usual, x, vowel.test.g)
    assert not (faults.rescaled | faults.refused).any()
    assert (faults.far == gaps).all()
    np.testing.assert_array_equal(repaired, np.where(gaps, np.nan, x))


def test_a_far_column_is_a_gap_in_fields_of_any_mix_and_size(usual, vowel):
    x = vowel.test.x + 100 * (np.arange(10) == 9)
    for groups in regimes(vowel):
        faults, repaired = check(usual, x, groups)
        assert not faults.refused.any()
        np.testing.assert_array_equal(repaired, np.where(x > 50, np.nan, x))


def test_units_that_a_field_cannot_show_well_are_refused_and_not_guessed(usual, vowel):
    x = vowel.test.x
    for spoiled in 1.8 * x + 32, x / 255:
        for groups in regimes(vowel):
            faults, repaired = check(usual, spoiled, groups)
            assert (faults.rescaled | faults.refused).all()
            undone = ~faults.refused[numbered(groups, 462)]
            wrong = np.mean(undone & (np.abs(repaired - x).mean(1) > 0.5))
            assert wrong < (
                0.02 if faults.refused.any() else 0.005
            )  # 255 can pass for 100 in a row
        assert check(usual, spoiled, regimes(vowel)[1])[0].refused.mean() > 0.95


@pytest.mark.parametrize(
    "scale",
    [
        lambda x, old: (x - x.mean(0)) / x.std(0),
        lambda x, old: (x - old.mean(0)) / old.std(0),
        lambda x, old: (x - x.min(0)) / np.ptp(x, axis=0),
    ],
)
def test_standardised_rows_are_refused(usual, vowel, scale):
    x = scale(vowel.test.x, vowel.train.x)
    for groups in regimes(vowel):
        faults, guessed = check(usual, x, groups)
        assert faults.standardised.all() and not faults.rescaled.any()
        assert np.abs(guessed - vowel.test.x).mean() < 0.2
    for speaker in x.reshape(7, 66, 10):
        assert check(usual, speaker, 0)[0].standardised.all()


def test_one_field_that_was_standardised_or_swapped_is_refused_alone(usual, vowel):
    x = vowel.test.x.copy()
    x[:66], x[66:132, :2] = (x[:66] - x[:66].mean(0)) / x[:66].std(0), x[66:132, 1::-1]
    faults, repaired = check(usual, x, vowel.test.g)
    assert faults.found.tolist() == faults.refused.tolist() == [True] * 2 + [False] * 5
    assert faults.standardised[0] and faults.swapped[1]
    np.testing.assert_array_equal(repaired[132:], x[132:])


def test_a_table_that_was_standardised_in_training_too_is_sound(vowel):
    def z(part):
        fields = part.x.reshape(-1, 66, 10)
        return ((fields - fields.mean(1)[:, None]) / fields.std(1)[:, None]).reshape(-1, 10)

    usual = range_of(z(vowel.train), vowel.train.y, vowel.train.g)
    assert check(usual, z(vowel.test), vowel.test.g)[0] is None
    assert check(usual, z(vowel.test) + 3 * (np.arange(10) == 0), vowel.test.g)[0] is None


def test_swapped_columns_are_refused(usual, vowel):
    x = vowel.test.x[:, [1, 0, *range(2, 10)]]
    for groups in regimes(vowel):
        faults, repaired = check(usual, x, groups)
        assert faults.swapped.all() and (faults.far == (np.arange(10) < 2)).all()
        assert np.isnan(repaired[:, :2]).all()


def test_swapped_columns_that_differ_only_in_scale_are_refused():
    random, g = np.random.default_rng(0), np.arange(600) // 60
    x = random.normal(size=(600, 4)) * [1, 1000, 1, 1]
    faults, _ = check(range_of(x[:480], g[:480] % 2, g[:480]), x[480:, [0, 2, 1, 3]], g[480:])
    assert faults.swapped.all() and (faults.far == [False, True, True, False]).all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + 20 * (-1) ** np.arange(10),
        lambda x: x * 10.0 ** np.arange(10),
        lambda x: x + 100 * (np.arange(10) < 5),
        lambda x: np.random.default_rng(0).normal(0, 30, x.shape),
        lambda x: np.where(np.arange(462)[:, None] % 2, x, 1000 * x),
    ],
)
def test_a_far_field_that_no_repair_explains_is_refused(usual, vowel, spoil):
    assert check(usual, spoil(vowel.test.x), vowel.test.g)[0].refused.all()


def test_a_lost_row_is_refused_only_where_it_stands_by_itself(usual, vowel):
    x = np.vstack([vowel.test.x[:66], 1e6 * (-1) ** np.arange(10)])
    faults, repaired = check(usual, x, 0)
    assert not faults.refused.any() and np.isnan(repaired[-1]).all()
    assert find_faults(usual, x, None).refused.all()
    assert check(usual, x[-1:], 0)[0].refused.all()


@pytest.mark.parametrize("size", [1, 5, 66, 9240])
def test_a_wild_cell_is_found_in_a_field_of_any_size(usual, vowel, size):
    x = np.resize(vowel.test.x, (size, 10))
    x[-1, 4] = 1e6
    faults, repaired = check(usual, x, 0)
    assert faults.wild.T.tolist() == [[0, size - 1, 4]]
    np.testing.assert_array_equal(repaired, np.where(x == 1e6, np.nan, x))


def test_a_power_of_ten_is_undone_exactly_even_for_one_class(usual, vowel):
    x, groups = vowel.test.x, 100 * vowel.test.g + vowel.test.y
    np.testing.assert_allclose(check(usual, x / 1000, groups)[1], x)


def test_a_code_is_a_gap_however_often_it_stands(usual, vowel):
    x = vowel.test.x.copy()
    x[:, 0], x[np.arange(462) % 6 > 0, 1] = 9999, -99
    gaps = np.isin(x, [9999, -99])
    np.testing.assert_array_equal(check(usual, x, vowel.test.g)[1], np.where(gaps, np.nan, x))


def test_a_field_of_copies_keeps_its_columns(usual, vowel):
    x = np.tile(vowel.test.x[0], (20, 1))
    assert check(usual, x, 0)[0] is None


def test_a_column_may_hold_only_the_value_that_filled_its_gaps_in_training(vowel):
    old, new = vowel.train.x.copy(), vowel.test.x.copy()
    old[::20, 3] = new[:66, 3] = 0.5
    new[66:132, 3] = 0.6
    faults, _ = check(range_of(old, vowel.train.y, vowel.train.g), new, vowel.test.g)
    assert np.argwhere(faults.stuck).tolist() == [[1, 3]]


def test_heavy_tails_sparse_counts_and_constants_of_a_source_are_no_faults():
    random, g = np.random.default_rng(0), np.arange(6000) // 100
    y = random.integers(3, size=6000)
    x = np.column_stack(
        [
            random.lognormal(0, 1, (6000, 5)),
            random.poisson(0.02, (6000, 5)) * random.geometric(0.3, (6000, 5)),
            random.normal(y[:, None] + random.normal(size=(60, 5))[g]),
            random.random(6000) < (g % 7 > 0) / 2,
            random.uniform(20, 80, 60)[g],
            np.where(y == 0, 0, random.normal(size=6000)),
        ]
    )
    old = g < 20
    usual = range_of(x[old], y[old], g[old])
    for groups in g, 3 * g + y, np.arange(6000) // 5:
        assert check(usual, x[~old], groups[~old])[0] is None


@pytest.mark.parametrize("sources", [2, 3, 5])
@pytest.mark.parametrize("width", [3, 16])
def test_strong_shifts_between_a_few_sources_are_not_refused(sources, width):
    random, g = np.random.default_rng(0), np.arange(2000) // 100
    for _ in range(10):
        y, shift = random.integers(4, size=2000), random.normal(size=(20, width + 1))
        x = random.normal(size=(4, width))[y] + random.standard_t(4, (2000, width))
        x = x * random.lognormal(0, 0.3, (20, 1))[g] + 2 * (shift[:, 1:] + shift[:, :1])[g]
        old = g < sources
        usual = range_of(x[old], y[old], g[old])
        for groups in g, 4 * g + y, np.arange(2000) // 5:
            faults, _ = check(usual, x[~old], groups[~old])
            assert faults is None or not faults.refused.any()


def test_columns_that_a_field_lacks_have_no_say(vowel):
    def with_offset(x):
        return x + 1e6 * (np.arange(10) == 5)

    usual = range_of(with_offset(vowel.train.x), vowel.train.y, vowel.train.g)
    for lacking in np.arange(10) == 5, np.arange(10) > 0:
        for groups in regimes(vowel):
            assert (
                check(usual, np.where(lacking, np.nan, with_offset(vowel.test.x)), groups)[0]
                is None
            )


def test_a_class_that_differs_in_amplitude_is_no_change_of_units():
    random, g = np.random.default_rng(0), np.arange(3000) // 150
    y = random.integers(3, size=3000)
    x = (
        random.normal(size=(3000, 8))
        * (np.array([0.2, 1, 3])[y] * random.lognormal(0, 0.2, 20)[g])[:, None]
    )
    usual, new = range_of(x[:1500], y[:1500], g[:1500]), slice(1500, None)
    assert check(usual, x[new], (3 * g + y)[new])[0] is None
    faults, _ = check(usual, 1.8 * x[new] + 32, (3 * g + y)[new])
    assert faults.refused.all()


def test_false_alarms_of_a_swap_do_not_grow_with_the_columns():
    def embeddings(seed, fields, rows):
        random, g = np.random.default_rng(seed), np.arange(fields).repeat(rows)
        return random.normal(size=(fields, 768))[g] + 0.4 * random.normal(size=(len(g), 768)), g

    x, g = embeddings(0, 300, 5)
    usual, (new, ids) = range_of(x, g % 2, g), embeddings(1, 1000, 5)
    faults, _ = check(usual, new, ids)
    assert faults is None or not faults.refused.any()


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_a_column_that_counts_on_is_named_wherever_it_starts(vowel, start):
    old, new = np.c_[vowel.train.x, start + np.arange(528)], vowel.test.x
    usual = range_of(old, vowel.train.y, vowel.train.g)
    faults, repaired = check(usual, np.c_[new, start + 5000 + np.arange(462)], vowel.test.g)
    assert not faults.rescaled.any() and (faults.far == (np.arange(11) == 10)).all()
    np.testing.assert_array_equal(repaired[:, :10], new)
