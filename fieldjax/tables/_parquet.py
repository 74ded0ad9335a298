"""A Parquet file, or a folder of parts, as one table that is read whole or piece by piece."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fieldjax.core._limits import check_memory
from fieldjax.core._wording import first_few
from fieldjax.tables._folders import files_under, note_skipped
from fieldjax.tables._images import is_image
from fieldjax.tables._records import Cells
from fieldjax.tables._text import TEXT, natural_key

MAGIC = rb"PAR1(?![^\0-\x08\x0e-\x1f]*[\r\n])"  # and not a header whose first name starts so
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = r"__index_level_\d+__|__null_dask_index__"
_CELLS_AT_ONCE = 2**20
_VERSIONED = {  # kinds of folder that keep old files, and what marks each
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
    "a Paimon": "snapshot/snapshot-*",
}


def is_parquet(file: Path) -> bool:
    if not file.is_file():  # a pipe can be read only once
        return False
    with file.open("rb") as opened:
        return file.suffix.lower() == ".parquet" or bool(re.match(MAGIC, opened.read(256)))


@dataclasses.dataclass(frozen=True)
class _Part:
    path: Path
    data: bytes | None  # of one that was unpacked
    rows: int
    schema: pa.Schema  # of all its columns, the next two kinds included
    counters: dict[str, range]  # pandas keeps a named RangeIndex in the metadata
    constants: dict[str, Any]  # the folders above it, as in subject=7/day=2


@dataclasses.dataclass(frozen=True)
class Parquet:
    path: Path
    parts: list[_Part]
    schema: pa.Schema

    @classmethod
    def open(cls, path: Path, data: bytes | None = None) -> Self:
        """Reads only the parts' footers."""
        pa.array(pd.PeriodIndex([], freq="D"))  # makes pandas register its own types with Arrow
        files = _find_parts(path) if path.is_dir() else [path]
        keys = _partitions([file.relative_to(path) for file in files])
        parts = [_open_part(file, data, key) for file, key in zip(files, keys, strict=True)]
        parts = [part for part in parts if part.rows] or parts[:1]
        for part in parts:
            if odd := sorted({*part.schema.names} ^ {*parts[0].schema.names}):
                raise ValueError(
                    f"{parts[0].path} and {part.path} are not parts of one table: only one has "
                    f"{first_few(map(repr, odd))}. Move the other out of the folder."
                )
        try:
            schema = pa.unify_schemas([p.schema for p in parts], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(
                f"The parts of {path} are not of one table ({error}). Save them with one schema."
            ) from None
        return cls(path, parts, schema)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def pieces(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, a few megabytes at a time, with all columns or those of `names`."""
        schema = self.schema if names is None else pa.schema(map(self.schema.field, names))
        size = max(_CELLS_AT_ONCE // max(len(schema), 1), 1024)
        for part in self.parts:
            stored = [n for n in schema.names if n not in part.counters | part.constants]
            with _reading(part.path, part.data) as file:
                first = 0
                for batch in file.iter_batches(size, columns=stored, use_threads=False):
                    rows = slice(first, first := first + len(batch))
                    columns = {name: batch[name] for name in stored}
                    columns |= {n: np.asarray(each[rows]) for n, each in part.counters.items()}
                    columns |= {n: pa.repeat(v, len(batch)) for n, v in part.constants.items()}
                    yield pa.table([columns[n] for n in schema.names], schema.names).cast(schema)

    def check_memory(self, rows: int) -> None:
        """Refuses to hold too many `rows` at once. A few bytes can stand for many equal cells."""
        advice = "Split it, keeping each field whole."
        check_memory(f"Reading {self.path}", 16 * rows * len(self.schema), advice, on_device=False)

    def whole(self) -> Cells:
        self.check_memory(self.rows)
        return as_cells(pa.concat_tables([self.schema.empty_table(), *self.pieces()]), 1)


def as_cells(table: pa.Table, first: int) -> Cells:
    """With the rows numbered from `first`. Whole numbers stay whole beside a gap."""
    try:
        frame = _as_frame(table)
    except (ValueError, OverflowError) as error:  # as for a date past the year 9999
        name = next(name for name in table.column_names if not _converts(table.select([name])))
        raise ValueError(f"Column {name!r} has a value that cannot be read ({error}).") from None
    return Cells(frame.set_axis(range(first, first + len(table))), is_typed=True)


def _as_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_nullable, integer_object_nulls=True, use_threads=False)


def _converts(table: pa.Table) -> bool:
    with contextlib.suppress(ValueError, OverflowError):
        return _as_frame(table) is not None
    return False


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _nullable(kind: pa.DataType) -> Any:
    if kind == pa.time64("ns"):  # Python's own times stop at microseconds
        return pd.ArrowDtype(kind)
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("u", "U").replace("i", "I"))
    return TEXT if is_text(kind) else pd.BooleanDtype() if pa.types.is_boolean(kind) else None


def _around(folder: Path) -> list[Path]:
    """The folders whose table `folder` may be, hold, or be a part of."""
    above, inner = [folder], folder.resolve()
    while inner.name == "data" or "=" in inner.name:
        above.append(inner := inner.parent)
    return [*above, *(child for child in folder.iterdir() if child.is_dir())]


def _find_parts(folder: Path) -> list[Path]:
    """With part-2 before part-10. Writers keep their own files under names that start with _."""
    for place, (kind, mark) in itertools.product(_around(folder), _VERSIONED.items()):
        if any(place.glob(mark)):
            raise ValueError(
                f"{place} is {kind} table, whose parts include deleted and superseded rows. "
                "Export it as Parquet."
            )
    own = re.compile(r"(?:^|/)_[^/=]*(?:/|$)").search
    files = [f for f in files_under(folder) if not own(f.relative_to(folder).as_posix())]
    if not (parts := [file for file in files if is_parquet(file)]):
        if any(map(is_image, files)):
            raise ValueError(
                f"{folder} is a folder, but this model was not trained on one of images."
            )
        raise ValueError(f"{folder} is a folder with no Parquet files. Name the table's file.")
    note_skipped(sorted({*files} - {*parts}), "of another format than Parquet")
    return sorted(parts, key=lambda file: natural_key(file.as_posix()))


def _partitions(files: list[Path]) -> list[dict[str, Any]]:
    """What the folders say of each part. Arrow's own inference would turn 007 into 7."""
    pairs = [[name.partition("=") for name in file.parent.parts] for file in files]
    keys = [{unquote(k): unquote(v) for k, equals, v in each if equals} for each in pairs]
    is_whole = re.compile(rf"0|-?[1-9]\d{{0,17}}|{_HIVE_NULL}").fullmatch
    texts = {name for key in keys for name, value in key.items() if not is_whole(value)}

    def typed(name: str, value: str) -> pa.Scalar:
        text = pa.scalar(None if value == _HIVE_NULL else value, pa.string())
        return text if name in texts else text.cast(pa.int64())

    return [{name: typed(name, value) for name, value in key.items()} for key in keys]


def _open_part(path: Path, data: bytes | None, key: dict[str, Any]) -> _Part:
    with _reading(path, data) as file:
        stored, rows = file.schema_arrow, file.metadata.num_rows
    index = (stored.pandas_metadata or {}).get("index_columns", [])
    ranges = [each for each in index if isinstance(each, dict) and each["name"] is not None]
    counters = {
        str(each["name"]): range(each["start"], each["stop"], each["step"]) for each in ranges
    }
    counters = {n: r for n, r in counters.items() if n not in stored.names and len(r) == rows}
    constants = {name: value for name, value in key.items() if name not in stored.names}
    fields = [(name, pa.int64()) for name in counters]
    for field in sorted(stored, key=lambda field: field.name not in index):
        kind = field.type
        if pa.types.is_dictionary(kind):  # with room for the categories of all parts
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        if not re.fullmatch(_UNNAMED_INDEX, field.name):
            fields.append((field.name, kind))
    fields += [(name, value.type) for name, value in constants.items()]
    return _Part(path, data, rows, pa.schema(fields), counters, constants)


@contextlib.contextmanager
def _reading(path: Path, data: bytes | None) -> Iterator[pq.ParquetFile]:
    with path.open("rb") if data is None else pa.BufferReader(data) as source:
        try:  # through a buffer, because a row group may be the whole file
            yield pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} is not a whole Parquet file ({error}).") from None
