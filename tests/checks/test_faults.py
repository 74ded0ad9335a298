"""The check of new fields, by itself and at the estimators' door."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from fieldjax.checks._faults import find_faults, repair
from fieldjax.checks._moments import Moments, fit_units
from fieldjax.checks._profile import fit_profile
from fieldjax.sklearn import FieldNCM
from fieldjax.sklearn._base import FieldEstimator
from fieldjax.tables._ids import as_fields


class Repairing(FieldEstimator):
    """It keeps what it is handed, and its `transform` moves nothing."""

    _takes_raw_tables, field_column = True, "speaker"

    def _fit(self, rows, y):
        pass

    def _apply(self, rows, known, output):
        self.rows_ = rows
        return np.nan_to_num(rows.x) if output == "rows" else np.zeros(len(rows.x), int)


def profile_of(x, y, groups):
    return fit_profile(x, y, as_fields(groups, len(x)), np.arange(x.shape[1]))


def check(profile, x, groups):
    fields = as_fields(groups, len(x))
    faults = find_faults(profile, x, fields)
    return faults, repair(profile, faults, x, fields)


@pytest.fixture(scope="module")
def profile(vowel):
    return profile_of(vowel.train.x, vowel.train.y, vowel.train.g)


def test_the_fit_of_units_agrees_with_a_general_optimiser():
    random = np.random.default_rng(0)
    mean, scale = random.normal(size=4), random.uniform(0.5, 2, 4)
    x = 1.8 * random.normal(mean, scale, (30, 4)) + 3
    x[random.random(x.shape) < 0.2] = np.nan

    def cost(p):
        return np.nanmean((((x - p[1]) / np.exp(p[0]) - mean) / scale) ** 2) / 2 + p[0]

    best, units = minimize(cost, [0, 0]), fit_units(Moments.of(x[None]), mean, scale)
    found = units.factor[0], units.offset[0], units.gain[0]
    expected = np.exp(best.x[0]), best.x[1], cost([0, 0]) - best.fun
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_sound_fields_of_any_mix_and_size_pass(profile, vowel):
    x, y, g, random = vowel.test.x, vowel.test.y, vowel.test.g, np.random.default_rng(0)
    fives = 100 * g + np.tile(random.permutation(66), 7) // 5
    for groups in g, 100 * g + y, fives, np.arange(462), 0:
        faults, repaired = check(profile, x, groups)
        assert not faults.found.any()
        np.testing.assert_array_equal(repaired, x)
    assert check(profile, x, 100 * g + y // 4)[0].found.mean() <= 0.1


@pytest.mark.parametrize(
    ("a", "b"), [(1e-3, 0), (1e6, 0), (2, 0), (0.5, 0), (0.7, 0), (1.8, 32), (1, 5), (1, -0.5)]
)
def test_a_change_of_units_is_undone(profile, vowel, a, b):
    x, g = vowel.test.x, vowel.test.g
    faults, repaired = check(profile, np.where(g[:, None] > 8, a * x + b, x), g)
    assert faults.found.tolist() == faults.rescaled.tolist() == [False] + [True] * 6
    np.testing.assert_allclose(faults.factor[1:], a, rtol=0.12)  # speakers differ by that much
    assert np.abs(repaired - x).mean() < 0.1


def test_faults_are_told_apart_when_they_come_together(profile, vowel):
    clean, g = vowel.test.x, vowel.test.g
    x = 1.8 * clean + 32
    x[:, 0], x[::66, 3], x[5::9, 5] = 0, -999, np.nan
    faults, repaired = check(profile, x, g)
    assert faults.rescaled.all()
    assert faults.stuck.sum(0).tolist() == [7] + [0] * 9
    assert faults.wild.T.tolist() == [[f, 66 * f, 3] for f in range(7)]
    np.testing.assert_array_equal(np.isnan(repaired), np.isnan(x) | (x == 0) | (x == -999))
    assert np.nanmean(np.abs(repaired - clean)) < 0.15


@pytest.mark.parametrize("spoil", [lambda c: 1000 * c, lambda c: c / 1000, lambda c: c + 10])
def test_one_column_in_other_units_is_no_change_of_all(profile, vowel, spoil):
    x = vowel.test.x.copy()
    x[:, 2] = spoil(x[:, 2])
    faults, repaired = check(profile, x, vowel.test.g)
    assert not faults.rescaled.any()
    assert faults.far.sum(0).tolist() == [0, 0, 7] + [0] * 7
    np.testing.assert_array_equal(repaired, x)


@pytest.mark.parametrize("size", [1, 5, 66, 9240])
def test_a_wild_cell_is_found_in_a_field_of_any_size(profile, vowel, size):
    x = np.resize(vowel.test.x, (size, 10))
    x[-1, 4] = 1e6
    faults, repaired = check(profile, x, 0)
    assert faults.wild.T.tolist() == [[0, size - 1, 4]]
    np.testing.assert_array_equal(repaired, np.where(x == 1e6, np.nan, x))


def test_a_power_of_ten_is_undone_exactly_even_for_one_class(profile, vowel):
    x, groups = vowel.test.x, 100 * vowel.test.g + vowel.test.y
    np.testing.assert_allclose(check(profile, x / 1000, groups)[1], x)


def test_a_code_is_a_gap_however_often_it_stands(profile, vowel):
    x = vowel.test.x.copy()
    x[:, 0], x[np.arange(462) % 6 > 0, 1] = 9999, -99
    gaps = np.isin(x, [9999, -99])
    np.testing.assert_array_equal(check(profile, x, vowel.test.g)[1], np.where(gaps, np.nan, x))


def test_a_field_of_copies_keeps_its_columns(profile, vowel):
    x = np.tile(vowel.test.x[0], (20, 1))
    faults, repaired = check(profile, x, 0)
    assert faults.stuck.all()
    np.testing.assert_array_equal(repaired, x)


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
    profile = profile_of(x[old], y[old], g[old])
    for groups in g, 3 * g + y, np.arange(6000) // 5:
        assert check(profile, x[~old], groups[~old])[0].found.mean() <= 0.025


def test_the_papers_estimators_warn_and_stay_literal(vowel):
    model = FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    x, g = vowel.test.x, vowel.test.g
    stuck, wild = x * (np.arange(10) > 0), x.copy()
    wild[::66, 3] = -999
    for faulty, message in (
        (x / 1000, r"7 of 7 fields.*change of units.*fields 8, 9.*about 0\.001 \* x in place"),
        (2 * x, r"change of units.*about 1\.9 \* x"),
        (stuck, "stuck at one value in column 0 of fields 8, 9, 10, 11, 12 and 2 more"),
        (wild, "Wild cells.*column 3 of fields 8.*7 in all, such as -999.*used as they are"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            labels = model.predict(faulty, g)
        assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.warns(UserWarning, match="These rows are unlike.*units"):
        model.set_params(rule="bdr").predict(x / 1000)
    model._profile = None  # as in a version 1 file
    np.testing.assert_array_equal(model.set_params(rule="tbr").predict(wild, g), labels)


def test_repairs_at_the_door(vowel):
    train, test = (
        part.table.drop(columns="vowel").assign(tone=np.resize(list("abc"), len(part.x)))
        for part in (vowel.train, vowel.test)
    )
    order = ["tone", *train.columns[:-1]]
    model, clean = Repairing().fit(train[order], vowel.train.y), test[order][:198]
    table, features = clean.copy(), [f"f{k}" for k in range(10)]
    table.loc[table.speaker == 8, features] *= 1000
    table.loc[table.speaker == 9, ["f1", "tone"]] = 0.5, "a"
    table.loc[table.index[-1], "f2"] = -999
    with pytest.warns(UserWarning, match="field 8.*undone.*'f1' of field 9.*'f2' of field 10"):
        cleaned = model.transform(table)
    x, columns = model.rows_.x, model.rows_.columns
    assert np.isnan(x).sum(0).tolist() == [0] * 4 + [66, 1] + [0] * 7
    assert x[:66, :3].sum(1).tolist() == [1] * 66
    for found in cleaned, columns:
        np.testing.assert_allclose(found[features][:66], clean[features][:66], atol=0.35)
        assert found.tone.equals(table.tone)
    pd.testing.assert_frame_equal(cleaned[66:], table.drop(columns="speaker")[66:])
    assert columns.f2.iloc[-1] == pytest.approx(train.f2.mean())

    report = pd.DataFrame(model._fault_table(model.rows_))
    assert report.unit_factor.tolist() == [pytest.approx(1000, rel=0.1), 1, 1]
    assert report.stuck_columns.tolist() == ["", "f1", ""]
    assert (report.wild_columns.tolist(), report.wild_cells.tolist()) == (["", "", "f2"], [0, 0, 1])
