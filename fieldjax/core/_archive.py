"""Plain trees as a zip of NumPy arrays and one JSON tree that refers to them. Nothing is pickled.

A tree's nodes are records, containers, arrays and scalars. Files hold one, and hosts send them.
"""

import dataclasses
import datetime
import decimal
import io
import json
import uuid
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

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


def write_archive(file: IO[bytes], trees: dict[str, Any]) -> None:
    arrays: list[np.ndarray] = []
    encoded = {name: _encode(tree, arrays) for name, tree in trees.items()}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), json.dumps(encoded))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(archive: zipfile.ZipFile, name: str) -> Any:
    """The tree of that name, or None."""
    return _decode(json.loads(archive.read(_TREE)).get(name), archive)
