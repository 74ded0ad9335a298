"""Formats that are not read, each known by its first bytes, with what to save instead."""

import re
from pathlib import Path

_SAVE = "Save the table as CSV or Parquet"
_FROM_R = f"{_SAVE}: in R, write.csv(table, 'table.csv', row.names=FALSE)"
_AS_XLSX = "Save it as .xlsx or CSV"


def _by_pandas(reader: str) -> str:
    return f"{_SAVE}: pandas.{reader}(file).to_parquet('table.parquet')"


_BY_START = {
    rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\n]*\n)*+@relation\s": (
        "an ARFF file",
        f"{_SAVE}, as Weka can",
    ),
    rb"X\n\0\0\0[\x02\x03]|B\n[\x02\x03]\0\0\0|A\n[23]\n\d{6}\n": ("an RDS file", _FROM_R),
    rb"RD[XAB][23]\n": ("an RData file", _FROM_R),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": ("a Stata file", _by_pandas("read_stata")),
    rb"\$FL[23]@": ("an SPSS file", _by_pandas("read_spss")),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": ("a SAS file", _by_pandas("read_sas")),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", f"{_SAVE}, as by writetable"),
    rb"\x89HDF\r\n": ("an HDF5 file", _SAVE),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", _SAVE),
    rb"\x93NUMPY": ("a NumPy array", f"{_SAVE}, with names for its columns"),
    rb"\x80[\x02-\x05]": ("a pickle", _by_pandas("read_pickle")),
    rb"ARROW1\0|FEA1\0|\xff{4}": ("an Arrow or Feather file", _by_pandas("read_feather")),
    rb"ORC[\0-\x1f\x80-\xff]": ("an ORC file", _by_pandas("read_orc")),
    rb"Obj\x01": ("an Avro file", _SAVE),
    rb"SQLite format 3\0": ("an SQLite database", _SAVE),
    rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*[\[{])': ("JSON", _by_pandas("read_json")),
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)\b": ("XML or HTML", _SAVE),
    rb"%PDF-": ("a PDF file", _SAVE),
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": ("a 7z, RAR or tar archive", "Unpack it"),
    rb"\xd0\xcf\x11\xe0": ("an old or locked workbook", "Save it as .xlsx, with no password"),
}
_BY_MEMBER = {  # of a zip archive
    r"content\.xml": ("an OpenDocument file", _AS_XLSX),
    r"xl/workbook\.bin": ("an .xlsb workbook", _AS_XLSX),
    r"Index/Document\.iwa": ("a Numbers file", _AS_XLSX),
    r"fieldjax\.json": ("a fieldjax model", "The model comes first, and then the table"),
    r".*\.npy": ("a NumPy archive", f"{_SAVE}, with names for its columns"),
}


def refuse_foreign(path: Path, data: bytes) -> None:
    for start, (name, remedy) in _BY_START.items():
        if re.match(start, data):
            raise _refusal(path, name, remedy)


def refuse_foreign_archive(path: Path, members: list[str]) -> None:
    for member, (name, remedy) in _BY_MEMBER.items():
        if any(re.fullmatch(member, each) for each in members):
            raise _refusal(path, name, remedy)


def refuse_strict_workbook(path: Path, workbook: bytes) -> None:
    if b"purl.oclc.org/ooxml/spreadsheetml/main" in workbook:
        raise _refusal(path, "a Strict Open XML workbook", "Save it as an Excel Workbook, or CSV")


def _refusal(path: Path, name: str, remedy: str) -> ValueError:
    return ValueError(f"{path} is {name}, and not a table that fieldjax reads. {remedy}.")
