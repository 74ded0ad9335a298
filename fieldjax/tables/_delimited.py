"""Reads CSV and TSV: the delimiter, the header's row, and rows that do not fit the header."""

import codecs
import contextlib
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit

from fieldjax.tables._records import (
    HEADER_SEARCH,
    ROW_NAMES,
    as_cells,
    as_rows,
    check_width,
    column_names,
    filled_widths,
    header_merit,
    named,
    notice,
)
from fieldjax.tables._text import TEXT, unguarded

_TOP = 2**21  # characters in which to look for the header
_LONGEST_CELL = 2**31 - 1


class _QuoteError(ValueError):
    """A row whose quotes cannot be those of CSV."""


def read_delimited(
    path: Path, data: bytes, expected: set[str], encoding: str | None, problems: list[str]
) -> pd.DataFrame:
    """Every cell as text, indexed by the row numbers that a spreadsheet would show."""
    text = _decoded(path, data, encoding)
    may_be_guarded, is_ended = "'" in text, text.endswith(("\n", "\r"))
    lines = _lines(path, text)
    del text
    top = lines.readlines(_TOP)[:HEADER_SEARCH]
    if not top:
        return pd.DataFrame()
    with _long_cells():
        delimiter, at, header = _find_header(top, expected)
        check_width(path, header)
        first = at + 2
        try:
            rows = _read_rows(path, lines, delimiter, first, len(header), csv.QUOTE_MINIMAL)
        except _QuoteError as error:
            if delimiter != "\t":
                raise ValueError(f"{error} Check its quotes.") from None
            notice(f"{error} So the file was read as plain TSV, in which quotes are text.")
            rows = _read_rows(path, lines, delimiter, first, len(header), csv.QUOTE_NONE)
    if _has_row_names(rows, header, delimiter, "".join(top)):
        notice(f"{path} has a header that is one cell short, so its first column is row names.")
        header = [ROW_NAMES, *header]
    refused = _check_lengths(path, rows, header, first, is_ended, problems)
    cells = as_cells(rows, header, first)
    cells = cells.drop(refused, errors="ignore") if len(refused) else cells
    if may_be_guarded:
        cells, header = cells.apply(unguarded), list(unguarded(pd.Series(header, dtype=TEXT)))
    return named(cells, column_names(cells, header))


def _decoded(path: Path, data: bytes, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise ValueError(
                f"{path} cannot be read with --encoding={encoding}: {error}."
            ) from None
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE):  # an empty sheet, as Excel saves it
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, advice = decoded.unicode_markup or "", "name its own with --encoding, such as cp1251"
    if "\0" in text:
        return text
    if decoded.contains_replacement_characters:
        raise ValueError(f"{path} is in an unknown encoding: {advice}.")
    if not str(decoded.original_encoding).startswith("utf"):
        notice(
            f"{path} is not UTF-8, and was read in the encoding {decoded.original_encoding}. "
            f"If its text looks wrong, {advice}."
        )
    return text


def _lines(path: Path, text: str) -> TextIO:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        remedy = "Delete them" if line > 1 else "If it is UTF-16, say so with --encoding"
        raise ValueError(f"{path} has NUL bytes, first in line {line}, and is not text. {remedy}.")
    text = unicodedata.normalize("NFC", text)  # macOS sets accents apart
    # A StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8-sig", newline="")


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _find_header(lines: list[str], expected: set[str]) -> tuple[str, int, list[str]]:
    """The delimiter that gives the best header, that header's row, and its cells."""

    def best(delimiters: str) -> tuple[tuple[int, int], int, str, list[str]]:
        candidates = (
            (header_merit(record, expected), -row, delimiter, record or [""])
            for delimiter in delimiters
            for row, record in enumerate(
                csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            )
        )
        return max(candidates, key=lambda candidate: candidate[:2])

    found = best(",;\t|")
    if found[0] <= (0, 1):  # spaces come last, because they also set apart the words of a title
        found = best(", ")
    _, row, delimiter, header = found
    return delimiter, -row, header


def _read_rows(
    path: Path, lines: TextIO, delimiter: str, first: int, width: int, quoting: Any
) -> pa.LargeListArray:
    """The rows from number `first` on."""

    def records() -> Iterator[list[str]]:
        lines.seek(0)
        style: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        next(islice(csv.reader(lines, **style), first - 2, None))  # a title may have any quotes
        reader, row, line = csv.reader(lines, **style, quoting=quoting, strict=True), first, 0
        try:
            for record in reader:
                if reader.line_num > line + 1 and _swallows_rows(record, delimiter, width):
                    raise csv.Error
                yield record
                row, line = row + 1, reader.line_num
        except csv.Error:
            raise _QuoteError(
                f"{path}, row {row} has a stray quote, or one that is never closed."
            ) from None

    return as_rows(records(), width)


def _swallows_rows(record: list[str], delimiter: str, width: int) -> bool:
    """Whether a lone quote, such as a ditto mark, took in the rows up to the next one."""
    for at, cell in enumerate(record):
        first, *others = re.split("\r\n|\r|\n", cell)
        if not others or cell.count(delimiter) < max(width - 1, 1):
            continue
        if delimiter != "\t" and first[:1] not in ("", delimiter):
            continue
        # Then its first and last lines are the rest of one row and the start of another.
        last = others[-1]
        fits = (first.count(delimiter), last.count(delimiter)) == (width - 1 - at, at)
        ends_alone = delimiter == "\t" or last[-1:] in ("", delimiter)
        if len(record) != width or (fits and ends_alone):
            return True
    return False


def _has_row_names(rows: pa.LargeListArray, header: list[str], delimiter: str, top: str) -> bool:
    """Whether each row starts with a name of its own that the header lacks, as R writes them."""
    widths, lengths = filled_widths(rows), rows.value_lengths().to_numpy()
    if widths.max(initial=0) <= len(header) or (lengths[widths > 0] != len(header) + 1).any():
        return False
    names = pc.list_element(rows.filter(widths > 0), 0)
    # A decimal comma adds a cell too, but not in a file with decimal points or R's quoted header.
    no_decimal_commas = delimiter != "," or bool(re.search(r'^"|\d\.\d', top))
    return no_decimal_commas and len(names.unique()) == len(names) > 1


def _check_lengths(
    path: Path,
    rows: pa.LargeListArray,
    header: list[str],
    first: int,
    is_ended: bool,
    problems: list[str],
) -> np.ndarray:
    """Tells of rows that have too few cells or too many, and returns those that it refuses."""
    widths, lengths = filled_widths(rows), rows.value_lengths().to_numpy()

    def described(odd: np.ndarray) -> str:
        more = f" It is the first of {len(odd):,} such rows." * (len(odd) > 1)
        cells = f"{lengths[odd[0]]} cells, but the header has {len(header)}"
        return f"{path}, row {first + odd[0]} has {cells}.{more}"

    if len(long := np.flatnonzero(widths > len(header))):
        cause = "Is there a delimiter in a value without quotes, such as a decimal comma?"
        problems.append(f"{described(long)} {cause}")
    names = np.flatnonzero([name.strip() != "" for name in header])
    short = np.flatnonzero((widths > 0) & (lengths <= names.max(initial=0)))
    if not is_ended and list(short) == [len(rows) - 1]:  # its last cell may be cut as well
        problems.append(f"{described(short)} The file ends in mid-row: mend or delete that row.")
        return first + np.append(long, short)
    if len(short):
        notice(f"{described(short)} The last cells count as empty, as a spreadsheet shows them.")
    return first + long
