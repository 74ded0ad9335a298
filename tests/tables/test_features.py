"""Which columns of a table are numbers, which are categories, and what is refused."""

import numpy as np
import pandas as pd
import pytest

from fieldjax.tables._features import Kind, read_features
from fieldjax.tables._table import read_table

ROWS = 40
COUNT = list(map(str, range(ROWS)))


@pytest.fixture
def features(tmp_path):
    def features(columns, kind=Kind.EITHER, missing=(), training=True, raw=True):
        cells = {name: np.resize(values, ROWS) for name, values in columns.items()}
        pd.DataFrame(cells).assign(label="a").to_csv(tmp_path / "t.csv", index=False)
        table = read_table(tmp_path / "t.csv", ["label"], missing=missing)
        x = read_features(table, dict.fromkeys(columns, kind), training=training, raw=raw)
        table.check()
        return x

    return features


def test_gaps_numbers_and_categories(features):
    columns = {"a": ["1,5", "", "NaN"], "b": ["red", "", "blue"], "c": ["TRUE", "", "false"]}
    x = features(columns | {"none": [""], "d": ["1.000", "2", "nan"]})[:3]
    np.testing.assert_array_equal(x[["a", "none", "d"]].T[2], [1.5, np.nan, 1000])
    assert x.isna().sum().tolist() == [2, 1, 1, 3, 1]
    assert (x.b.dtype, x.b.dropna().tolist()) == ("category", ["red", "blue"])
    assert x.c.dropna().tolist() == [True, False]


def test_numbers_that_are_declared_categories(features):
    x = features({"a": ["3", "3.0", "007", "1.10"]}, Kind.CATEGORY)
    assert x.a[:4].tolist() == ["3", "3", "007", "1.10"]


def test_numbers_with_letters_can_be_categories(features):
    assert features({"a": [f"{k} mg" for k in range(12)]}, Kind.CATEGORY).a.nunique() == 12
    assert features({"a": [k + c for k in "123" for c in "ABCD"]}).a.nunique() == 12


def test_marks_of_a_gap_match_as_text_and_as_numbers(features):
    x = features({"a": ["1", "?", "-999.0"], "b": ["x", "?", "y"]}, missing=["?", "-999"])
    assert x[:3].isna().to_numpy().tolist() == [[False, False], [True, True], [True, False]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*COUNT[1:], "n/a"], r"row 41, column 'a' has 'n/a'.*--missing=n/a"),
        (["?", "?", "?", "1"], r"row 2, column 'a' has '\?'.*30 such cells.*--missing='\?'"),
        (["<5", "<5", "<5", "6", "7"], "'<5'.*--missing.*--categorical"),
        ([f"{k} kg" for k in range(12)], "'0 kg', a number with units.*--categorical"),
        ([f"{k}%" for k in COUNT], "'0%', a number with units"),
        (["red", "blue", "#REF!"], "row 4, column 'a' has '#REF!'.*--missing='#REF!'"),
        (["1", "inf"], "'inf', not a finite number"),
        (["1", "1e999"], "'1e999', not a finite number"),
        ([f"P{k}" for k in COUNT], "40 different values in 40 rows.*--ignore=a"),
    ],
)
def test_a_column_that_is_neither(features, cells, message):
    with pytest.raises(ValueError, match=message):
        features({"a": cells})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["red", "blue", "?"], "--missing"),
        (["red", "blue", "Red"], "kept apart from 'red'"),
    ],
)
def test_doubtful_categories_get_a_notice(features, cells, message):
    with pytest.warns(UserWarning, match=message):
        assert features({"a": cells}).a.dtype == "category"


def test_a_model_s_numbers_stay_numbers_in_new_rows(features):
    with pytest.raises(ValueError, match=r"'unknown'.*--missing=unknown"):
        features({"a": ["unknown"]}, Kind.NUMBER, training=False)


def test_every_problem_in_one_message(features):
    columns = {"a": ["1", "?"], "b": ["2", "3", "n/a", "4"], "c": ["1", ""], "d": ["x", "y"]}
    with pytest.raises(ValueError, match="3 problems") as refusal:
        features(columns, Kind.NUMBER, raw=False)
    _, words, text, gaps = str(refusal.value).splitlines()
    assert "30 such cells: 20 in 'a', 10 in 'b'" in words
    assert "--missing='?,n/a'" in words
    assert "column 'd' has 'x'" in text
    assert "--ignore" in text
    assert "row 3, column 'c' is empty. There are 20 such cells" in gaps
    assert "--model=field" in gaps
