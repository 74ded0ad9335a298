"""Tells a table file's format from its first bytes, and unpacks it."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fieldjax.core import _limits
from fieldjax.tables._delimited import read_delimited
from fieldjax.tables._records import name_key

_GROWTH = 10  # bytes in memory for each byte of a file, while it is read
_SPLIT = "Split it, keeping each field whole."
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
}
_PARQUET = rb"PAR1(?![^\0-\x08\x0e-\x1f]*[\r\n])"  # and not a header whose first name starts so
_DAMAGE = OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile


def read_cells(
    path: Path,
    expected: Sequence[str],
    encoding: str | None,
    sheet: str | None,
    problems: list[str],
) -> pd.DataFrame:
    """A table of any format, indexed by row numbers. Only Parquet and workbooks have types.

    Rows that cannot be read are left out, and told of in `problems`.
    """
    _limits.check_file(path, _GROWTH, _SPLIT)
    data, keys = path.read_bytes(), set(map(name_key, expected))
    try:
        data, is_workbook = _unpacked(path, data)
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole workbook or archive ({error}).") from None
    if is_workbook:
        from fieldjax.tables._workbook import read_workbook  # openpyxl loads slowly

        return read_workbook(path, data, keys, sheet)
    if sheet is not None:
        raise ValueError(f"--sheet applies to an .xlsx workbook, and {path} is not one.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(
            f"{path} is an old or locked workbook. Save it as .xlsx, with no password."
        )
    if re.match(_PARQUET, data) or path.suffix.lower() == ".parquet":
        return _read_parquet(path, data)
    return read_delimited(path, data, keys, encoding, problems)


def _unpacked(path: Path, data: bytes) -> tuple[bytes, bool]:
    """The content of a compressed file, and whether it is a workbook, which stays packed."""
    most = int(min(_limits.LARGEST_FILE, _limits.host_memory() / _GROWTH))
    too_large = ValueError(
        f"{path} unpacks to over {most / 1e9:.2g} GB, too much to read. {_SPLIT}"
    )
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > most:
                raise too_large
            names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", n)]
            if "xl/workbook.xml" in names:
                return data, True
            if len(names) != 1:
                raise ValueError(
                    f"{path} is an archive of {len(names)} files, or a workbook that is not .xlsx. "
                    "Give one table."
                )
            return archive.read(names[0]), False
    for magic, unpacking in _COMPRESSED.items():
        if re.match(magic, data):
            content = io.BytesIO()
            with unpacking(io.BytesIO(data)) as file:
                while content.write(file.read(2**24)):
                    if content.tell() > most:
                        raise too_large
            return content.getvalue(), False
    return data, False


def _read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    try:
        about = pq.read_metadata(io.BytesIO(data))
        size = 8 * about.num_rows * about.num_columns  # a few bytes can stand for many equal cells
        _limits.check_memory(f"Reading {path}", 2 * size, _SPLIT, on_device=False)
        cells = pd.read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}).") from None
    levels = [name for name in cells.index.names if name is not None and name not in cells]
    cells = cells.reset_index(levels) if levels else cells
    return cells.set_axis(range(1, len(cells) + 1)).rename(columns=str)
