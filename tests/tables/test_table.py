import bz2
import datetime
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from fieldjax.core import _limits
from fieldjax.tables._features import Kind, read_features
from fieldjax.tables._table import read_table

CLEAN = "who,pitch,first formant,label\n007,1.5,1234.25,NB\né,-0.25,2000,=1+1\n"
RIGHT = [[1.5, 1234.25], [-0.25, 2000]], ["007", "é"], ["NB", "=1+1"]
RECORDS = [CLEAN.split("\n")[0].split(","), ["007", 1.5, 1234.25, "NB"], ["é", -0.25, 2000, "=1+1"]]


def opened(tmp_path, content, name="table.csv", expected=("label", "who"), **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, expected, **options)


def read(tmp_path, content, name="table.csv", **options):
    table = opened(tmp_path, content, name, **options)
    kinds = dict.fromkeys(["pitch", "first formant"], Kind.NUMBER)
    numbers = read_features(table, kinds, training=True, raw=False).to_numpy().tolist()
    texts = [table.values(name).tolist() for name in table.find(["who", "label"]).values()]
    table.check()
    return numbers, *texts


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, records in sheets.items():
        sheet = book.create_sheet(title)
        for record in records:
            sheet.append(record)
        for cell in (cell for row in sheet.rows for cell in row if cell.value == "=1+1"):
            cell.data_type = "s"
    book.save(file)
    return file.getvalue()


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("NB\n", "NB\nwho,pitch,first formant,label\n"),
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
        CLEAN.replace("NB\n", "NB\n\ufeffwho,pitch,first formant,label\n").encode("utf-8-sig"),
        CLEAN.replace("NB\n", 'NB\n\ufeff"who","pitch","first formant","label"\n'),
        CLEAN.replace("\n", ",x\n").replace("NB,x", f"NB,{'long ' * 40_000}"),
        "".join(f"PAR1_level,{line}\n" for line in CLEAN.splitlines()),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
        zipped(table=CLEAN),
        workbook(data=RECORDS),
        workbook(notes=[["About", "these"]], data=[["Title"], [], *([None, *r] for r in RECORDS)]),
    ],
    ids=lambda _: "",
)
def test_as_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, content) == RIGHT


def test_a_legacy_encoding_is_read_with_a_notice(tmp_path):
    with pytest.warns(UserWarning, match="windows-1252.*--encoding"):
        assert read(tmp_path, CLEAN.encode("cp1252")) == RIGHT


