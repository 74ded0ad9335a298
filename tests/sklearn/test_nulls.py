"""A column of labels, targets or ids reads alike from every library, and its nulls stay nulls."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fieldjax.sklearn._labels import encode_known, encode_labels
from fieldjax.sklearn._targets import as_known_targets
from fieldjax.tables._ids import as_fields

FORMS = {
    "array": lambda array: array,
    "chunked": lambda array: pa.chunked_array([array[:1], array[1:]]),
    "table": lambda array: pa.table({"a": array}),
    "pandas": lambda array: array.to_pandas(),
    "pandas on Arrow": lambda array: pd.Series(pd.arrays.ArrowExtensionArray(array)),
    "polars": pl.from_arrow,
}
pytestmark = [
    pytest.mark.parametrize("form", FORMS.values(), ids=FORMS),
    pytest.mark.parametrize("encode", [lambda a: a, pa.Array.dictionary_encode], ids=["", "codes"]),
    pytest.mark.filterwarnings("ignore:A column-vector"),
]


@pytest.mark.parametrize("classes", [["a", "b"], [3, 7], [False, True]])
def test_labels_and_ids(form, encode, classes):
    column = form(encode(pa.array([classes[1], None, classes[0], classes[1]])))
    assert encode_known(column, 4, np.array(classes)).tolist() == [1, -1, 0, 1]
    with pytest.raises(ValueError, match=r"y is missing \(NaN\) in row 1"):
        encode_labels(column, np.zeros((4, 1)))
    with pytest.raises(ValueError, match=r"groups is missing \(NaN\) in row 1"):
        as_fields(column, 4)


def test_targets(form, encode):
    found = as_known_targets(form(encode(pa.array([2.5, None, 4.0]))), 3)
    np.testing.assert_array_equal(found, [2.5, np.nan, 4])
