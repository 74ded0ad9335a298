"""Model files: a zip of NumPy arrays and one JSON tree that refers to them. Nothing is pickled.

This module moves plain trees, whose nodes are records, containers, arrays and scalars. What a
record stands for is the schema's business.
"""

import dataclasses
import datetime
import decimal
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fieldjax.core._limits import check_memory
from fieldjax.storage._atomic import replacing

FORMAT_VERSION = 3
_TREE = "fieldjax.json"

# Labels and ids beyond JSON's own types, each with its way to text and back.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, lambda t: t.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


@dataclasses.dataclass(frozen=True)
class Record:
    """An object as a file holds it."""

    name: str
    fields: dict[str, Any]


def map_records(function: Callable[[Record], Any], tree: Any) -> Any:
    """`tree` with each record replaced by `function` of it, the innermost first."""
    if isinstance(tree, Record):
        return function(Record(tree.name, map_records(function, tree.fields)))
    if isinstance(tree, dict):
        return {key: map_records(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map_records(function, item) for item in tree)
    return tree


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON: a scalar, a list, or {kind: content}. Arrays are appended to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(item) for item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": each(value)}
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "V" and not value.dtype.names:  # NumPy would read back raw bytes
            raise TypeError(f"A model file cannot hold {value.dtype}. Cast it to float32.")
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, Record):
        fields = dict(zip(value.fields, each(value.fields.values()), strict=True))
        return {"record": [value.name, fields]}
    for kind, (cls, to_text, _) in _TEXTS.items():
        if isinstance(value, cls):
            return {kind: to_text(value)}
    raise TypeError(
        f"A model file cannot hold a {type(value).__name__}. Use strings, numbers or arrays in its "
        "place, or keep the model with pickle."
    )


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    match kind:
        case "tuple":
            return tuple(_decode(content, archive))
        case "dict":
            return dict(_decode(content, archive))
        case "objects":
            return np.fromiter(_decode(content, archive), dtype=object, count=len(content))
        case "array":
            return np.load(io.BytesIO(archive.read(content)), allow_pickle=False)
        case "record" | "pytree" | "estimator":  # version 1 had the last two
            name, fields = content
            return Record(name, {key: _decode(value, archive) for key, value in fields.items()})
    return _TEXTS[kind][2](content)


def write_tree(path: str | os.PathLike[str], model: Any, source: dict[str, Any]) -> None:
    """Writes a model's tree, and notes on where its data came from, whole or not at all."""
    arrays: list[np.ndarray] = []
    tree = {
        "format_version": FORMAT_VERSION,
        "model": _encode(model, arrays),
        "source": _encode(source, arrays),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), json.dumps(tree))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_tree(path: str | os.PathLike[str]) -> tuple[int, Any, dict[str, Any]]:
    """A file's format version, and what `write_tree` was given."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            archive = zipfile.ZipFile(file)
            size = sum(member.file_size for member in archive.infolist())
            check_memory(f"Loading {path}", 2 * size, "Use a larger machine.", on_device=False)
            tree = json.loads(archive.read(_TREE))
            if (version := tree["format_version"]) <= FORMAT_VERSION:
                source = _decode(tree.get("source"), archive) or {}
                return version, _decode(tree["model"], archive), source
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(LookupError, TypeError, ValueError, AttributeError),
        ) as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{path} has format version {version}, from a newer fieldjax. "
        f"This one reads up to version {FORMAT_VERSION}: upgrade it."
    )


def damaged(path: str | os.PathLike[str], cause: Exception) -> ValueError:
    return ValueError(f"{path} is not a fieldjax model file, or is cut short or damaged ({cause}).")
