"""What a sheet shows besides its values. openpyxl tells it only by loading every cell at once."""

import dataclasses
import io
import re
import zipfile
from typing import Any
from xml.etree.ElementTree import iterparse

from openpyxl.utils import coordinate_to_tuple, range_boundaries

_TRUE = "1", "true"


@dataclasses.dataclass
class Layout:
    """Rows and columns count from 1."""

    hidden_rows: list[int] = dataclasses.field(default_factory=list)
    hidden_columns: list[int] = dataclasses.field(default_factory=list)
    merged: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)  # column, rows
    uncomputed: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)  # formulas


def read_layout(sheet: Any, data: bytes) -> Layout:
    """Of a read-only `sheet` in the workbook whose bytes are `data`."""
    layout, row = Layout(), 0
    zeros, computed = {}, set()  # formulas whose result is 0, and columns with other results
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag, is_hidden = element.tag.rpartition("}")[2], element.get("hidden") in _TRUE
            if tag == "col" and is_hidden:
                layout.hidden_columns += range(
                    int(element.get("min", 1)), int(element.get("max", 0)) + 1
                )
            elif tag == "mergeCell":
                left, top, _, bottom = range_boundaries(element.get("ref"))
                layout.merged += [(left, top, bottom)] if left and top else []
            elif tag == "row":
                row = int(float(element.get("r", row + 1)))
                layout.hidden_rows += [row] * is_hidden
                for column, formula, result in _formulas(element):
                    if result is None:
                        layout.uncomputed[row, column] = formula
                    elif result == "0":
                        zeros[row, column] = formula
                    else:
                        computed.add(column)
                element.clear()
    if zeros and _awaits_calculation(data):
        layout.uncomputed |= {at: formula for at, formula in zeros.items() if at[1] not in computed}
    return layout


def _formulas(row: Any) -> list[tuple[int, str, str | None]]:
    """The column, the text and the saved result of each formula. Empty text is a result too."""
    found, column, space = [], 0, row.tag.removesuffix("row")
    for cell in row if row.find(f"*/{space}f") is not None else ():
        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
        if (formula := cell.findtext(f"{space}f")) is not None:
            result = cell.findtext(f"{space}v") or None
            is_text = cell.get("t") == "inlineStr" or (
                cell.get("t") == "str" and cell.find(f"{space}v") is not None
            )
            found.append((column, f"={formula or '…'}", result or ("" if is_text else None)))
    return found


def _awaits_calculation(data: bytes) -> bool:
    """A library that cannot compute saves 0 for each result, and asks Excel to do it on loading."""
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        settings = book.read("xl/workbook.xml")
    return bool(re.search(rb"""(fullCalcOnLoad|forceFullCalc)=["'](1|true)""", settings))
