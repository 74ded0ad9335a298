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

import pyarrow as pa

from fieldjax.core import _limits
from fieldjax.tables._delimited import read_delimited
from fieldjax.tables._foreign import refuse_foreign, refuse_foreign_archive, refuse_strict_workbook
from fieldjax.tables._parquet import MAGIC, Parquet
from fieldjax.tables._records import Cells, name_key

_GROWTH = 10  # bytes in memory for each byte of a file, while it is read
_SPLIT = "Split it, keeping each field whole."
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
}
_DAMAGE = OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile


def read_cells(
    path: Path,
    expected: Sequence[str],
    encoding: str | None,
    sheet: str | None,
    problems: list[str],
) -> Cells:
    """A table of any format, or a folder of Parquet parts. Only Parquet and workbooks have types.

    Rows that cannot be read are left out, and told of in `problems`.
    """
    if path.is_dir():
        refuse_sheet(path, sheet)
        return Parquet.open(path).whole()
    _limits.check_file(path, _GROWTH, _SPLIT)
    data, keys = path.read_bytes(), set(map(name_key, expected))
    try:
        data, is_workbook = _unpacked(path, data)
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole workbook or archive ({error}).") from None
    if is_workbook:
        from fieldjax.tables._workbook import read_workbook  # openpyxl loads slowly

        return read_workbook(path, data, keys, sheet)
    refuse_foreign(path, data)
    refuse_sheet(path, sheet)
    if re.match(MAGIC, data) or path.suffix.lower() == ".parquet":
        return Parquet.open(path, data).whole()
    return Cells(read_delimited(path, data, keys, encoding, problems))


def refuse_sheet(path: Path, sheet: str | None) -> None:
    if sheet is not None:
        raise ValueError(f"--sheet applies to an .xlsx workbook, and {path} is not one.")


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
                refuse_strict_workbook(path, archive.read("xl/workbook.xml"))
                return data, True
            refuse_foreign_archive(path, names)
            if len(names) != 1:
                raise ValueError(f"{path} is an archive of {len(names)} files. Give one table.")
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
