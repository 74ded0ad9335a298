"""What of a training file is data."""

import numpy as np
import pandas as pd
import pytest

from fieldjax.cli._flags import parse
from fieldjax.cli._training_rows import read_training

ROWS = 60
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(5, 1, (ROWS, 2)).round(2), columns=["a", "b"]).assign(
    who=np.repeat([*"pqr"], ROWS // 3), kind=RNG.choice([*"xy"], ROWS)
)


@pytest.fixture
def read(tmp_path):
    def read(table, *flags, name="t.csv"):
        if name == "t.csv":
            table.to_csv(tmp_path / name, index=False, sep=";", decimal=",")
        else:
            (table.to_excel if name == "t.xlsx" else table.to_parquet)(tmp_path / name, index=False)
        parse(["fit", "x", "--label=kind", "--field=who", *flags])
        return read_training(str(tmp_path / name))

    return read


def line(numbers=None, **words):
    numbers = TABLE[["a", "b"]].sum() if numbers is None else numbers
    return pd.DataFrame([dict(numbers) | words])


@pytest.mark.parametrize(
    "parts",
    [
        [TABLE, line(who="Total")],
        [TABLE, line(kind="Grand total", who="p")],
        [TABLE, line()],
        [line(who="All", kind="All"), TABLE],
        [TABLE, line({"a": 1, "b": 2}, kind="Summe", who="Summe")],
        [TABLE, TABLE[["a", "b"]].agg(["mean", "std", "max"]).reset_index(names="who")],
        [
            *(
                part
                for who, rows in TABLE.groupby("who")
                for part in (rows, line(rows[["a", "b"]].sum(), who=f"{who} Total"))
            ),
            line(who="Grand Total"),
        ],
    ],
    ids=["field", "label", "no word", "first", "no sum", "several", "subtotals"],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_totals_are_left_out(read, parts, name):
    with pytest.warns(UserWarning, match="Left out the totals.*--keep_all"):
        data = read(pd.concat(parts)[list(TABLE)], name=name)
    np.testing.assert_array_equal(data.x, TABLE[["a", "b"]])
    assert data.y.tolist() == TABLE.kind.tolist()


def test_totals_that_were_never_computed_are_left_out(read):
    with pytest.warns(UserWarning, match="totals in row 62"):
        assert (
            len(read(pd.concat([TABLE, line({"a": "=SUM(A2:A61)"}, who="Total")]), name="t.xlsx").x)
            == ROWS
        )


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(kind=np.where(np.arange(ROWS) % 3, "total", "partial")),
        TABLE.assign(kind=[*TABLE.kind[:-1], "rare"]),
        TABLE.assign(who=[*TABLE.who[:-1], "Max"]),
        TABLE.assign(age=RNG.integers(20, 80, ROWS), year=2000 + np.arange(ROWS) % 20),
        TABLE.assign(price=RNG.choice(10**6, ROWS, replace=False)).sort_values("price"),
    ],
)
def test_data_is_kept(read, table):
    assert read(table).x.shape == (ROWS, table.shape[1] - 2)


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(ROWS) + 1001,
        np.arange(ROWS)[::-1] * 10,
        RNG.permutation(ROWS),
        np.sort(RNG.permutation(ROWS + 15)[:ROWS]),
        np.arange(ROWS) % 20 + 1,
        np.arange(ROWS) % 35,
    ],
    ids=["from 1001", "down by ten", "shuffled", "filtered", "in each field", "two files"],
)
def test_a_column_that_counts_the_rows_is_left_out(read, counter):
    with pytest.warns(UserWarning, match="'n' counts the rows.*--keep_all"):
        assert list(read(TABLE.assign(n=counter)).x) == ["a", "b"]


def test_all_can_be_kept(read):
    table = pd.concat([TABLE, line(who="Total", kind="Total")]).assign(n=range(ROWS + 1))
    assert read(table, "--keep_all").x.shape == (ROWS + 1, 3)
    assert list(read(table[:ROWS], "--time=n").x) == ["a", "b", "n"]
    with pytest.raises(ValueError, match=r"only features count the rows.*--keep_all"):
        read(table[:ROWS], "--ignore=a,b")


@pytest.mark.parametrize("column", ["kind", "who"])
def test_a_rare_misspelling_is_refused(read, column):
    table = TABLE.assign(**{column: ["Rest.", *["rest", "walk"] * 29, "rest"]})
    with pytest.raises(ValueError, match=r"row 2, .* 'Rest.', where most .* 'rest'.*--keep_all"):
        read(table)
    with pytest.warns(UserWarning, match="kept apart"):
        assert len(read(table, "--keep_all").x) == ROWS


def test_each_field_passes_its_own_midnight(read):
    clock = pd.date_range("23:50", periods=20, freq="min").strftime("%H:%M").tolist() * 3
    times = read(TABLE.assign(t=clock), "--time=t").x.t
    assert times.tolist() == [60 * (1430 + k) for k in range(20)] * 3


def test_several_field_columns_are_levels(read):
    groups = read(TABLE.assign(day=["1", "2"] * 30), "--field=who,day").groups
    assert groups[:2].to_dict("list") == {"who": ["p", "p"], "day": ["1", "2"]}


def test_a_folder_of_parts_is_a_table(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["who"])
    parse(["fit", "x", "--label=kind", "--field=who"])
    data = read_training(str(tmp_path))
    np.testing.assert_array_equal(data.x.assign(who=data.groups, kind=data.y), TABLE)