@pytest.mark.parametrize(("name", "encoding"), [("Иван", "cp1251"), ("山田", "shift_jis")])
def test_an_encoding_can_be_named(tmp_path, name, encoding):
    content = CLEAN.replace("é", name).encode(encoding)
    assert read(tmp_path, content, encoding=encoding)[1] == ["007", name]
    for wrong in "utf-8", "klingon":
        with pytest.raises(ValueError, match=f"--encoding={wrong}"):
            read(tmp_path, content, encoding=wrong)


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
        (CLEAN.replace(",NB", ","), "row 2, column 'label' is empty"),
        (CLEAN.replace("label\n", "label\n,Hz,Hz,\n"), "(?s)row 2, column 'pitch' has 'Hz'.*units"),
        (CLEAN + ",1.25,3234.25,\n", "(?s)row 4, column 'who' is empty.*totals"),
        (CLEAN.replace("NB", '"NB'), "quotes"),
        (CLEAN.replace("first formant", "pitch"), "2 columns called 'pitch'"),
        (CLEAN.replace("pitch", "f0"), "no column 'pitch'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no rows"),
        ("\ufeff", "no rows"),
        (b"PK\x03\x04", "workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        (gzip.compress(CLEAN.encode())[:-12], "not a whole workbook or archive"),
        (zipped(a=CLEAN, b=CLEAN), "archive of 2 files"),
        (zipped(**{"xl/workbook.xml": "<"}), "not a whole workbook"),
        (workbook(data=[*RECORDS, ["a", "=B2+B3", 1, "b"]]), "row 4, column 'pitch' has '=B2"),
        (workbook(data=[*RECORDS, ["a", "#DIV/0!", 1, "b"]]), "row 4, column 'pitch' has '#DIV"),
        (workbook(data=[]), "no rows"),
        (CLEAN.replace("NB", '"').replace("=1+1", '"'), "row 2 has a stray quote"),
        (CLEAN.replace(".", ",").replace(",25,N", ",N"), "row 2 has 5 cells.*first of 2"),
        (CLEAN.replace("007", '"').replace("é", '"'), "row 2 has a stray quote"),
        (CLEAN.replace("NB", "#REF!"), "row 2, column 'label' has '#REF!', a spreadsheet's error"),
        (CLEAN.replace("007", "1.23457E+18"), "row 2, column 'who'.*has shortened"),
        (b"PAR1 cut", "Parquet"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("first", "second"), [("cat", "Cat."), ("cat", "ｃat"), ("3", "3.0")])
def test_labels_that_look_alike_stay_apart_with_a_notice(tmp_path, first, second):
    with pytest.warns(UserWarning, match=f"row 3, column 'label' has '{second}'.*'{first}'"):
        labels = read(tmp_path, CLEAN.replace("NB", first).replace("=1+1", second))[2]
    assert labels == [first, second]


def test_parquet_keeps_types_and_a_named_index(tmp_path):
    table = pd.DataFrame(
        {"who": [7, 8], "pitch": 1.5, "first formant": [True, False], "label": "a"}
    )
    content = table.astype({"label": "category"}).set_index("who").to_parquet()
    assert read(tmp_path, content, "table") == ([[1.5, 1], [1.5, 0]], [7, 8], ["a", "a"])


def test_parquet_whose_index_is_also_a_column(tmp_path):
    table = pd.DataFrame(RECORDS[1:], columns=RECORDS[0]).set_index("who", drop=False)
    assert read(tmp_path, table.to_parquet(), "table.parquet") == RIGHT


def test_lists_as_labels_are_text(tmp_path):
    table = pd.DataFrame(RECORDS[1:], columns=RECORDS[0]).assign(label=[[1], [1, 2]])
    assert read(tmp_path, table.to_parquet())[2] == ["[1]", "[1, 2]"]


def test_lone_quotes_in_tsv_swallow_no_rows(tmp_path):
    with pytest.warns(UserWarning, match="row 2 has a stray quote"):
        table = opened(tmp_path, 'x\tlabel\n1\t"\n2\tb\n3\t"\n4\tc\n')
    assert table.cells.label.tolist() == ['"', "b", '"', "c"]
    quoted = opened(tmp_path, 'x\tlabel\n1\t""""\n2\t"b\nc"\n3\t"d\te"\n')
    assert quoted.cells.label.to_dict() == {2: '"', 3: "b\nc", 4: "d\te"}


@pytest.mark.parametrize("word", ["NA", "#N/A", "NULL", "\\N"])
def test_a_word_for_a_gap_stays_text_with_a_notice(tmp_path, word):
    content = CLEAN.replace("NB", word)
    with pytest.warns(UserWarning, match="row 2, column 'label'.*--missing="):
        assert read(tmp_path, content)[2] == [word, "=1+1"]
    with pytest.raises(ValueError, match=r"row 2, column 'label'.*--missing makes a gap"):
        read(tmp_path, content, missing=[word])


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_the_header_that_r_writes(tmp_path, delimiter):
    lines = [RECORDS[0], ["r1", *RECORDS[1]], ["r2", *RECORDS[2]]]
    quoted = ([f'"{v}"' if isinstance(v, str) else str(v) for v in line] for line in lines)
    content = "\n".join(map(delimiter.join, quoted))
    with pytest.warns(UserWarning, match="row names"):
        assert read(tmp_path, content) == RIGHT


def test_a_short_row_is_pointed_out_and_a_cut_one_refused(tmp_path):
    with pytest.warns(UserWarning, match="row 4 has 2 cells.*count as empty"):
        assert opened(tmp_path, CLEAN + "a,1\n").cells.loc[4].tolist() == ["a", "1", "", ""]
    with pytest.raises(ValueError, match=r"row 4 has 2 cells.*ends in mid-row"):
        read(tmp_path, CLEAN + "a,1")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "note", ["\nfine", "\nyes, no, maybe", "\r\na, b\r\nc, d\r\n", ", and\nso, on"]
)
@pytest.mark.parametrize("names", [["note", "label"], ["label", "note"], ["who", "note", "label"]])
def test_a_quoted_cell_may_start_with_a_line_break(tmp_path, delimiter, note, names):
    table = pd.DataFrame({"who": [*"pqr"], "note": ["x", note, "y"], "label": [*"abc"]})[names]
    cells = opened(tmp_path, table.to_csv(sep=delimiter, index=False)).cells
    assert (cells.note.tolist(), cells.label.tolist()) == (["x", note.strip(), "y"], [*"abc"])


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("% Vowels\n\n@RELATION vowel\n@ATTRIBUTE label {a,b}\n@DATA\na\n", "an ARFF file"),
        (gzip.compress(b"X\n\0\0\0\3\0\4\3\1"), "an RDS file.*write.csv"),
        (lzma.compress(b"RDX3\nX\n"), "an RData file"),
        (saved(pd.DataFrame({"a": [1]}).to_stata), "a Stata file"),
        (saved(pd.DataFrame({"a": [1]}).to_feather), "an Arrow or Feather file"),
        (saved(pd.DataFrame({"a": [1]}).to_pickle), "a pickle"),
        (saved(lambda file: np.save(file, [1])), "a NumPy array"),
        (saved(lambda file: np.savez(file, x=[1])), "a NumPy archive"),
        (zipped(**{"mimetype": "", "content.xml": ""}), "an OpenDocument file"),
        ('{"who": "a", "label": "b"}\n' * 2, "JSON"),
        (b"\x89HDF\r\n\x1a\n\0", "an HDF5 file"),
    ],
    ids=lambda _: "",
)
def test_other_formats_are_refused_by_name(tmp_path, content, name):
    with pytest.raises(ValueError, match=f"table.csv is {name}") as refusal:
        opened(tmp_path, content)
    assert re.search("Save .* CSV", str(refusal.value))


