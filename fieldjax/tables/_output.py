"""Writes result tables, so that users' text stays text."""

import bz2
import contextlib
import functools
import gzip
import lzma
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fieldjax.storage._atomic import replacing
from fieldjax.tables._records import notice
from fieldjax.tables._text import TEXT, as_text, formulas

_COMPRESSION: dict[str, Callable[..., Any]] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, fileobj=file),  # without the scratch name
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def write_table(table: pd.DataFrame, path: str | None, rounded: Sequence[str] = ()) -> None:
    """Writes the format that `path` ends in, or else CSV, to standard output if it is None.

    In CSV, the `rounded` columns have six decimals.
    """
    write_batches([table], path, rounded)


def write_batches(
    batches: Iterable[pd.DataFrame],
    path: str | None,
    rounded: Sequence[str] = (),
    specimen: pa.Table | None = None,
) -> None:
    """As `write_table`, for a table that comes in batches of rows.

    A batch may be too short to show a column's type, or how many digits its times need. So the
    one row of `specimen` shows those of the first columns.
    """
    specimen = pa.table({}) if specimen is None else specimen
    if path is None:
        sys.stdout.flush()
        _write_csv(batches, sys.stdout.buffer, rounded, specimen)
        sys.stdout.flush()
        return
    with replacing(path) as file:
        if (suffix := Path(path).suffix.lower()) == ".parquet":
            _write_parquet(batches, file, specimen)
        elif suffix == ".xlsx":
            _write_sheet(batches, file)
        elif suffix in _COMPRESSION:
            with _COMPRESSION[suffix](file, "wb") as packed:
                _write_csv(batches, packed, rounded, specimen)
        else:
            _write_csv(batches, file, rounded, specimen)


def _write_parquet(batches: Iterable[pd.DataFrame], file: BinaryIO, specimen: pa.Table) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for batch in batches:
            batch = _with_known_types(batch, specimen.num_columns)
            if writer is None:
                blank = batch.copy(deep=False)  # so that no type is inferred where one is given
                for at in np.flatnonzero(
                    batch.dtypes.iloc[: specimen.num_columns] == "object"
                ).tolist():
                    blank.isetitem(at, np.full(len(batch), None))
                schema = pa.Schema.from_pandas(blank, preserve_index=False)
                for at, kind in enumerate(specimen.schema.types):
                    schema = schema.set(at, schema.field(at).with_type(kind))
                writer = stack.enter_context(pq.ParquetWriter(file, schema))
            writer.write_table(
                pa.Table.from_pandas(batch, schema, preserve_index=False, nthreads=1)
            )


def _with_known_types(batch: pd.DataFrame, first: int) -> pd.DataFrame:
    """From column `first` on, objects whose type Arrow cannot infer, such as maps, become text."""
    batch = batch.copy(deep=False)
    for at in first + np.flatnonzero(batch.dtypes.iloc[first:] == "object"):
        try:
            pa.array(batch.iloc[:, at], from_pandas=True)
        except pa.ArrowException:
            batch.isetitem(at, as_text(batch.iloc[:, at]))
    return batch


def _write_sheet(batches: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    from fieldjax.tables._workbook_output import check_rows, write_workbook  # openpyxl loads slowly

    held = []
    for batch in batches:
        held.append(batch)
        check_rows(sum(map(len, held)))
    write_workbook(pd.concat(held), file)


def _write_csv(
    batches: Iterable[pd.DataFrame], file: BinaryIO, rounded: Sequence[str], specimen: pa.Table
) -> None:
    guarded: list[str] = []

    def written(text: pd.Series) -> pd.Series:
        if risky := formulas(text):
            guarded.append(min(risky))
            text = text.mask(text.isin(risky), "'" + text)
        is_special = text.str.contains('[",\r\n]', na=False)
        return text.mask(is_special, '"' + text[is_special].str.replace('"', '""') + '"')

    def cells(at: int, column: pd.Series) -> pd.Series:
        if column.name in rounded:
            return pd.Series(list(map("{:.6f}".format, column.tolist())), dtype=TEXT)
        if column.dtype.kind in "biuf":
            return column.astype(TEXT)
        if column.dtype.kind in "mM" and at < specimen.num_columns:
            return as_text(pd.concat([specimen[at].to_pandas(), column])).iloc[1:]
        return written(as_text(column).reset_index(drop=True))

    for number, batch in enumerate(batches):
        if not number:
            file.write(f"{','.join(written(pd.Series(batch.columns, dtype=TEXT)))}\n".encode())
        file.write(_lines([cells(at, column) for at, (_, column) in enumerate(batch.items())]))
    if guarded:
        notice(
            f"Text that a spreadsheet would run as a formula, such as {min(guarded)!r}, got a "
            "leading apostrophe. fieldjax reads it back without, and .parquet keeps the exact text."
        )


def _lines(columns: list[pd.Series]) -> bytes:
    """Joined by Arrow, which is several times as fast as `to_csv`."""
    text = functools.partial(pa.scalar, type=pa.large_string())
    empty = '""' if len(columns) == 1 else ""  # or the row would be a blank line
    arrays = [pa.array(c.fillna("").replace("", empty) if empty else c) for c in columns]
    lines = pc.binary_join_element_wise(*arrays, text(","), null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""]).encode()
