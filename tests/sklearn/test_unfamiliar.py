"""The check of new fields, and of wild training cells, at the estimators' door."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fieldjax
from fieldjax.checks import UnfamiliarFieldError
from fieldjax.sklearn import (
    BilinearModel,
    FieldClassifier,
    FieldNCM,
    FieldQDF,
    Fisherface,
    KernelCSC,
    StyleMixture,
)
from fieldjax.sklearn._paper_base import PaperClassifier

RELEASED = Path(__file__).parents[1] / "storage" / "released"
SWAP = [1, 0, *range(2, 10)]


class Repairing(PaperClassifier):
    """It keeps what it is handed, and its `transform` moves nothing."""

    _takes_raw_tables, field_column = True, "speaker"

    def _fit(self, rows, y):
        self.rows_ = rows

    def _apply(self, rows, known, output):
        self.rows_ = rows
        return np.nan_to_num(rows.x) if output == "rows" else np.zeros(len(rows.x), int)


@pytest.fixture(scope="module")
def ncm(vowel):
    return FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)


@pytest.fixture(params=["vowel_classifier", "ncm"])
def model(request):
    return copy.copy(request.getfixturevalue(request.param))


def error(model, x, vowel):
    return 1 - model.score(x, vowel.test.y, groups=vowel.test.g)


def z_scored(x):
    return (x - x.mean(0)) / x.std(0)


def test_one_warning_names_the_fault_and_what_was_done(ncm, vowel):
    x, g = vowel.test.x, vowel.test.g
    stuck, wild = x * (np.arange(10) > 0), x.copy()
    wild[::66, 3] = -999
    for faulty, message in (
        (x / 1000, r"7 of 7 fields.*change of units.*fields 8, 9.*about 0\.001 \* x in place"),
        (2 * x, r"change of units.*about 1\.9 \* x.*as far as the rows themselves show it"),
        (stuck, "stuck at one value in column 0 of fields 8, 9, 10, 11, 12 and 2 more"),
        (wild, "Wild cells.*column 3 of fields 8.*7 in all, such as -999.*the training mean"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            labels = ncm.predict(faulty, g)
        assert len(caught) == 1 and caught[0].filename == __file__
    filled = np.where(wild == -999, vowel.train.x.mean(0), wild)
    np.testing.assert_array_equal(labels, ncm.predict(filled, g))


@pytest.mark.parametrize("spoil", [lambda c: c + 100, lambda c: 1000 * c])
def test_a_far_column_is_not_used(model, vowel, spoil):
    x, without = vowel.test.x.copy(), vowel.test.x.copy()
    x[:, 9] = spoil(x[:, 9])
    without[:, 9] = np.nan if model._takes_raw_tables else vowel.train.x[:, 9].mean()
    with pytest.warns(UserWarning, match="far outside the training range or scale in column 9"):
        labels, cleaned = model.predict(x, vowel.test.g), model.transform(x, vowel.test.g)
    model._training_range = None
    np.testing.assert_array_equal(labels, model.predict(without, vowel.test.g))
    assert np.mean(labels != vowel.test.y) < error(model, vowel.test.x, vowel) + 0.05
    assert np.abs(cleaned).max() < 10


def test_rows_without_groups_single_rows_and_streams_are_repaired(vowel_classifier, vowel):
    x = vowel.test.x[:66]
    with pytest.warns(UserWarning, match="no groups"), pytest.warns(UserWarning, match="undone"):
        assert (vowel_classifier.predict(x / 1000) == vowel_classifier.predict(x)).all()
    sound, other = vowel_classifier.stream(), vowel_classifier.stream()
    for piece in x[:1], x[1:12]:
        with pytest.raises(UnfamiliarFieldError):
            other.predict(piece + 50 * (-1) ** np.arange(10))
        with pytest.warns(UserWarning, match="It was undone"):
            found = other.predict_proba(1000 * piece)
        np.testing.assert_allclose(found, sound.predict_proba(piece), atol=1e-3)


def test_every_method_refuses_and_diagnose_says_why(vowel_classifier, vowel):
    x, g = vowel.test.x.copy(), vowel.test.g
    x[:66] = z_scored(x[:66])
    for method in ["predict", "predict_proba", "transform", "predict_set", "novelty", "suggest"]:
        with pytest.raises(UnfamiliarFieldError, match=r"z-scored.*of field 8:"):
            getattr(vowel_classifier, method)(x, g)
    with pytest.warns(UserWarning, match="z-scored"):
        about = vowel_classifier.diagnose(x, g)
    assert about.unfamiliar.tolist() == (about.far_columns != "").tolist() == [True] + [False] * 6


def test_the_refusal_names_the_columns_and_the_way_on(model, vowel):
    x, message = vowel.test.x[:, SWAP], 'swapped in columns 0, 1 of.*on_unfamiliar="predict"'
    with pytest.raises(ValueError, match=message) as caught:
        error(model, x, vowel)
    refusal = pickle.loads(pickle.dumps(caught.value))  # as from a worker of a search
    assert (refusal.fields, refusal.columns) == (list(range(8, 15)), [0, 1])
    with pytest.warns(UserWarning, match="no groups"), pytest.raises(UnfamiliarFieldError):
        model.predict(x)


def test_asked_to_go_on_it_never_uses_far_columns_as_they_are(model, vowel):
    """A guess loses each field's own origin, so FieldClassifier keeps the bar of version 0.1.0."""
    clean, x = max(error(model, vowel.test.x, vowel), 0.11), vowel.test.x
    model.set_params(on_unfamiliar="predict")
    for spoiled in z_scored(x), x + 50 * (-1) ** np.arange(10):
        with pytest.warns(UserWarning, match="As a guess") as caught:
            assert error(model, spoiled, vowel) < clean + 0.06
        assert "undone" not in str(caught[0].message)
    with pytest.warns(UserWarning, match="swapped"):
        one, other = (model.predict(x[:, SWAP] + k * (np.arange(10) < 2), 0) for k in (0, 0.1))
    np.testing.assert_array_equal(one, other)
    with pytest.raises(ValueError, match="on_unfamiliar must be"):
        model.set_params(on_unfamiliar="ignore").predict(x, 0)