def test_sheets(tmp_path):
    content = workbook(first=RECORDS[:2], Second=RECORDS)
    with pytest.warns(UserWarning, match="sheet 'first'.*--sheet"):
        assert read(tmp_path, content)[1] == ["007"]
    assert read(tmp_path, content, sheet="second") == RIGHT
    with pytest.raises(ValueError, match=r"no sheet 'third'.*'first', 'Second'"):
        read(tmp_path, content, sheet="third")
    with pytest.raises(ValueError, match="--sheet applies to"):
        read(tmp_path, CLEAN, sheet="first")


def test_a_workbook_s_values(tmp_path):
    day = datetime.datetime(2024, 3, 2)
    records = [["who", "day", "ok", "true", "typed"], [7, day, True, 1.234, "1,5"]]
    records.append([8.0, day.replace(hour=9), False, None, "2,25"])
    table = opened(tmp_path, workbook(data=records))
    assert table.cells.iloc[:, :3].to_numpy().tolist() == [
        ["7", "2024-03-02", "TRUE"],
        ["8", "2024-03-02 09:00:00", "FALSE"],
    ]
    x = read_features(table, dict.fromkeys(["true", "typed"], Kind.EITHER), training=True)
    np.testing.assert_array_equal(x, [[1.234, 1.5], [np.nan, 2.25]])


def test_a_formula_gives_the_result_that_was_saved(tmp_path):
    content = workbook(data=[*RECORDS[:2], ["é", "=-1/4", *RECORDS[2][2:]]])
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    saved = {k: re.sub(rb"</f><v ?/?>(</v>)?", b"</f><v>-0.25</v>", v) for k, v in parts.items()}
    assert read(tmp_path, zipped(**saved)) == RIGHT


def test_the_limit_applies_to_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "LARGEST_FILE", 10_000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("table.csv", CLEAN * 1000)
    for content in gzip.compress(CLEAN.encode() * 1000), archive.getvalue():
        with pytest.raises(ValueError, match="unpacks to over"):
            read(tmp_path, content)
