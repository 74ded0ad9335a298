"""A sheet is read as a spreadsheet shows it."""

import re
import zipfile

import openpyxl
import pytest

from fieldjax.tables._features import Kind, read_features
from fieldjax.tables._table import read_table


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for record in ["who", "size", "label"], *([k, k + 0.5, "ab"[k % 2]] for k in range(7, 11)):
        sheet.append(record)
    return sheet


@pytest.fixture
def read(sheet, tmp_path):
    def read(results=(), calculated=False, missing=()):
        """`results` are those saved with the formulas."""
        sheet.parent.calculation.fullCalcOnLoad = None if calculated else True
        sheet.parent.save(path := tmp_path / "book.xlsx")
        with zipfile.ZipFile(path) as book:
            parts = {name: book.read(name).decode() for name in book.namelist()}
        with zipfile.ZipFile(path, "w") as book:
            for name, text in parts.items():
                for result in results:
                    text = re.sub(r"</f>(<v ?/>|<v></v>)", f"</f><v>{result}</v>", text, count=1)
                book.writestr(name, text)
        table = read_table(path, ["who", "label"], missing=missing)
        x = read_features(table, {"size": Kind.EITHER}, training=True)["size"].tolist()
        who, label = (table.values(name).tolist() for name in ("who", "label"))
        table.check()
        return who, x, label

    return read


@pytest.mark.parametrize("cell", ["A3", "B3", "C3"])
@pytest.mark.parametrize("error", ["#REF!", "#N/A", "#NAME?"])
def test_an_error_is_refused_by_its_cell(sheet, read, cell, error):
    sheet[cell] = error
    with pytest.raises(ValueError, match="a spreadsheet's error") as refusal:
        read()
    assert f"row 3, column '{sheet[cell[0] + '1'].value}' has '{error}'" in str(refusal.value)
    assert "problems" not in str(refusal.value)


def test_an_error_can_be_a_gap_and_is_harmless_in_an_unused_column(sheet, read):
    sheet["B3"], sheet["D1"], sheet["D2"], sheet["D3"] = "#DIV/0!", "note", "#REF!", "=A2"
    assert str(read(missing=["#DIV/0!"])[1]) == "[7.5, nan, 9.5, 10.5]"


@pytest.mark.parametrize("column", "ABC")
@pytest.mark.parametrize("results", [[], [0, 0]])
def test_a_formula_that_was_never_computed_is_refused(sheet, read, column, results):
    sheet[f"{column}3"] = sheet[f"{column}4"] = "=1+2"
    with pytest.raises(ValueError, match=r"row 3, .* '=1\+2'.*without its result.*2 such cells"):
        read(results)


def test_a_zero_that_was_computed_stays(sheet, read):
    sheet["B3"], sheet["B4"] = "=1-1", "=1+2"
    assert read([0, 3])[1] == [7.5, 0, 3, 10.5]
    assert read([0, 0], calculated=True)[1] == [7.5, 0, 0, 10.5]


def test_a_merged_cell_holds_for_all_its_rows(sheet, read):
    sheet.merge_cells("A2:A4")
    sheet.merge_cells("C4:C9")
    assert read() == (["7", "7", "7", "10"], [7.5, 8.5, 9.5, 10.5], [*"babb"])


@pytest.mark.parametrize(
    ("number_format", "shown"),
    [
        ("000", ["007", "010"]),
        ('"P-"000', ["P-007", "P-010"]),
        (r"00\-00", ["00-07", "00-10"]),
        ("#,##0.00", ["7", "10"]),
        ('00" kg"', ["7", "10"]),
    ],
)
def test_ids_have_the_zeros_of_their_format(sheet, read, number_format, shown):
    for cell in sheet["A"]:
        cell.number_format = number_format
    sheet["B2"].number_format = "000"
    who, x, _ = read()
    assert (who[::3], x[0]) == (shown, 7.5)


def test_ids_that_a_sheet_has_shortened_are_refused(sheet, read):
    sheet["A2"] = 1.23456789012346e18
    with pytest.raises(ValueError, match=r"row 2, column 'who' has '1.23456789012346E\+18'"):
        read()


def test_hidden_rows_and_columns_get_a_notice(sheet, read):
    sheet.row_dimensions[3].hidden = sheet.column_dimensions["B"].hidden = True
    with pytest.warns(UserWarning, match="hidden") as notices:
        assert read()[0] == ["7", "8", "9", "10"]
    assert [re.search(r": (.*?)\.", str(each.message))[1] for each in notices] == ["3", "'size'"]
