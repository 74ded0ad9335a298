"""Frames of any library, their indexes, and gaps however they are written."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fieldjax.sklearn import FieldNCM, KernelCSC
from fieldjax.tables._frames import check_indexes
from tests.sklearn.test_inputs import GROUPS, Spy, Y

LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow": lambda table: pa.table(table.reset_index(drop=True)),
    "batch": lambda table: pa.record_batch(table.reset_index(drop=True)),
    "nullable": lambda table: table.convert_dtypes(),
    "in_pandas": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
}
each_library = pytest.mark.parametrize("form", LIBRARIES.values(), ids=LIBRARIES)


@pytest.fixture(scope="module")
def ncm(vowel):
    train = vowel.train.table
    return FieldNCM(0.03, 0.0, 2).fit(train.filter(regex=r"f\d"), train.vowel, train.speaker)


@pytest.fixture(scope="module")
def kernel():
    y = np.arange(180) % 3  # the shape of `test_kernel.py`
    x = 2.0 * np.eye(3, 4)[y] + np.random.default_rng(0).normal(size=(180, 4))
    table = pd.DataFrame(x, columns=[*"wxyz"])
    return KernelCSC().fit(pl.from_pandas(table), pl.Series(y)), table, pd.Series(y)


@each_library
def test_columns_go_by_their_names(ncm, kernel, vowel, form):
    X, g = vowel.test.table.filter(regex=r"f\d"), vowel.test.g
    for model, table, more in (ncm, X, [g]), (kernel[0], kernel[1], []):
        np.testing.assert_array_equal(
            model.predict(form(table), *more), model.predict(table, *more)
        )
        with pytest.raises(ValueError, match="same order"):
            model.predict(form(table.iloc[:, ::-1]), *more)
        with pytest.raises(ValueError, match=f"missing:\n- {table.columns[2]}"):
            model.predict(form(table.drop(columns=table.columns[2])), *more)


def test_so_do_names_that_are_numbers_and_those_of_a_structured_array():
    table = pd.DataFrame(np.eye(6, 3), columns=[450.0, 550.0, 650.0])
    model = Spy().fit(table, Y, GROUPS)
    assert len(model.predict(table, 0)) == len(model.predict(table.to_numpy(), 0)) == 6
    with pytest.raises(ValueError, match=r"same order as they were in fit: 450\.0, 550"):
        model.predict(table.iloc[:, ::-1], 0)
    model.fit(table.rename(columns=str).to_records(index=False), Y, GROUPS)
    assert model.feature_names_in_.tolist() == ["450.0", "550.0", "650.0"]


@each_library
def test_text_gaps_and_named_columns_are_read_as_in_pandas(form):
    columns = {
        "who": list("aaabbb"),
        "t": pd.date_range("2024", periods=6),
        "age": [30, 40, None, 60, 70, 80],
        "pain": ["none", "dull", "sharp", None, "dull", "dull"],
        "ward": pd.Categorical(list("xyxyxy")),
        "smokes": [True, False, None, True, False, False],
    }
    with pytest.warns(UserWarning, match="3 of 24 cells are missing"):
        found, expected = (
            Spy("who", "t").fit(f(pd.DataFrame(columns)), Y) for f in (form, pd.DataFrame)
        )
    np.testing.assert_array_equal(found.rows_.x, expected.rows_.x)
    np.testing.assert_array_equal(found.rows_.time, expected.rows_.time)
    assert found.rows_.fields.ids.tolist() == ["a", "b"]
    assert found.rows_.columns.age.dtype == float  # as a base gets it
    piece = found._read_piece(form(pd.DataFrame(columns).drop(columns="who")))
    np.testing.assert_array_equal(piece.x, expected.rows_.x)


@pytest.mark.parametrize("series", [pl.Series, pa.array, lambda v: pa.chunked_array([v])])
def test_series_of_any_library(series):
    y, groups, weights = list("uvuvuv"), list("aaabbb"), [1, 1, 0, 2, 2, 2]
    model = Spy().fit(np.eye(6), series(y), series(groups), series(weights))
    assert (model.classes_.tolist(), model.y_) == (["u", "v"], [0, 1, 1, 0, 1])
    assert model.rows_.weights.tolist() == [1, 1, 2, 2, 2]
    assert model.predict(np.eye(6), series(groups), series([None] * 5 + ["v"])).tolist() == [
        *"uuuuuv"
    ]
    with pytest.raises(ValueError, match=r"y is missing \(NaN\) in row 5"):
        model.fit(np.eye(6), series([*y[:5], None]), groups)


@each_library
def test_groups_of_several_columns_in_any_library(form):
    groups = pd.DataFrame({"subject": list("bbbaaa"), "day": [1, 2, 1, 1, 1, 2]})
    fields = Spy().fit(np.eye(6), Y, form(groups)).rows_.fields
    assert fields.ids[fields.of_row].tolist() == list(groups.itertuples(index=False))


def test_rows_whose_index_is_in_another_order_are_refused(ncm, kernel, vowel, vowel_classifier):
    table = vowel.test.table
    X, other = table.filter(regex=r"f\d"), table.sample(frac=1, random_state=0)
    y, g, (by_kernel, rows, labels) = table.vowel, table.speaker, kernel
    for name, call in (
        ("y", lambda: FieldNCM().fit(X, other.vowel, g)),
        ("groups", lambda: FieldNCM().fit(X, y, other[["speaker", "f0"]])),
        ("groups", lambda: FieldNCM().fit(X.to_numpy(), y, other.speaker)),
        ("sample_weight", lambda: Spy().fit(X, y, g, other.speaker)),
        ("groups", lambda: ncm.predict(X, other.speaker)),
        ("known", lambda: ncm.transform(X, g, other.vowel)),
        ("y", lambda: ncm.score(X, other.vowel, groups=g)),
        ("sample_weight", lambda: ncm.score(X, y, other.speaker, g)),
        ("groups", lambda: vowel_classifier.predict_set(X, other.speaker)),
        ("known", lambda: vowel_classifier.stream().predict(X, other.vowel)),
        ("y", lambda: KernelCSC().fit(rows, labels[::-1])),
        ("y", lambda: by_kernel.score(rows, labels[::-1])),
    ):
        with pytest.raises(ValueError, match=f"The index of {name} is not.*{name}.loc"):
            call()
    expected = ncm.predict(X, g.to_numpy())
    np.testing.assert_array_equal(ncm.predict(X, g.reset_index(drop=True)), expected)


@pytest.mark.parametrize(
    ("one", "other", "passes"),
    [
        ([2, 0, 1], [2, 0, 1], True),
        ([7, 7, 5], [7, 7, 5], True),
        ([7, 5, 6], [0, 1, 2], True),
        ([0, 1, 2], list("cab"), True),
        ([2, 0, 1], [0, 1, 2], False),
        ([5, 6, 7], [5, 6, 8], False),
        ([(0, "a"), (0, "b"), (1, "a")], [(0, "b"), (0, "a"), (1, "a")], False),
        ([(0, "a"), (0, "b"), (1, "a")], [0, 1, 2], True),
    ],
)
def test_which_indexes_pass(one, other, passes):
    for X, y in (one, other), (other, one):
        arguments = {"X": pd.DataFrame(index=pd.Index(X)), "y": pd.Series(0, pd.Index(y))}
        if passes:
            check_indexes(**arguments)
        else:
            with pytest.raises(ValueError, match="index of y"):
                check_indexes(**arguments)


@pytest.mark.parametrize("dtype", [np.float32, int, object])
def test_a_masked_cell_is_a_gap(dtype):
    x, model = np.arange(18).reshape(6, 3), Spy().fit(np.eye(6, 3), Y, GROUPS)
    masked = np.ma.masked_where(x == 4, x.astype(dtype))
    model.predict(masked, 0)
    np.testing.assert_array_equal(model.rows_.x, np.where(x == 4, np.nan, x))
    for estimator, more in (FieldNCM(), [GROUPS]), (KernelCSC(), []):
        for gappy in masked, np.where(x == 4, pd.NA, x), pd.DataFrame(masked).astype("Float64"):
            with pytest.raises(ValueError, match="NaN in row 1, column 1"):
                estimator.fit(gappy, Y, *more)


def test_so_is_a_masked_label_id_or_weight():
    x, last = np.eye(6), np.arange(6) == 5
    for at, name in enumerate(["y", "groups", "sample_weight"]):
        arguments = [Y, GROUPS, np.ones(6)]
        arguments[at] = np.ma.array(arguments[at], mask=last)
        with pytest.raises(ValueError, match=f"{name} is .* in row 5"):
            Spy().fit(x, *arguments)
    known = np.ma.array(np.ones(6, int), mask=~last)
    assert Spy().fit(x, Y, GROUPS).predict(x, 0, known).tolist() == [0] * 5 + [1]


def test_groups_beside_a_field_column_may_only_be_larger():
    table = pd.DataFrame({"session": [0, 0, 1, 2, 2, 3], "a": np.arange(6.0)})
    assert len(Spy("session").fit(table, Y, GROUPS).rows_.fields.ids) == 4
    with pytest.raises(ValueError, match="group the rows differently"):
        Spy("session").fit(table, Y, Y)
