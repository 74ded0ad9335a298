import pandas as pd
import pytest

from fieldjax.io._output import write_table
from fieldjax.io._table import read_table

CLEAN = "who,pitch,first formant,label\n007,1.5,1234.25,NA\né,-0.25,2000,=1+1\n"


def read(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, ["label", "who"])
    numbers = table.numbers(["pitch", "first formant"]).to_numpy().tolist()
    return numbers, table.values("who").tolist(), table.values("label").tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("NA\n", "NA\nwho,pitch,first formant,label\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "Vowels, by label\nlabel,,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";")
        .replace("1234.25", "1.234,25")
        .replace(".5", ",5")
        .replace("0.", "0,"),
        CLEAN.replace("1234.25", '"1,234.25"').replace("-", "−"),
        CLEAN.replace("2000", '"2,000"').replace("1.5", "15E-1"),
        CLEAN.replace("2000", "2\u202f000"),
        CLEAN.replace("who,pitch,first formant,label", " WHO,Pitch ,First_Formant,Label"),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, content) == (
        [[1.5, 1234.25], [-0.25, 2000]],
        ["007", "é"],
        ["NA", "=1+1"],
    )


def test_a_legacy_encoding_is_read_with_a_notice(tmp_path):
    with pytest.warns(UserWarning, match="windows-1252"):
        assert read(tmp_path, CLEAN.encode("cp1252"))[1] == ["007", "é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "who;pitch;first formant;label\na;1,234;2;b\n",
            "row 2, column 'pitch' has '1,234'.*thous",
        ),
        (CLEAN.replace("-0.25", '"0,25"'), "another decimal mark"),
        (CLEAN.replace("-0.25", "-0,25"), "row 3 has 5 cells"),
        ("Title\n\n" + CLEAN.replace("-0.25", ""), "row 5, column 'pitch' is empty"),
        (CLEAN.replace("-0.25", "inf"), "row 3, column 'pitch' has 'inf'"),
        (CLEAN.replace("-0.25", "high"), "row 3, column 'pitch' has 'high'"),
        (CLEAN.replace(",NA", ""), "row 2, column 'label' is empty"),
        (CLEAN.replace("label\n", "label\n,Hz,Hz,\n"), "row 2, column 'pitch' has 'Hz'.*units"),
        (CLEAN + ",1.25,3234.25,\n", "row 4, column 'who' is empty.*totals"),
        (CLEAN.replace("NA", '"NA'), "quotes"),
        (CLEAN.replace("first formant", "pitch"), "2 columns called 'pitch'"),
        (CLEAN.replace("pitch", "f0"), "no column 'pitch'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 cut", "Parquet"),
        (bytes(range(256)), "not text"),
    ],
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("first", "second"), [("cat", "Cat."), ("cat", "ｃat"), ("3", "3.0")])
def test_labels_that_look_alike_stay_apart_with_a_notice(tmp_path, first, second):
    with pytest.warns(UserWarning, match=f"row 3, column 'label' has '{second}'.*'{first}'"):
        labels = read(tmp_path, CLEAN.replace("NA", first).replace("=1+1", second))[2]
    assert labels == [first, second]


def test_parquet_keeps_types_and_a_named_index(tmp_path):
    table = pd.DataFrame(
        {"who": [7, 8], "pitch": 1.5, "first formant": [True, False], "label": "a"}
    )
    content = table.astype({"label": "category"}).set_index("who").to_parquet()
    assert read(tmp_path, content, "table") == ([[1.5, 1], [1.5, 0]], [7, 8], ["a", "a"])


def test_formulas_are_defused_in_csv_and_exact_in_parquet(tmp_path):
    safe, risky = ["-1", "+", "-1.5e3", "007", "a=b", "<b>"], ["=1+1", "@SUM(A1)", "-1+1", "+cmd"]
    table = pd.DataFrame({"=name": safe + risky})
    with pytest.warns(UserWarning, match="apostrophe"):
        write_table(table, str(tmp_path / "out.csv"))
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=name", *safe, *(f"'{text}" for text in risky)]
    write_table(table, str(tmp_path / "out.parquet"))
    assert pd.read_parquet(tmp_path / "out.parquet")["=name"].tolist() == safe + risky