@pytest.mark.parametrize(
    "kind", [FieldClassifier, FieldNCM, FieldQDF, StyleMixture, BilinearModel, Fisherface]
)
def test_a_version_2_file_has_a_working_check(kind, vowel):
    model, x, g = (
        fieldjax.load(RELEASED / f"v2-{kind.__name__}.fieldjax"),
        vowel.test.x,
        vowel.test.g,
    )
    assert model.on_unfamiliar == kind().on_unfamiliar == "raise"
    for groups in 100 * g + vowel.test.y, np.arange(462) // 5:
        assert model._read_new(x, groups, None).findings is None
    for spoiled, tolerance in (x / 1000, 1e-9), (2 * x, 0.6):
        with pytest.warns(UserWarning, match="undone"):
            np.testing.assert_allclose(model._read_new(spoiled, g, None).x, x, atol=tolerance)
    for spoiled in z_scored(x), x[:, SWAP]:
        with pytest.raises(UnfamiliarFieldError):
            model.predict(spoiled, g)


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
    expected = clean.drop(columns="speaker").assign(tone=table.tone)
    expected.loc[table.speaker == 9, "f1"] = train.f1.mean()
    expected.loc[table.index[-1], "f2"] = train.f2.mean()
    for found in cleaned, columns:
        pd.testing.assert_frame_equal(found, expected)

    report = model.rows_.by_field({"wrong": np.zeros(198)}, {"wrong": "sum"})
    assert report.unit_factor.tolist() == [1000, 1, 1]
    assert report.stuck_columns.tolist() == ["", "f1", ""]
    assert (report.wild_columns.tolist(), report.wild_cells.tolist()) == (["", "", "f2"], [0, 0, 1])


def test_a_wild_training_cell_is_a_gap_and_leaves_the_limits_alone(vowel):
    table = vowel.train.table.drop(columns="vowel")
    wild, gaps = table.copy(), table.copy()
    wild.loc[17, "f1"], wild.loc[40:90, "f4"] = 1e6, -999
    gaps.loc[17, "f1"], gaps.loc[40:90, "f4"] = np.nan, np.nan
    with pytest.warns(
        UserWarning, match="52 in all, such as 1e.06 in row 17, column 'f1'.*missing"
    ):
        found = Repairing().fit(wild, vowel.train.y)
    with pytest.warns(UserWarning, match="cells are missing"):
        expected = Repairing().fit(gaps, vowel.train.y)
    np.testing.assert_array_equal(found.rows_.x, expected.rows_.x)
    np.testing.assert_equal(vars(found._training_range), vars(expected._training_range))
    assert found.rows_.columns.f1[17] == pytest.approx(gaps.f1.mean())  # for a base


@pytest.mark.slow
def test_a_wild_training_cell_costs_under_two_points(model, vowel):
    x = vowel.train.x.copy()
    x[17, 1] *= 1e6
    with pytest.warns(UserWarning, match="Wild training cells.*row 17, column 1"):
        fitted = clone(model).fit(x, vowel.train.y, vowel.train.g)
    assert error(fitted, vowel.test.x, vowel) < error(model, vowel.test.x, vowel) + 0.02


def test_the_kernel_estimators_mend_a_glitch_and_refuse_codes_and_swaps():
    y = np.arange(180) % 3  # the shape of `test_kernel.py`
    clean = 2.0 * np.eye(3, 4)[y] + np.random.default_rng(0).normal(size=(180, 4)) + [0, 0, 0, 10]
    x = clean.copy()
    x[7, 0] = 1e6
    with pytest.warns(UserWarning, match="row 7, column 0.*the training mean"):
        model = KernelCSC().fit(x, y)
    assert model.score(clean, y) > KernelCSC().fit(clean, y).score(clean, y) - 0.02
    with pytest.raises(UnfamiliarFieldError, match="swapped in columns 1, 3"):
        model.predict(clean[:, [0, 3, 2, 1]])
    x[7, 0] = -999
    with pytest.raises(ValueError, match=r"-999 in row 7, column 0.*Fill the gaps"):
        model.fit(x, y)
