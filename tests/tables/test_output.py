import numpy as np
import openpyxl
import pandas as pd
import pytest

from fieldjax.tables._output import write_table
from fieldjax.tables._table import read_table


def test_formulas_are_defused_in_csv_and_exact_in_other_formats(tmp_path):
    safe, risky = ["-1", "+", "-1.5e3", "007", "a=b", "<b>"], ["=1+1", "@SUM(A1)", "-1+1", "+cmd"]
    table = pd.DataFrame({"=name": safe + risky})
    with pytest.warns(UserWarning, match="apostrophe"):
        write_table(table, str(tmp_path / "out.csv"))
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=name", *safe, *(f"'{text}" for text in risky)]
    write_table(table, str(tmp_path / "out.parquet"))
    assert pd.read_parquet(tmp_path / "out.parquet")["=name"].tolist() == safe + risky
    write_table(table, str(tmp_path / "out.xlsx"))  # pandas would read a formula as empty
    assert pd.read_excel(tmp_path / "out.xlsx", dtype=str)["=name"].tolist() == safe + risky


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_lists_carriage_returns_and_six_digits(tmp_path, name):
    table = pd.DataFrame({"list": [np.arange(2), None], "label": ["a\rb", "c"], "p": [1 / 3, 1e-9]})
    write_table(table, str(tmp_path / name), rounded=["p"])
    expected = [["[0, 1]", "a\rb", "0.333333"], ["", "c", "0.000000"]]
    assert pd.read_csv(tmp_path / name, dtype=str).fillna("").to_numpy().tolist() == expected
    assert read_table(tmp_path / name).cells.to_numpy().tolist() == expected


@pytest.mark.parametrize("name", ["out.csv", "out.csv.xz", "out.xlsx", "out.parquet"])
@pytest.mark.filterwarnings("ignore:Text that a spreadsheet")
def test_our_output_reads_back_unchanged(tmp_path, name):
    labels = ["+ve", "-ve", "=1+1", "'+ve", "''=A1", "'tis", "@home", "-1,5 x", 'a "b",\nc', "+"]
    table = pd.DataFrame({"+name": labels, "n": range(len(labels))})
    write_table(table, str(tmp_path / name))
    assert read_table(tmp_path / name).values("+name").tolist() == labels


def test_long_ids_stay_apart_in_a_workbook(tmp_path):
    ids = [1234567890123456789, 1234567890123456790, 7]
    gappy = pd.array([*ids[:2], None], "Int64")
    write_table(pd.DataFrame({"id": ids, "gappy": gappy, "n": 3}), str(tmp_path / "out.xlsx"))
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1:]
    assert rows == [(str(ids[0]),) * 2 + (3,), (str(ids[1]),) * 2 + (3,), ("7", None, 3)]


def test_text_that_a_sheet_cannot_hold(tmp_path):
    with pytest.raises(ValueError, match=r"cannot hold the text.*\.csv"):
        write_table(pd.DataFrame({"label": ["a\x01"]}), str(tmp_path / "out.xlsx"))
    assert not list(tmp_path.iterdir())
