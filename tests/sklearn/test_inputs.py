"""What the estimators' shared door hands to `_fit` and `_apply`, seen by one that only keeps it."""

import decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from fieldjax.core._progress import progress
from fieldjax.sklearn import FieldNCM
from fieldjax.sklearn._paper_base import PaperClassifier

NAN = np.nan
Y, GROUPS = np.arange(6) % 2, np.arange(6) // 3


class Spy(PaperClassifier):
    """Its `transform` adds 100 to every encoded cell, and fills the gaps."""

    _takes_raw_tables = True

    def __init__(self, field_column=None, time_column=None, verbose=False):
        self.field_column, self.time_column, self.verbose = field_column, time_column, verbose

    def fit(self, X, y, groups=None, sample_weight=None):
        return self._learn(X, y, groups, sample_weight)

    def _fit(self, rows, y):
        self.rows_, self.y_ = rows, list(progress(y, "Fitting", delay=0))

    def _apply(self, rows, known, output):
        self.rows_ = rows
        list(progress(known, "Applying", delay=0))
        return np.nan_to_num(rows.x) + 100 if output == "rows" else np.zeros(len(rows.x), int)


@pytest.fixture
def table():
    columns = {
        "age": [30, 40, NAN, 60, 70, 80],
        "pain": ["none", "dull", "sharp", None, " ", "dull"],
        "smokes": [True, False, True, True, False, False],
        "ward": pd.Categorical([7, 9, 7, 9, 7, 9]),
        "dose": ["1.5", "2", "", "4", "5", "6"],
    }
    return pd.DataFrame(columns, list("abcdef"))


@pytest.fixture
def model(table):
    with pytest.warns(UserWarning, match="4 of 30 cells are missing: 2 in 'pain', 1 in 'age', 1"):
        return Spy().fit(table, Y, GROUPS)


ENCODED = [
    [30, 0, 1, 0, 1, 0, 1.5],
    [40, 1, 0, 0, 0, 1, 2],
    [NAN, 0, 0, 1, 1, 0, NAN],
    [60, NAN, NAN, NAN, 1, 1, 4],
    [70, NAN, NAN, NAN, 0, 0, 5],
    [80, 1, 0, 0, 0, 1, 6],
]


def test_categories_become_indicators_and_gaps_pass(model, table):
    np.testing.assert_array_equal(model.rows_.x, ENCODED)
    pd.testing.assert_frame_equal(model.rows_.columns, table)
    respelled = table.assign(smokes=table.smokes.astype(str).str.upper(), ward=["7.0", "9"] * 3)
    for same in table.convert_dtypes(), respelled, table.assign(smokes=table.smokes * 1.0):
        model.predict(same, GROUPS)
        np.testing.assert_array_equal(model.rows_.x, ENCODED)


def test_lists_and_arrays_with_text(table):
    rows = table.assign(ward=["east", "west"] * 3).to_numpy().tolist()
    with pytest.warns(UserWarning, match="2 in 1"):
        model = Spy().fit(rows, Y, GROUPS)
    np.testing.assert_array_equal(model.rows_.x, ENCODED)
    assert model.transform(rows, GROUPS)[0].tolist() == [130, "none", True, "east", 101.5]


def test_an_unseen_category_and_an_unmeasured_column_are_gaps(model, table):
    new = table[:2].assign(pain=["odd", "dull"], age=None)
    with pytest.warns(UserWarning, match="never saw.*1 in column 'pain', such as 'odd'"):
        model.predict(new, 0)
    np.testing.assert_array_equal(model.rows_.x[:, :4], [[NAN] * 4, [NAN, 1, 0, 0]])


def test_a_column_that_training_never_measured_holds_numbers():
    with pytest.warns(UserWarning, match="6 in 'empty'"):
        model = Spy().fit(pd.DataFrame({"a": range(6), "empty": None}), Y, GROUPS)
    model.predict(pd.DataFrame({"a": [1], "empty": [2.5]}), 0)
    assert model.rows_.x.tolist() == [[1, 2.5]]


def test_transform_gives_back_the_users_columns(model, table):
    expected = table.assign(age=table.age + 100, dose=[101.5, 102, NAN, 104, 105, 106])
    pd.testing.assert_frame_equal(model.transform(table, GROUPS), expected)
    pd.testing.assert_frame_equal(
        model.set_output(transform="pandas").transform(table, GROUPS), expected
    )
    assert model.get_feature_names_out().tolist() == list(table)


