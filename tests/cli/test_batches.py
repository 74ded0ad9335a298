"""Parquet is labelled batch by batch, with the output of the whole file."""

import datetime
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fieldjax
from fieldjax.cli import _commands, _new_rows
from fieldjax.cli._main import run
from fieldjax.sklearn import FieldNCM

FLAGS = "--field=speaker", "--keep=id,when,day,price,note,kind", "--proba"


@pytest.fixture(scope="module")
def model(vowel):
    x = vowel.train.table.filter(regex=r"f\d")
    return FieldNCM(0.03, 0.0, 2).fit(x, vowel.train.y, vowel.train.g)


@pytest.fixture
def table(vowel):
    """Only its last rows show what its ids are like."""
    last = np.arange(462) == 461
    return vowel.test.table.reset_index(drop=True).assign(
        id=pd.array([*range(2**62, 2**62 + 461), None], "Int64"),
        when=pd.Timestamp("2024-01-31") + pd.to_timedelta(last * 1500, "ms"),
        day=np.where(last, datetime.date(2024, 1, 31), None),
        price=np.where(last, decimal.Decimal("1234.50"), decimal.Decimal("1.50")),
        note=np.where(last, "a\rb", None),
        kind=pd.Categorical([f"k{k}" for k in range(462)]),
    )


@pytest.fixture
def batches(model, tmp_path, monkeypatch):
    """The sizes of those that the model is given. A batch is to have 100 rows."""
    monkeypatch.chdir(tmp_path)
    fieldjax.save(model, "model")
    sizes, predicted = [], _commands._predicted
    monkeypatch.setattr(_new_rows, "_NUMBERS_IN_A_BATCH", 2900)
    monkeypatch.setattr(
        _commands, "_predicted", lambda m, rows: sizes.append(len(rows.x)) or predicted(m, rows)
    )
    return sizes


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_batches_give_the_output_of_the_whole(model, table, batches, monkeypatch, out):
    Path("parts").mkdir()
    for k, start in enumerate(range(0, 462, 40)):  # fields run on from one part to the next
        table[start : start + 40].to_parquet(f"parts/{k}.parquet", schema=schema_of(table))
    table.to_parquet("whole.parquet")
    assert run(["predict", "model", "parts", *FLAGS, f"--out={out}"]) == 0
    monkeypatch.setattr(_new_rows, "_NUMBERS_IN_A_BATCH", 10**6)
    assert run(["predict", "model", "whole.parquet", *FLAGS, f"--out=whole-{out}"]) == 0
    assert batches == [132, 132, 132, 66, 462]
    read = pd.read_csv if out.endswith("csv") else pd.read_parquet
    found, whole = read(out), read(f"whole-{out}")
    pd.testing.assert_frame_equal(found, whole, atol=2e-6, check_categorical=False)
    labels = model.predict(table.filter(regex=r"f\d"), table.speaker)
    np.testing.assert_array_equal(found.prediction, labels)
    if out.endswith("csv"):
        assert found.when[[0, 461]].tolist() == [
            "2024-01-31 00:00:00.000",
            "2024-01-31 00:00:01.500",
        ]
    else:
        pd.testing.assert_frame_equal(found.iloc[:, :4], table[["id", "when", "day", "price"]])


@pytest.mark.parametrize("cell", [lambda n: {"id": n}, lambda n: [n]], ids=["struct", "list"])
def test_whole_numbers_inside_a_kept_cell_stay_exact(table, batches, cell):
    cells = [cell(2**60 + 1), cell(None), None] * 154
    pq.write_table(pa.table(table).append_column("more", pa.array(cells)), "new.parquet")
    for out in "out.parquet", "out.csv":
        assert (
            run(["predict", "model", "new.parquet", FLAGS[0], "--keep=more", f"--out={out}"]) == 0
        )
    assert pq.read_table("out.parquet")["more"].to_pylist() == cells
    assert len(pd.read_parquet("out.parquet")) == 462
    assert pd.read_csv("out.csv").more.fillna("None").tolist() == list(map(str, cells))


def schema_of(table):
    return pa.Schema.from_pandas(table, preserve_index=False)


@pytest.mark.parametrize("change", ["shuffled", "text", "one field"])
def test_other_tables_are_read_whole(table, batches, change):
    table = table.sample(frac=1, random_state=0) if change == "shuffled" else table
    table.astype({"f0": str} if change == "text" else {}).to_parquet("in.parquet")
    field = "--field=" if change == "one field" else "--field=speaker"
    assert run(["predict", "model", "in.parquet", field, "--out=out.csv"]) == 0
    assert batches == [462]


@pytest.mark.parametrize("out", ["out.csv.gz", "out.parquet"])
def test_a_late_refusal_names_its_row_and_leaves_nothing(table, batches, capsys, out):
    table.assign(f3=table.f3.mask(table.index == 400, np.inf)).to_parquet("in.parquet")
    assert run(["predict", "model", "in.parquet", *FLAGS, f"--out={out}"]) == 1
    assert "row 401, column 'f3'" in capsys.readouterr().err
    assert (len(batches), sorted(map(str, Path().iterdir()))) == (3, ["in.parquet", "model"])


def test_the_output_does_not_join_the_parts(table, batches, capsys):
    Path("parts").mkdir()
    table.to_parquet("parts/0.parquet")
    assert run(["predict", "model", "parts", "--out=parts/labels.parquet"]) == 1
    assert "a part of the input" in capsys.readouterr().err
