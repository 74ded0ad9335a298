"""Numbers as spreadsheets write them: either decimal mark, and thousands set apart."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPACES = " \u00a0\u202f\u2009'’"  # between thousands, whatever the decimal mark


@dataclasses.dataclass
class NotANumberError(ValueError):
    row: object
    column: object
    problem: str
    is_text: bool = False  # the column as a whole, and not just this cell


def _pattern(mark: str) -> str:
    thousands = _SPACES + ("," if mark == "." else ".")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"


def _floats(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def parse_numbers(cells: pd.DataFrame) -> np.ndarray:
    """`cells` as finite float64.

    A column such as 1,234 reads under both decimal marks. It takes the mark that the other
    columns show. Where they show none, a point is a decimal mark, and a comma is refused.
    """
    numbers = np.empty(cells.shape, order="F")
    texts = {}
    for at, (_, column) in enumerate(cells.items()):
        if pd.api.types.is_numeric_dtype(column):
            numbers[:, at] = column.to_numpy(float, na_value=np.nan)
        else:
            texts[at] = column.astype("string[pyarrow]").fillna("")
    try:
        for at, text in texts.items():
            numbers[:, at] = _floats(text)
    except pa.ArrowInvalid:
        for at, values in zip(texts, _parse_local(list(texts.values())), strict=True):
            numbers[:, at] = values
    if not np.isfinite(numbers).all():
        row, at = np.argwhere(~np.isfinite(numbers))[0]
        raise _refusal(cells.iloc[:, at], cells.index[row])
    return numbers


def _parse_local(columns: list[pd.Series]) -> list[np.ndarray]:
    columns = [_tidy(column) for column in columns]
    marks = [_possible_marks(column) for column in columns]
    shown = {mark for mark in marks if len(mark) == 1}
    parsed = []
    for column, mark in zip(columns, marks, strict=True):
        if len(mark) == 2 and len(shown) == 1:
            (mark,) = shown
        elif len(mark) == 2:
            doubtful = column.str.contains("[.,]" if shown else ",")
            if doubtful.any():
                value = column[doubtful].iloc[0]
                problem = f"has {value!r}, whose mark may set apart decimals or thousands"
                advice = "Save the numbers with a decimal point and no thousands separator"
                raise NotANumberError(doubtful.idxmax(), column.name, f"{problem}. {advice}")
            mark = "."
        plain = column.str.replace(rf"[^\deE+{mark}-]", "", regex=True).str.replace(",", ".")
        parsed.append(_floats(plain))
    return parsed


def _tidy(column: pd.Series) -> pd.Series:
    truths = column.str.lower().map({"true": "1", "false": "0"})
    if truths.notna().all():
        return truths.astype(column.dtype)
    return column.str.replace("−", "-")


def _possible_marks(column: pd.Series) -> str:
    """The decimal marks under which every cell is a number."""
    fits = {mark: column.str.fullmatch(_pattern(mark)) for mark in ".,"}
    if marks := "".join(mark for mark in fits if fits[mark].all()):
        return marks
    neither = ~(fits["."] | fits[","])
    if neither.any():
        raise _refusal(column, neither.idxmax(), (neither & (column != "")).mean() > 0.5)
    row = max(fits.values(), key=sum).idxmin()
    problem = f"has {column[row]!r}, with another decimal mark than the rest of its column"
    raise NotANumberError(row, column.name, problem)


def _refusal(column: pd.Series, row: object, is_text: bool = False) -> NotANumberError:
    value = "" if pd.isna(column[row]) else str(column[row])
    if not value:
        return NotANumberError(
            row, column.name, "is empty or NaN, and a feature needs a number", is_text
        )
    return NotANumberError(row, column.name, f"has {value!r}, not a finite number", is_text)