def test_columns_that_are_numbers_in_any_form_give_an_array():
    numbers = np.arange(24.0)
    table = pd.DataFrame(
        {
            "text": numbers.astype(str),
            "objects": [decimal.Decimal(n) for n in numbers],
            "many": pd.Categorical(numbers),
            "flag": numbers > 11,
        }
    )
    groups = np.arange(24) % 3
    found = Spy().fit_transform(table, np.arange(24) % 2, groups)
    assert type(found) is np.ndarray
    np.testing.assert_array_equal(found, np.c_[np.tile(numbers[:, None] + 100, 3), numbers > 11])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"P{k}" for k in range(24)], "'c' has 24 different values.*ids or free text"),
        (pd.Categorical([f"P{k}" for k in range(24)]), "ids or free text"),
        ([*"0123" * 5, "?", *"012"], r"'c' is not numeric: row 20 holds '\?'"),
        ([*"??" * 10, *"0123"], r"row 0 holds '\?'"),
        ([*range(23), "<5"], "row 23 holds '<5'"),
        (pd.date_range("2024", periods=24), "row 0 holds.*time_column"),
        ([NAN, np.inf, *range(22)], "infinity in row 1, column 'c'"),
    ],
)
def test_columns_that_are_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        Spy().fit(pd.DataFrame({"a": 1.0, "c": cells}), np.arange(24) % 2, np.arange(24) // 12)


def test_the_papers_estimators_refuse_a_gap_with_a_remedy(table):
    with pytest.raises(ValueError, match=r"NaN in row c, column 'age'\. Fill.*FieldClassifier"):
        FieldNCM().fit(table[["age"]], Y, GROUPS)


def test_rows_of_weight_zero_are_as_if_absent():
    table = pd.DataFrame({"a": [1, 2, np.inf, 4, 5, 6], "b": list("uvwuvu")})
    y, groups, weights = [0, 1, 2, 0, 1, None], [0, 0, 5, 1, 1, None], [1, 2, 0, 3, 0.5, 0]
    model = Spy().fit(table, y, groups, weights)
    assert model.classes_.tolist() == model.rows_.fields.ids.tolist() == [0, 1]
    assert model.rows_.x.tolist() == [[1, 0], [2, 1], [4, 0], [5, 1]]
    assert (model.rows_.weights.tolist(), model.y_) == ([1, 2, 3, 0.5], [0, 1, 0, 1])
    assert Spy().fit(np.eye(6), Y, GROUPS, 2).rows_.weights.tolist() == [2] * 6
    assert Spy().fit(np.eye(6), Y, GROUPS).rows_.weights is None
    with pytest.raises(ValueError, match="infinity in row 2"):
        Spy().fit(table[["a"]].to_numpy(), Y, GROUPS, [0, 1, 1, 1, 1, 1])
    with pytest.raises(ValueError, match=r"y is missing \(NaN\) in row 5"):
        Spy().fit(np.eye(6), y, GROUPS, [0, 1, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -1, 1, 1, 1], "is -1 in row 2"),
        ([1, NAN, 1, 1, 1, 1], "is nan in row 1"),
        ([0] * 6, "Every sample_weight is zero"),
        ([1, 1], "sample_weight has 2"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        Spy().fit(np.eye(6), Y, GROUPS, weights)


def test_sparse_matrices_are_as_dense_ones():
    x = np.c_[GROUPS, np.eye(6)]
    for kind in sparse.csr_matrix, sparse.coo_array:
        model = Spy(field_column=0).fit(kind(x), Y, sample_weight=[1, 1, 1, 1, 1, 0])
        np.testing.assert_array_equal(model.rows_.x, np.eye(6)[:5])
    with pytest.raises(ValueError, match=r"600,000,000 cells.*limit is 536,870,912.*TruncatedSVD"):
        Spy().fit(sparse.coo_array((60_000, 10_000)), Y)


def test_groups_of_several_columns():
    groups = pd.DataFrame({"subject": list("bbbaaa"), "day": [1, 2, 1, 1, 1, 2]})
    for same in groups, groups.to_numpy(), groups.to_numpy().tolist():
        fields = Spy().fit(np.eye(6), Y, same).rows_.fields
        assert fields.ids[fields.of_row].tolist() == list(groups.itertuples(index=False))
        assert len(fields.ids) == 4
    with pytest.raises(ValueError, match="row 4 of column 'day'"):
        Spy().fit(np.eye(6), Y, groups.assign(day=[1, 2, 1, 1, None, 2]))


@pytest.mark.parametrize("named", [True, False])
def test_time_and_field_columns_are_no_features_and_a_stream_may_lack_them(named):
    days = [f"1970-01-0{day}" for day in (3, 2, 1, 1, 2, 3)]
    table = pd.DataFrame({"t": days, "a": np.arange(6.0), "who": GROUPS, "b": 0.5})
    form = (lambda part: part) if named else pd.DataFrame.to_numpy
    model = (Spy("who", "t") if named else Spy(2, 0)).fit(form(table), Y)
    assert model.rows_.time.tolist() == [86400 * day for day in (2, 1, 0, 0, 1, 2)]
    assert model.get_feature_names_out().tolist() == (["a", "b"] if named else ["x1", "x3"])
    np.testing.assert_array_equal(model.rows_.columns, table[["a", "b"]])
    for lacking in [], ["who"], ["who", "t"], *[["t"]] * named:
        rows = model._read_piece(form(table[:2].drop(columns=lacking)))
        assert rows.x.tolist() == [[0, 0.5], [1, 0.5]]
        assert rows.time is None if "t" in lacking else rows.time.tolist() == [172800, 86400]
    with pytest.raises(ValueError, match="these rows come from 2"):
        model._read_piece(form(table))
    with pytest.raises(ValueError, match="time_column='when' is not among"):
        clone(model).set_params(time_column="when").fit(form(table), Y)


@pytest.mark.parametrize("verbose", [False, True])
def test_verbose_shows_progress(capsys, verbose):
    Spy(verbose=verbose).fit(np.eye(6), Y, GROUPS).predict(np.eye(6), GROUPS)
    shown = capsys.readouterr().err
    assert ("Fitting" in shown, "Applying" in shown) == (verbose, verbose)
