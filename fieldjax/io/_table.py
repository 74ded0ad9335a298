"""Reads CSV, TSV and Parquet tables as people save them. Cells stay text until asked for."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from fieldjax.core._limits import MOST_FEATURES, check_count, check_file
from fieldjax.io._numbers import NotANumberError, parse_numbers

_MOST_COLUMNS = MOST_FEATURES + 1024  # with room for labels and ids
_GROWTH = 10  # bytes in memory for each byte of a file, while it is read
_HEADER_SEARCH = 100  # rows


def _key(name: str) -> str:
    """What is left of a column's name when case and spacing do not count."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _spelling(value: str) -> str:
    """What labels that were probably meant to be one have in common, as "Cat." and "cat" do."""
    return re.sub(r"\.0*$", "", " ".join(unicodedata.normalize("NFKC", value).casefold().split()))


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's cells, indexed by the row numbers that a spreadsheet would show."""

    path: Path
    cells: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for name in self.names:
            columns.setdefault(_key(name), []).append(name)
        return columns

    def matches(self, name: str) -> list[str]:
        """The columns called `name` or, failing that, so called but for case and spacing."""
        alike = self._by_key.get(_key(name), [])
        return [column for column in alike if column == name] or alike

    def find(self, name: str) -> str:
        """The one column that `name` means."""
        matches = self.matches(name)
        if len(matches) > 1:
            raise ValueError(f"{self.path} has {len(matches)} columns called {name!r}.")
        if not matches:
            raise ValueError(f"{self.path} has no column {name!r}. It has {listed(self.names)}.")
        return matches[0]

    def values(self, name: str, complete: bool = True) -> pd.Series:
        """A column of labels or ids, as written. An empty cell is missing."""
        column = self.cells[self.find(name)]
        column = column.mask(column.astype(object).isin([""]))
        if complete and column.isna().any():
            row = column.isna().idxmax()
            raise ValueError(f"{self._at(row, column.name)} is empty.{self._if_no_data(row)}")
        spellings: dict[str, str] = {}
        for text in (value for value in column.unique() if isinstance(value, str)):
            if (other := spellings.setdefault(_spelling(text), text)) != text:
                where = self._at(column.isin([text]).idxmax(), column.name)
                message = f"{where} has {text!r}, which is kept apart from {other!r}."
                warnings.warn(f"{message} If they are one, spell them alike.", stacklevel=2)
                break
        return column

    def numbers(self, names: Sequence[str], advice: str = "") -> pd.DataFrame:
        """Columns of finite numbers, under the names asked for."""
        try:
            numbers = parse_numbers(self.cells[[self.find(name) for name in names]])
        except NotANumberError as error:
            where = self._at(error.row, error.column)
            advice = advice if error.is_text else self._if_no_data(error.row)
            raise ValueError(f"{where} {error.problem}.{advice}") from None
        return pd.DataFrame(numbers, self.cells.index, list(names))

    def _at(self, row: object, column: object) -> str:
        return f"{self.path}, row {row}, column {column!r}"

    def _if_no_data(self, row: object) -> str:
        """Advice for the rows where spreadsheets keep other things."""
        kinds = {self.cells.index[0]: "units", self.cells.index[-1]: "totals or a note"}
        return f" If that row holds {kinds[row]}, delete it." if row in kinds else ""


def listed(names: Sequence[str], most: int = 30) -> str:
    """Names for a message."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def read_table(path: str | Path, expected: Sequence[str] = ()) -> Table:
    """Reads a table. The `expected` column names help to tell the header from a title."""
    path = Path(path)
    check_file(path, _GROWTH, "Split it, keeping each field whole.")
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or an archive. Give a CSV, TSV or Parquet file.")
    is_parquet = data.startswith(b"PAR1") or path.suffix.lower() == ".parquet"
    cells = _read_parquet(path, data) if is_parquet else _read_text(path, data, expected)
    if cells.empty:
        raise ValueError(f"{path} has no rows of data.")
    return Table(path, cells)


def _read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    try:
        cells = pd.read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}).") from None
    cells = cells.reset_index(drop=not any(cells.index.names))
    return cells.set_axis(range(1, len(cells) + 1)).rename(columns=str)


def _read_text(path: Path, data: bytes, expected: Sequence[str]) -> pd.DataFrame:
    if not data.strip():
        return pd.DataFrame()
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = unicodedata.normalize("NFC", decoded.unicode_markup or "")  # macOS sets accents apart
    if "\0" in text or decoded.contains_replacement_characters:
        cause = "has NUL bytes, so it is not text" if "\0" in text else "is in an unknown encoding"
        raise ValueError(f"{path} {cause}. Save it as CSV in UTF-8.")
    if not str(decoded.original_encoding).startswith("utf"):
        warnings.warn(
            f"{path} is not UTF-8, and was read as {decoded.original_encoding}. "
            "If its labels look wrong, save it as CSV in UTF-8.",
            stacklevel=2,
        )
    lines = io.StringIO(text, newline="")
    top = lines.readlines(2**21)[:_HEADER_SEARCH]  # and fewer rows where they are very long
    try:
        delimiter, header_row = _find_header(top, expected)
        lines.seek(0)
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        header = [name.strip() for name in next(itertools.islice(records, header_row, None))]
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return _read_rows(path, records, header, first=header_row + 2)
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV: check its quotes ({error}).") from None


def _find_header(lines: list[str], expected: Sequence[str]) -> tuple[str, int]:
    """The delimiter and row that give the most expected names and, among those, the most names."""
    wanted = set(map(_key, expected))

    def merit(record: list[str]) -> tuple[int, int]:
        names = {_key(cell) for cell in record} - {""}
        return len(names & wanted), sum(any(map(str.isalpha, name)) for name in names)

    candidates = []
    for delimiter in ",;\t|":
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # under a wrong delimiter, a long row is one huge cell
            for row, record in enumerate(records):
                candidates.append((merit(record), -row, delimiter))
    _, row, delimiter = max(candidates, key=lambda candidate: candidate[:2], default=(0, 0, ","))
    return delimiter, -row


def _is_data(cells: list[str], header: list[str]) -> bool:
    return cells != header and bool("".join(cells).strip())


def _read_rows(
    path: Path, records: Iterator[list[str]], header: list[str], first: int
) -> pd.DataFrame:
    """The rows under the header, less the empty ones, and the headers of files that were joined."""
    width, parts = len(header), []
    check_count(f"columns in {path}", width, _MOST_COLUMNS, "Is it transposed? If not, drop some.")
    numbered = ((row, cells) for row, cells in enumerate(records, first) if _is_data(cells, header))
    # In pieces, because Python's strings take many times the memory of Arrow's.
    while piece := dict(itertools.islice(numbered, max(2**20 // width, 1))):
        for row, cells in piece.items():
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise ValueError(
                        f"{path}, row {row} has {len(cells)} cells, but the header has {width}. "
                        "Is there a delimiter in a value without quotes, such as a decimal comma?"
                    )
                piece[row] = (cells + [""] * width)[:width]
        flat = pd.array([c.strip() for cells in piece.values() for c in cells], "string[pyarrow]")
        columns = {at: flat.take(np.arange(at, len(flat), width)) for at in range(width)}
        parts.append(pd.DataFrame(columns, list(piece)))
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts)
    kept = [at for at, name in enumerate(header) if name or (table[at] != "").any()]
    return table[kept].set_axis([header[at] or f"Unnamed: {at}" for at in kept], axis=1)
