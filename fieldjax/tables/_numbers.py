"""Numbers as spreadsheets write them: either decimal mark, and thousands set apart."""

import numpy as np
import pandas as pd
import pyarrow as pa

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_SPACES = " \u00a0\u202f\u2009'’"  # between thousands, whatever the decimal mark
_SIGN = "[+−-]?"
_MIXED = "with another decimal mark than the rest of its column"
_AMBIGUOUS = "whose mark may set apart decimals or thousands"


def _pattern(mark: str) -> str:
    thousands = _SPACES + ("," if mark == "." else ".")
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
    return rf"{_SIGN}(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"


def _fits(text: pd.Series, mark: str) -> np.ndarray:
    """Whether each cell is a number under this decimal mark, or a gap."""
    return text.str.fullmatch(_pattern(mark)).to_numpy(bool, na_value=True)


def plain_numbers(text: pd.Series) -> np.ndarray | None:
    """The column with NaN in its gaps, if a program wrote it: this is far the fastest way."""
    try:
        return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def are_words(text: pd.Series) -> np.ndarray:
    """Whether each cell is neither a number, under either mark, nor a gap."""
    return ~(_fits(text, ".") | _fits(text, ","))


def local_numbers(
    columns: dict[str, pd.Series],
) -> tuple[dict[str, np.ndarray], dict[str, dict[str, np.ndarray]]]:
    """Reads columns that hold no words. The cells in doubt come back by reason and column.

    A column such as 1,234 reads under both decimal marks. It takes the mark that the other
    columns show. Where they show none, a point is a decimal mark, and a comma is in doubt.
    """
    fits = {name: {mark: _fits(text, mark) for mark in ".,"} for name, text in columns.items()}
    possible = {name: {mark for mark in ".," if fits[name][mark].all()} for name in columns}
    shown = {mark for marks in possible.values() if len(marks) == 1 for mark in marks}
    numbers = {}
    doubts: dict[str, dict[str, np.ndarray]] = {_MIXED: {}, _AMBIGUOUS: {}}
    for name, text in columns.items():
        marks = shown if len(possible[name]) == 2 and len(shown) == 1 else possible[name]
        if not marks:
            doubts[_MIXED][name] = ~max(fits[name].values(), key=np.sum)
            continue
        if len(marks) == 2:
            odd = text.str.contains("[.,]" if shown else ",").to_numpy(bool, na_value=False)
            if odd.any():
                doubts[_AMBIGUOUS][name] = odd
                continue
        mark = "." if "." in marks else ","
        plain = text.str.replace("−", "-").str.replace(rf"[^0-9eE+{mark}-]", "", regex=True)
        values = plain_numbers(plain.str.replace(",", "."))
        assert values is not None  # every cell fits the pattern
        numbers[name] = values
    return numbers, doubts
