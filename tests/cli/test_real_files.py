"""Tables as other programs leave them: saved twice, partly labelled, or with rare types."""

import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fieldjax
from fieldjax.cli._flags import parse
from fieldjax.cli._main import run
from fieldjax.cli._new_rows import _as_trained
from fieldjax.cli._training_rows import read_training
from fieldjax.sklearn import FieldNCM

pytestmark = pytest.mark.filterwarnings("ignore:Column .* counts the rows")


@pytest.fixture
def table(vowel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return vowel.train.table


def training(*flags):
    parse(["fit", "t.csv", "--field=speaker", *flags])
    return read_training("t.csv")


def test_the_row_counters_of_a_file_that_pandas_saved_again_are_left_out(table):
    table.to_csv("t.csv")
    for _ in range(2):
        pd.read_csv("t.csv").to_csv("t.csv")
        assert list(training("--label=vowel").x) == [f"f{k}" for k in range(10)]


@pytest.mark.parametrize("flag", ["--label=vowel", "--target=vowel"])
def test_rows_without_a_label_can_be_dropped(table, flag):
    table.assign(vowel=table.vowel.mask(table.index < 3).mask(table.index == 9, -200)).to_csv(
        "t.csv"
    )
    with pytest.raises(ValueError, match=r"row 2, column 'vowel' is empty.*--drop_unlabelled"):
        training(flag)
    with pytest.warns(UserWarning, match="Left out 4 of 528 rows"):
        data = training(flag, "--drop_unlabelled", "--missing=vowel:-200")
    kept = table.drop([0, 1, 2, 9])
    np.testing.assert_array_equal(data.y.astype(float), kept.vowel)
    np.testing.assert_array_equal(data.x.f0, kept.f0)


def test_a_gap_mark_can_be_for_one_column(table):
    table.assign(f0=table.f0.mask(table.index < 5, 0), f1=table.index % 2).to_csv("t.csv")
    data = training("--label=vowel", "--missing=F0:0")
    assert data.x.isna().sum().tolist() == [5] + [0] * 9 and (data.y == "0").sum() == 48
    with pytest.raises(ValueError, match=r"no column 'ff0'.*--missing"):
        training("--label=vowel", "--missing=ff0:0")


def test_levels_keep_their_names_whatever_the_order_or_spelling_of_the_flag():
    for given, expected in (["Visit", "person"], ["visit", "person"]), (["who", "visit"], None):
        found = _as_trained(pd.DataFrame(columns=given), ["person", "visit"])
        assert list(found) == (expected or ["person", "visit"])


@pytest.fixture
def model(table):
    fitted = FieldNCM(0.03, 0.0, 2, field_column="speaker")
    fieldjax.save(fitted.fit(table.drop(columns="vowel"), table.vowel), "model")


@pytest.mark.usefixtures("model")
def test_maps_and_times_in_nanoseconds_are_kept(table):
    tags = pa.array([[("a", 1)]] * 528, pa.map_(pa.string(), pa.int64()))
    clock = pa.array(np.arange(528) * 10**9 + np.arange(528) % 2, pa.time64("ns"))
    given = pa.table(table).append_column("tags", tags).append_column("clock", clock)
    pq.write_table(given, "t.parquet")
    for out in "out.parquet", "out.csv":
        assert run(["predict", "model", "t.parquet", "--keep=tags,clock", f"--out={out}"]) == 0
    kept = pq.read_table("out.parquet")
    assert kept["tags"].to_pylist() == tags.to_pylist()
    assert kept["clock"].equals(given["clock"])
    assert pd.read_csv("out.csv").clock[:2].tolist() == ["00:00:00", "00:00:01.000000001"]
    assert run(["transform", "model", "t.parquet", "--out=clean.parquet"]) == 0
    assert len(pd.read_parquet("clean.parquet")) == 528


@pytest.mark.usefixtures("model")
def test_a_strict_workbook_is_refused_as_such(table, capsys):
    table.to_excel("plain.xlsx")
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006"
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("strict.xlsx", "w") as strict:
        for name in plain.namelist():
            strict.writestr(
                name, plain.read(name).replace(usual, b"purl.oclc.org/ooxml/spreadsheetml")
            )
    assert run(["predict", "model", "strict.xlsx"]) == 1
    assert "Strict Open XML" in capsys.readouterr().err
