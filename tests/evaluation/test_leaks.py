"""No source, and no copy of a row, is both trained on and tested."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from fieldjax.evaluation import _rivals, evaluate, score
from fieldjax.evaluation._copies import joined_fields
from fieldjax.evaluation._equal_rows import equal_rows
from fieldjax.evaluation._scores import intervals
from fieldjax.evaluation._study import PLAIN

NEAREST = KNeighborsClassifier(1)


@pytest.fixture
def days(vowel):
    return pd.DataFrame({"person": vowel.train.g, "day": np.arange(528) // 22 % 3})


@pytest.fixture
def seen(monkeypatch):
    """A field estimator, and the groups of each of its calls that had any."""
    calls = []

    class Spy(ClassifierMixin, BaseEstimator):
        def __init__(self, field_column=None, on_unfamiliar="raise"):
            self.field_column, self.on_unfamiliar = field_column, on_unfamiliar

        def fit(self, X, y, groups=None):
            self.classes_ = np.unique(y)
            self.predict(X, groups)
            return self

        def predict(self, X, groups=None):
            calls.extend([] if groups is None else [groups])
            return np.full(len(X), self.classes_[0])

    monkeypatch.setattr(
        _rivals, "boosted_trees", lambda x, y, new, _: (y[:1], np.ones((len(new), 1)))
    )
    return Spy(), calls


def test_the_outermost_level_is_held_out_and_resampled(vowel, days):
    x, y = vowel.train.x, vowel.train.y
    by_person = evaluate(NEAREST, x, y, days.person).figures
    for groups in days, days.to_numpy(), list(days.itertuples(index=False, name=None)):
        figures = evaluate(NEAREST, x, y, groups).figures
        assert figures["error_interval"] == by_person["error_interval"]
        assert (figures["error"], len(figures["fields"])) == (by_person["error"], 24)
    fitted = GaussianNB().fit(vowel.test.x, vowel.test.y)
    nested, plain = (score(fitted, x, y, groups).figures for groups in (days, days.person))
    assert (nested["level"], nested["error_interval"]) == ("person", plain["error_interval"])


@pytest.mark.parametrize("hold_out", [None, "day", 1])
def test_the_estimator_gets_every_level(vowel, days, seen, hold_out):
    model, calls = seen
    result = evaluate(model, vowel.train.x, vowel.train.y, days, folds=3, hold_out=hold_out)
    assert len(calls) == 6
    for train, test in zip(calls[::2], calls[1::2], strict=True):
        pd.testing.assert_frame_equal(pd.concat([train, test]).sort_index(), days)
        assert train.merge(test).empty
        assert test.person.isin(train.person).mean() == (hold_out is not None)
    units = days.person * 3 + days.day if hold_out else days.person
    wrong = result.predictions.ne(vowel.train.y, axis=0)
    assert result.figures["error_interval"] == intervals(wrong, units.to_numpy())


def test_larger_groups_beside_a_field_column_are_held_out(vowel, days, seen):
    model, calls = seen
    x = pd.DataFrame(vowel.train.x).assign(session=days.person * 3 + days.day)
    model.set_params(field_column="session")
    assert evaluate(model, x, vowel.train.y, days.person, folds=2).figures["level"] == "person"
    assert not calls[1].person.isin(calls[0].person).any()
    with pytest.raises(ValueError, match="group the rows differently"):
        evaluate(model, x, vowel.train.y, np.arange(528) % 2)


def test_rows_are_not_paired_by_luck(vowel, days):
    x, y = pd.DataFrame(vowel.train.x), vowel.train.y
    with pytest.raises(ValueError, match="index of groups"):
        evaluate(NEAREST, x, y, days[::-1])
    assert evaluate(NEAREST, x, y, pa.table(days)).figures["level"] == "person"


def test_labels_of_another_type_are_matched_or_refused(vowel):
    model, x, y = GaussianNB().fit(vowel.train.x, vowel.train.y), vowel.test.x, vowel.test.y
    for labels in y.astype(str), y.astype(float):
        assert score(model, x, labels).figures["error"][PLAIN] == np.mean(model.predict(x) != y)
    with pytest.raises(ValueError, match="another type"):
        score(model, x, np.char.add("v", y.astype(str)))
    with pytest.raises(ValueError, match="None of these labels, such as '100'"):
        score(model, x, y + 100)


def test_levels_that_cannot_be_held_out(vowel, days):
    x, y = vowel.train.x, vowel.train.y
    with pytest.raises(ValueError, match=r"hold_out='week' is not among.*'person', 'day'"):
        evaluate(NEAREST, x, y, days, hold_out="week")
    with pytest.raises(ValueError, match=r"two at least.*'day'.*hold_out="):
        evaluate(NEAREST, x, y, days.assign(person="ann"))


@pytest.mark.parametrize("pairs", [0, 10])
def test_fields_of_one_row_are_refused(vowel, pairs):
    ids = pd.Series(np.r_[np.arange(528 - pairs), np.arange(pairs)], name="id")
    with pytest.raises(ValueError, match="Column 'id' does not group rows"):
        evaluate(NEAREST, vowel.train.x, vowel.train.y, ids)


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: x,
        lambda x: x[:3],
        lambda x: x.astype("float32"),
        lambda x: x.astype("float16"),
        lambda x: x.round(2),
        lambda x: np.char.mod("%.3g", x).astype(float),
    ],
    ids=["exact", "partly", "float32", "float16", "decimals", "digits"],
)
def test_fields_that_share_rows_stay_in_one_fold(vowel, saved):
    x, y, g = vowel.train.x / 3, vowel.train.y, vowel.train.g
    copy = saved(x[g == 2][::-1])
    x, y = np.r_[x, copy], np.r_[y, y[g == 2][::-1][: len(copy)]]
    result = evaluate(NEAREST, x, y, np.r_[g, [77] * len(copy)], folds=9)
    honest = evaluate(NEAREST, x, y, np.r_[g, [2] * len(copy)], folds=9)
    assert result.figures["shared"] == {"rows": 2 * len(copy), "fields": [["2", "77"]]}
    assert result.figures["error_interval"][PLAIN] == honest.figures["error_interval"][PLAIN]
    assert result.predictions[PLAIN].equals(honest.predictions[PLAIN])


def test_fields_that_are_all_copies_are_refused(vowel):
    x, y = np.tile(vowel.train.x[:66], (4, 1)), np.tile(vowel.train.y[:66], 4)
    with pytest.raises(ValueError, match="All groups share rows"):
        evaluate(NEAREST, x, y, np.arange(264) // 66)


def discrete_tables(field):
    rng, rows = np.random.default_rng(0), len(field)
    counts = rng.normal(50, 15, (rows, 2)).round().clip(1)
    return {
        "bits": rng.random((rows, 14)) < rng.random((field.max() + 1, 14))[field],
        "sparse": rng.random((rows, 60)) < 0.03,
        "answers": (rng.normal(3, 1, (rows, 1)) + rng.normal(0, 0.5, (rows, 10))).round(),
        "words": rng.choice([*"abcdefg"], (rows, 5)),
        "derived": np.c_[counts, counts[:, 0] / counts[:, 1], np.log(counts)],
        "dropouts": rng.normal(size=(rows, 8)) * (rng.random((rows, 1)) < 0.9),
        "gaps": np.where(rng.random((rows, 4)) < 0.5, np.nan, rng.normal(size=(rows, 4))),
    }


@pytest.mark.parametrize(("fields", "rows"), [(3, 60), (15, 66), (200, 10)])
def test_ties_are_told_from_copies(fields, rows):
    field = np.repeat(np.arange(fields), rows)
    for name, x in discrete_tables(field).items():
        assert len({*joined_fields(equal_rows(pd.DataFrame(x)), field)}) == fields, name
        twice = equal_rows(pd.DataFrame(np.r_[x, x[:rows]]))
        joined = joined_fields(twice, np.r_[field, [fields] * rows])
        assert (joined[0], len({*joined})) == (joined[-1], fields), name


def test_fields_that_all_have_the_same_few_rows_stay_apart():
    field, design = np.divmod(np.arange(600), 60)
    for x in np.c_[design // 6, design % 6], np.c_[design % 2], np.ones((600, 2)):
        assert len({*joined_fields(equal_rows(pd.DataFrame(x)), field)}) == 10


def test_without_fields_copies_of_a_row_stay_in_one_fold():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 6)), rng.integers(2, size=200)
    result = evaluate(NEAREST, np.r_[x, x.round(5)], np.r_[y, y])
    assert result.figures["error"][PLAIN] > 0.4
    assert result.figures["shared"] == {"rows": 400, "fields": []}
    assert "400 rows are copies" in str(result)


def test_fields_that_are_filed_twice_train_once(vowel, seen):
    (spy, calls), train = seen, vowel.train
    x, y = np.r_[train.x, train.x.round(3)], np.r_[train.y, train.y]
    evaluate(spy, x, y, np.r_[train.g, train.g + 100], folds=2)
    trained = calls[0]
    assert len(trained) == 4 * 66 and trained.max() < 100
